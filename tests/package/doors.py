"""A small PettingZoo task, for tests and for bench/multi_agent.py."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import ParallelEnv

DOORS = 4
TIME_LIMIT = 12


class Doors(ParallelEnv):
    """Each player is shown which of four doors is its own, and another one is locked by a mask.

    Its own door earns 1, and any other puts it out of the game. Player i joins after 2 i steps, so the best
    mean return of the three is 10. It asserts that just the players in the game act, and at no locked door.
    """

    def __init__(self, masks_in_info: bool = False) -> None:
        self.metadata = {"name": "doors"}
        self.possible_agents = ["ann", "bob", "cy"]
        self.masks_in_info = masks_in_info
        self.actions = Discrete(DOORS)
        self.observations: Any = Box(0, 1, (DOORS,))
        if not masks_in_info:
            self.observations = Dict(observation=self.observations, action_mask=MultiBinary(DOORS))
        self.transitions = 0

    def observation_space(self, agent: str) -> Any:
        return self.observations

    def action_space(self, agent: str) -> Any:
        return self.actions

    def _show(self, agents: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        observations, infos = {}, {}
        for agent in agents:
            own, locked = self.doors[agent] = self.np_random.permutation(DOORS)[:2].tolist()
            shown, mask = np.eye(DOORS, dtype=np.float32)[own], (np.arange(DOORS) != locked).astype(np.int8)
            observations[agent] = shown if self.masks_in_info else {"observation": shown, "action_mask": mask}
            infos[agent] = {"action_mask": mask} if self.masks_in_info else {}
        return observations, infos

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.np_random = np.random.default_rng(seed)
        self.agents, self.now = self.possible_agents[:1], 0
        self.doors: dict[str, list[int]] = {}
        return self._show(self.agents)

    def step(self, actions: dict[str, int]) -> Any:
        assert list(actions) == self.agents
        assert all(action != self.doors[agent][1] for agent, action in actions.items())
        self.now += 1
        self.transitions += len(actions)
        present = self.agents + [agent for i, agent in enumerate(self.possible_agents) if 2 * i == self.now]
        rewards = {agent: float(actions.get(agent) == self.doors.get(agent, [-1])[0]) for agent in present}
        terminated = {agent: agent in actions and not rewards[agent] for agent in present}
        truncated = dict.fromkeys(present, self.now == TIME_LIMIT)
        self.agents = [agent for agent in present if not (terminated[agent] or truncated[agent])]
        observations, infos = self._show(present)
        return observations, rewards, terminated, truncated, infos


class SavedDoors(Doors):
    def state_dict(self) -> Any:
        return self.now, self.doors

    def load_state_dict(self, state: Any) -> None:
        self.now, self.doors = state
