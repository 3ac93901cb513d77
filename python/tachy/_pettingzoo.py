"""The adapter for a PettingZoo parallel environment, whose agents share one policy. It needs no import."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from typing import Any, Protocol

from tachy import _env_state
from tachy._adapters import BatchAdapter, checked_reset, checked_step, entry_of, finite_scalar
from tachy._core import InputError
from tachy._episodes import Episode, EpisodeTracker
from tachy._plain_data import UnstorableError, dump, load


class ParallelEnv(Protocol):
    """What tells pettingzoo.ParallelEnv from the other kinds of environment."""

    def observation_space(self, agent: Any, /) -> Any: ...

    def action_space(self, agent: Any, /) -> Any: ...


def is_multi_agent(env: Any) -> bool:
    return callable(getattr(type(env), "observation_space", None))


def _shared_space(env: Any, name: str) -> Any:
    first, *others = env.possible_agents
    space = getattr(env, name)(first)
    for agent in others:
        if (own := getattr(env, name)(agent)) != space:
            raise InputError(
                f"agents that share a policy need the same {name}, but {first!r} has {space} and {agent!r} "
                f"has {own}; pad them, as SuperSuit's pad_observations_v0 and pad_action_space_v0 do"
            )
    return space


class ParallelAdapter(BatchAdapter):
    """Each possible agent is one environment of the batch, which waits while the agent is out of the game."""

    has_started = False

    def __init__(self, env: Any, owns_env: bool = False) -> None:
        if hasattr(type(env), "agent_iter"):
            raise InputError(
                f"{type(env).__name__} is an AEC environment, whose agents take turns; give its "
                "parallel_env(), or pettingzoo.utils.aec_to_parallel(env) if all agents act in each cycle"
            )
        if not len(getattr(env, "possible_agents", ())):
            raise InputError(f"{type(env).__name__} must list every agent that may play in possible_agents")
        self.agents = list(env.possible_agents)
        self.index_of = {agent: index for index, agent in enumerate(self.agents)}
        spaces = _shared_space(env, "observation_space"), _shared_space(env, "action_space")
        super().__init__(env, *spaces, len(self.agents), owns_env)
        self.episodes = [EpisodeTracker() for _ in self.agents]
        # The agents that take the next step. There are none between games.
        self.playing: list[int] = []
        # The infos of the latest step.
        self.infos: Any = None

    def start_evaluation(self) -> None:
        self.playing = []

    def reset(self, indices: list[int], seed: int) -> None:
        if self.playing and len(indices) < self.count:  # the game goes on
            self.waiting[indices] = True
            return
        self.playing = []
        observations, infos = checked_reset(self.env, seed=seed)
        self.has_started = True
        self.observation[:] = 0
        for tracker in self.episodes:
            tracker.clear()
        playing = self._listed()
        if not playing:
            raise InputError("env.agents is empty after env.reset(); it must list the agents that play")
        self.waiting[:] = True
        for index in playing:
            self._show(index, observations, infos, "reset")
        self.playing = playing

    def step(self) -> list[Episode | None]:
        acted, self.playing = self.playing, []
        actions = {self.agents[index]: self.actions.decode(self.action[index]) for index in acted}
        observations, *results, self.infos = checked_step(self.env, actions)
        if not all(isinstance(each, Mapping) for each in (observations, *results)):
            raise InputError("env.step() must return dicts with an entry for each agent")
        rewards, terminations, truncations = results

        def has_flag(flags: Mapping[Any, Any], index: int, name: str) -> bool:
            return bool(finite_scalar(flags.get(self.agents[index], False), name))

        playing = [
            index
            for index in self._listed()
            if not (has_flag(terminations, index, "terminated") or has_flag(truncations, index, "truncated"))
        ]
        finished: list[Episode | None] = [None] * self.count
        stays = set(playing)
        for index in acted:
            agent = self.agents[index]
            self.rewards[index] = reward = finite_scalar(rewards.get(agent, 0), f"the reward of {agent!r}")
            self.terminated[index] = terminated = has_flag(terminations, index, "terminated")
            # An agent that leaves env.agents without a flag was cut short.
            self.truncated[index] = truncated = index not in stays and not terminated
            if terminated and agent not in observations:
                self.observation[index] = 0
            else:
                self._show(index, observations, self.infos, "step")
            finished[index] = self.episodes[index].step(
                reward, terminated, truncated, self.latest_info(index)
            )
        for index in sorted(stays.difference(acted)):
            self.terminated[index] = False
            self._show(index, observations, self.infos, "step")
        self.playing = playing
        return finished

    def _listed(self) -> list[int]:
        """The indices of env.agents."""
        try:
            return [self.index_of[agent] for agent in self.env.agents]
        except KeyError as unknown:
            raise InputError(f"env.agents has {unknown}, which is not in possible_agents") from None

    def _show(self, index: int, observations: Any, infos: Any, method: str) -> None:
        """Writes an agent's observation and mask."""
        agent = self.agents[index]
        observation = entry_of(observations, agent)
        if observation is None:
            raise InputError(f"env.{method}() returned no observation for the agent {agent!r}")
        if self.uses_masks and not (method == "step" and self.terminated[index]):
            mask = entry_of(observation, "action_mask")
            self.set_mask(index, entry_of(entry_of(infos, agent), "action_mask") if mask is None else mask)
        # Some environments leave the mask out of their observation space.
        if not self.observations.parts[0].path and isinstance(observation, Mapping):
            observation = observation.get("observation", observation)
        self.observations.write(observation, self.observation[index], method)
        self.waiting[index] = False

    def latest_info(self, index: int) -> Any:
        return entry_of(self.infos, self.agents[index])

    def save_state(self) -> str:
        state: dict[str, Any] = {"playing": self.playing, "statistics": dump(self.statistics())}
        if self.has_started:
            own = vars(self.unwrapped)
            state["layers"] = _env_state.save(self.env, has_started=True)
            state["episodes"] = [tracker.state() for tracker in self.episodes]
            state["agents"] = (
                [self.index_of.get(agent) for agent in own["agents"]] if "agents" in own else None
            )
            with contextlib.suppress(UnstorableError):  # then it is state_dict()'s to save
                state["np_random"] = dump(own.get("np_random"))
        return json.dumps(state)

    def load_state(self, text: str) -> bool:
        state = json.loads(text or "{}")
        self.playing = []
        if "playing" not in state:  # there is no state, or another kind of adapter saved it
            return False
        if "layers" not in state:  # it was never reset
            return True
        if not _env_state.restore(self.env, state["layers"]):
            return False
        if state["agents"] is not None:
            self.unwrapped.agents = [self.agents[index] for index in state["agents"] if index is not None]
        if state.get("np_random") is not None:
            self.unwrapped.np_random = load(state["np_random"])
        for tracker, saved in zip(self.episodes, state["episodes"], strict=True):
            tracker.load_state(saved)
        self.playing, self.has_started = state["playing"], True
        return True
