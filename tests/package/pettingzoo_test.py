"""PettingZoo's parallel environments, whose agents share one policy."""

import json
from pathlib import Path

import numpy as np
import pytest
import tachy
from doors import Doors, SavedDoors
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv
from pettingzoo.utils import BaseParallelWrapper, parallel_to_aec
from toys import assert_same, state_of

COMMON = {"net_arch": [8], "batch_size": 12, "threads": 1}
PPO = COMMON | {"n_steps": 8, "n_epochs": 1, "action_masks": True}
DQN = COMMON | {"learning_starts": 30, "buffer_size": 400, "action_masks": True}


class Shifts(ParallelEnv):
    """Agents see the time, and earn their number. 2 leaves without a flag, and 3 comes back after its end."""

    possible_agents = (1, 2, 3, "absent")
    ROSTER = ((1, 3), (1, 2), (1, 2), (1, 3), (1,), ())

    def observation_space(self, agent):
        return Box(0, 9, (1,))

    def action_space(self, agent):
        return Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.now, self.agents = 0, list(self.ROSTER[0])
        return {agent: [0] for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.now += 1
        self.agents = list(self.ROSTER[self.now])
        shown = {agent: [self.now] for agent in {*actions, *self.agents} if agent != 3 or 3 in self.agents}
        terminated = {3: 3 in actions}
        return shown, {agent: agent for agent in actions}, terminated, {1: self.now == 5}, {}


def test_only_agents_in_the_game_give_transitions():
    agent = tachy.SAC(Shifts(), eval_env=Shifts(), eval_episodes=4, buffer_size=99, **COMMON).learn(40)
    rows = state_of(agent)["buffer.rows"][:, [2, 0, 3, 4]].tolist()  # reward, before, after, terminated
    game = [[1, t, t + 1, 0] for t in range(5)] + [[2, 1, 2, 0], [2, 2, 3, 0], [3, 0, 0, 1], [3, 3, 0, 1]]
    assert sorted(rows) == sorted(2 * game)
    assert agent.options["n_envs"] == 4
    assert agent.metrics["ep_rew_mean"] == agent.evaluation["return_mean"] == np.mean([5, 4, 3, 3])


@pytest.mark.parametrize("in_info", [False, True])
@pytest.mark.parametrize(("kind", "options"), [(tachy.PPO, PPO), (tachy.DQN, DQN)])
def test_training_and_evaluation_keep_to_the_masks_and_repeat(kind, options, in_info):
    first, second = (
        kind(lambda: BaseParallelWrapper(Doors(in_info)), n_envs=6, eval_episodes=5, **options).learn(120)
        for _ in range(2)
    )
    assert first.updates > 0
    assert_same(state_of(first), state_of(second))
    assert first.evaluation == second.evaluation
    assert first.evaluation["episodes"] == 5


def test_a_mask_may_be_missing_from_the_observation_space():
    env = Doors()
    env.observations = env.observations["observation"]
    agent = tachy.DQN(env, **DQN).learn(90)
    assert len(state_of(agent)["buffer.rows"]) == env.transitions < 60


@pytest.mark.parametrize(
    "options", [PPO, PPO | {"recurrent": "gru", "lstm_hidden_size": 4}], ids=["mlp", "gru"]
)
def test_a_resume_restores_an_environment_that_offers_its_state(options):
    def save(agent):
        if agent.steps <= 24:
            agent.save_checkpoint(f"{agent.steps}.safetensors")

    whole = tachy.PPO(SavedDoors, steps=48, **options)
    save(whole)
    expected = state_of(whole.learn(callback=save))
    for stop in (0, 6, 15, 21) if "recurrent" not in options else [21]:
        assert_same(state_of(tachy.resume(f"{stop}.safetensors", SavedDoors).learn()), expected)


@pytest.mark.parametrize("make", [Doors, lambda: BaseParallelWrapper(SavedDoors())])
def test_a_resume_of_any_other_records_a_new_episode(make):
    tachy.PPO(make, out="run", steps=30, **PPO).learn(callback=lambda agent: agent.steps < 9)
    assert tachy.resume("run", make).learn().steps == 30
    assert json.loads(Path("run/summary.json").read_text())["episode_restarts"] == [9]


def test_an_exception_starts_a_new_game():
    class Failing(Doors):
        def step(self, actions):
            result = super().step(actions)
            if self.transitions >= 5 and not hasattr(self, "has_failed"):
                self.has_failed = True
                raise KeyError("lost")
            return result

    agent = tachy.PPO(Failing(), **PPO)
    with pytest.raises(KeyError, match="lost"):
        agent.learn(60)
    assert agent.learn(60).updates > 0


def test_what_cannot_share_a_policy_is_refused_with_the_remedy():
    class Unequal(Doors):
        def action_space(self, agent):
            return Discrete(5 if agent == "cy" else 4)

    class Stranger(Doors):
        def reset(self, seed=None, options=None):
            result = super().reset(seed)
            self.agents.append("dee")
            return result

    nameless = Doors()
    del nameless.possible_agents
    aec = Doors()
    aec.render_mode = None
    for env, options, cause in [
        (Unequal(), {}, r"'cy' has Discrete\(5\).*pad_action_space_v0"),
        (parallel_to_aec(aec), {}, "AEC environment.*aec_to_parallel"),
        (nameless, {}, "possible_agents"),
        (Stranger(), {}, "'dee', which is not in possible_agents"),
        (Doors, {"n_envs": 4}, "batches of 3, so n_envs must be a multiple"),
        (Doors(), {"n_envs": 6}, "env holds 3"),
    ]:
        with pytest.raises(tachy.InputError, match=cause):
            tachy.PPO(env, **PPO, **options).learn(3)
