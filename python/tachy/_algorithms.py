"""The algorithms. Their keywords are the command line's flags, with underscores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tachy._loops import OffPolicyAgent, OnPolicyAgent, RolloutAgent

if TYPE_CHECKING:
    from typing_extensions import Never, Unpack

    from tachy import _options
    from tachy._agent import AnyEnv


class SAC(OffPolicyAgent):
    """Soft Actor-Critic, for bounded continuous actions."""

    algo = "sac"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.SAC]) -> None:
        self._make(env, options, misplaced=misplaced)


class TQC(OffPolicyAgent):
    """Truncated Quantile Critics, for bounded continuous actions."""

    algo = "tqc"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.TQC]) -> None:
        self._make(env, options, misplaced=misplaced)


class CrossQ(OffPolicyAgent):
    """SAC with batch renormalisation and no target networks, for bounded continuous actions."""

    algo = "crossq"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.CrossQ]) -> None:
        self._make(env, options, misplaced=misplaced)


class TD3(OffPolicyAgent):
    """Twin Delayed DDPG, for bounded continuous actions."""

    algo = "td3"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.TD3]) -> None:
        self._make(env, options, misplaced=misplaced)


class DDPG(OffPolicyAgent):
    """Deep Deterministic Policy Gradient, for bounded continuous actions."""

    algo = "ddpg"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.DDPG]) -> None:
        self._make(env, options, misplaced=misplaced)


class DQN(OffPolicyAgent):
    """Deep Q-Network, for discrete actions."""

    algo = "dqn"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.DQN]) -> None:
        self._make(env, options, misplaced=misplaced)


class PQN(RolloutAgent):
    """Parallelised Q-Network, for discrete actions."""

    algo = "pqn"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.PQN]) -> None:
        self._make(env, options, misplaced=misplaced)


class PPO(OnPolicyAgent):
    """Proximal Policy Optimization, for continuous or discrete actions."""

    algo = "ppo"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.PPO]) -> None:
        self._make(env, options, misplaced=misplaced)


class A2C(OnPolicyAgent):
    """Advantage Actor-Critic, for continuous or discrete actions."""

    algo = "a2c"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.A2C]) -> None:
        self._make(env, options, misplaced=misplaced)


class TRPO(OnPolicyAgent):
    """Trust Region Policy Optimization, for continuous or discrete actions."""

    algo = "trpo"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.TRPO]) -> None:
        self._make(env, options, misplaced=misplaced)


class VPG(OnPolicyAgent):
    """Vanilla Policy Gradient, for continuous or discrete actions."""

    algo = "vpg"

    def __init__(self, env: AnyEnv, *misplaced: Never, **options: Unpack[_options.VPG]) -> None:
        self._make(env, options, misplaced=misplaced)
