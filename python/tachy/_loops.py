"""The base classes for algorithms with a replay buffer or with rollouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from tachy._agent import Agent
from tachy._algorithm_base import Metrics, attribute
from tachy._core import ActionDistribution, Network, Rollout, Tensor, Transitions


class OffPolicyAgent(Agent):
    """The loop that acts, stores, and updates on sampled minibatches.

    A subclass writes setup(), explore() and update(). The last two are recorded once and then replayed. They
    see normalised observations and rewards, and continuous actions from -1 to 1.
    """

    #: The kind of actions that the algorithm takes: "continuous" or "discrete".
    actions: ClassVar[str] = "continuous"

    def explore(self, obs: Tensor) -> Tensor:
        """The actions to take in training, for one observation or for a row from each environment."""
        return self._algorithm.explore(obs)[0]

    def update(self, batch: Transitions) -> Metrics:
        """One update on a batch. It returns the values of `metric_names`."""
        return self._algorithm.update_on_batch(batch)

    def combine(self, values: Sequence[Tensor]) -> Tensor:
        """In SAC: reduces the critics' Q-values to one estimate for each row."""
        return self._algorithm.combine(values)

    def after_step(self) -> None:
        """Runs after each step, before its updates, and is not compiled."""
        self._algorithm.after_step()

    def weighted_loss(self, batch: Transitions, losses: Tensor, errors: Tensor) -> Tensor:
        """The mean of `losses` under the batch's importance weights. The TD `errors` set priorities."""
        return self._algorithm.weighted_loss(batch, losses, errors)

    def td_loss(self, batch: Transitions, values: Sequence[Tensor], target: Tensor) -> Tensor:
        """weighted_loss() of the squared errors of an ensemble's Q-values, summed over the ensemble."""
        return self._algorithm.td_loss(batch, values, target)

    def every(self, period: int) -> bool:
        """For update(): true in every `period`th one, as for a delayed actor."""
        return self._algorithm.every(period)

    def has_reached(self, interval: int) -> bool:
        """For after_step(): whether `steps` has just reached or passed a multiple of `interval`."""
        return self._algorithm.has_reached(interval)

    @attribute
    def episode_starts(self) -> Tensor:
        """For explore(): 1 for each row that is the first of its episode, and else 0."""
        return self._algorithm.episode_starts()

    @attribute
    def actions_shape(self) -> tuple[int, ...]:
        """The shape of what explore() returns."""
        return self._algorithm.actions_shape()


class RolloutAgent(Agent):
    """The loop that collects `n_steps` in each environment, computes advantages and returns, and updates.

    A subclass writes setup(), explore(), value() and update(). The last is plain Python, around
    RolloutFunctions.
    """

    def explore(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The actions to take for these rows, and their log-probabilities. The loop compiles it."""
        return self._algorithm.explore(obs)

    def value(self, obs: Tensor) -> Tensor:
        """The value of each row, from which returns are bootstrapped. The loop compiles it."""
        return self._algorithm.value(obs)

    def update(self, rollout: Rollout) -> None:
        """Learns from one rollout, and calls note_update() after each optimiser step."""
        self._algorithm.update_on_rollout(rollout)

    def improve(self, batch: Rollout) -> Metrics:
        """In PPO, A2C and PQN: one optimiser step, which their update() compiles. It returns the metrics."""
        return self._algorithm.improve(batch)

    def minibatches(self, rollout: Rollout, size: int) -> list[Rollout]:
        """Shuffles a rollout into batches of `size` steps, or of as many whole sequences as fit."""
        return self._algorithm.minibatches(rollout, size)


class OnPolicyAgent(RolloutAgent):
    """A RolloutAgent with a StochasticPolicy as `policy` and a value network as `critic`.

    A subclass writes setup() and update().
    """

    actor: Any
    critic: Network

    def parameters(self) -> list[Tensor]:
        """The policy's parameters, then the critic's."""
        return self._algorithm.parameters()

    def distribution_and_value(self, obs: Tensor) -> tuple[ActionDistribution, Tensor]:
        """policy.distribution() and value(), with one pass through the encoder that they share."""
        return self._algorithm.distribution_and_value(obs)
