"""For algorithms and replay buffers of your own: the loops to derive from, and what they work on."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tachy._agent import Agent
from tachy._core import (
    ActionDistribution,
    ActionScale,
    Critics,
    DeterministicPolicy,
    GreedyPolicy,
    MlpOptions,
    Network,
    NetworkMaker,
    NetworkPolicy,
    NetworkSpec,
    Normalizer,
    Outcome,
    ReplaySpec,
    Rollout,
    RolloutFunction,
    Space,
    SquashedGaussianPolicy,
    StochasticPolicy,
    Transitions,
    forward_all,
    minimum_of,
    mlp_maker,
    squared_errors,
    standardized,
)
from tachy._loops import OffPolicyAgent, OnPolicyAgent, RolloutAgent
from tachy._subclasses import Option

__all__ = [
    "ActionDistribution",
    "ActionScale",
    "Agent",
    "Critics",
    "DeterministicPolicy",
    "GreedyPolicy",
    "MlpOptions",
    "Network",
    "NetworkMaker",
    "NetworkPolicy",
    "NetworkSpec",
    "Normalizer",
    "OffPolicyAgent",
    "OnPolicyAgent",
    "Option",
    "Outcome",
    "ReplaySpec",
    "Rollout",
    "RolloutAgent",
    "RolloutFunction",
    "Space",
    "SquashedGaussianPolicy",
    "StochasticPolicy",
    "Transition",
    "Transitions",
    "forward_all",
    "minimum_of",
    "mlp_maker",
    "squared_errors",
    "standardized",
]


class Transition(NamedTuple):
    """One row of Transitions, as a replay buffer gets it: not normalised, and in arrays that it may keep."""

    #: The environment that it is from.
    env: int
    obs: NDArray[np.float32]
    action: NDArray[np.float32]
    reward: float
    next_obs: NDArray[np.float32]
    terminated: float
    columns: dict[str, NDArray[Any]]
