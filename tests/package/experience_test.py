"""Runs with large observations, their best models, and success rates."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tachy
from gymnasium import spaces
from toys import Counter, assert_same, command, state_of

TINY = {"net_arch": [4], "batch_size": 2, "threads": 1}


class Wide(gymnasium.Env):
    """Observations of `size` random floats, in episodes of one step."""

    action_space = spaces.Discrete(2)
    replays_on_resume = True

    def __init__(self, size=8192):
        self.observation_space = spaces.Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(self.observation_space.shape, np.float32), {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


class Flicker(Wide):
    """Observations of random bytes."""

    def __init__(self):
        self.observation_space = spaces.Box(0, 255, (4, 8192), np.uint8)

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        return self.np_random.integers(0, 256, (4, 8192), np.uint8), {}


class Judged(Counter):
    """From its third episode on, an episode reports success if its number is a multiple of four."""

    episodes = 0

    def step(self, action):
        *result, info = super().step(action)
        self.episodes += result[3]
        return *result, {"is_success": np.bool_(self.episodes % 4 == 0)} if self.episodes > 2 else info


def learned_by(agent):
    """Its state without the running means, which a run with a folder resets at the end of each call."""
    return {name: value for name, value in state_of(agent).items() if name != "metrics"}


def column(folder, name):
    with open(f"{folder}/metrics.csv") as file:
        return [row.get(name) for row in csv.DictReader(file)]


def test_a_run_in_pieces_resumes_from_its_folder_or_its_checkpoint():
    options = TINY | {"steps": 40, "buffer_size": 20, "learning_starts": 25, "eval_episodes": 0}
    whole = learned_by(tachy.DQN(Wide(), **options).learn())
    tachy.DQN(Wide(), out="run", checkpoint_every=7, **options).learn(18).learn(12)
    assert Path("run/checkpoint.safetensors").stat().st_size < 1e6
    Path("link").symlink_to("run/checkpoint.safetensors")
    for path in ("link", "run/checkpoint.safetensors", "run"):
        assert_same(learned_by(tachy.resume(path, Wide()).learn()), whole)

    shutil.rmtree("run/experience.tachy")
    with pytest.raises(tachy.InputError, match=r"piece run/experience.tachy/\w+.safetensors is missing"):
        tachy.resume("run", Wide())
    assert tachy.load("run", Wide()).steps == 0
    assert tachy.resume("state.safetensors", Wide()).steps == 40


@pytest.mark.parametrize("algorithm", [tachy.DQN, tachy.PPO])
def test_frames_in_pieces_resume_to_the_bit(algorithm):
    options = TINY | {"steps": 56, "n_envs": 2, "eval_episodes": 0}
    if algorithm is tachy.DQN:
        options |= {"n_steps": 3, "buffer_size": 40, "learning_starts": 50, "train_freq": 1}
    else:
        options |= {"n_steps": 14, "batch_size": 28, "n_epochs": 1}
    whole = learned_by(algorithm(Flicker, **options).learn())
    algorithm(Flicker, out="run", checkpoint_every=13, **options).learn(52)
    assert any(Path("run/experience.tachy").iterdir())
    assert_same(learned_by(tachy.resume("run", Flicker).learn()), whole)


def test_only_the_rows_that_the_steps_can_fill_must_fit():
    options = TINY | {"buffer_size": 10**9, "learning_starts": 2}
    agent = tachy.DQN(Wide(), **options).learn(8)
    with pytest.raises(tachy.InputError, match="not enough memory for a replay buffer of 1000000000 steps"):
        agent.learn(1e10)
    assert agent.learn(1).steps == 9
    with pytest.raises(tachy.InputError, match="not enough memory for a replay buffer"):
        tachy.DQN(Wide(), steps=10**9, **options)


def test_the_best_model_gives_the_best_evaluation():
    options = {"steps": 60, "eval_every": 10, "eval_episodes": 1, "learning_starts": 5, "learning_rate": 0.03}
    tachy.SAC("Pendulum-v1", out="run", **TINY | options).learn()
    returns = [float(cell) for cell in column("run", "eval_return_mean")]
    assert max(returns) > returns[-1]
    result = command("rl eval run/best_model.safetensors --episodes 1 --json")
    assert result.stderr == ""
    assert json.loads(result.stdout)["return_mean"] == pytest.approx(max(returns), rel=1e-6)
    assert tachy.load("run/best_model.safetensors").predict([1, 0, 0])[0].shape == (1,)


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_success_rate_appears_with_the_first_episode_that_reports_it(mode):
    env = Judged() if mode is None else gymnasium.vector.SyncVectorEnv([Judged], autoreset_mode=mode)
    options = {"log_every": 6, "eval_env": Judged(), "eval_episodes": 6, "learning_starts": 5}
    agent = tachy.SAC(env, out="run", **TINY | options).learn(24)
    assert column("run", "success_rate") == ["", "0.5", "0", "0.5"]
    assert column("run", "eval_success_rate") == ["", "", "", "0.25"]
    assert agent.metrics["success_rate"] == 0.5
    assert agent.evaluation["success_rate"] == 0.25


def test_there_is_no_success_rate_otherwise():
    agent = tachy.SAC(Counter, out="run", learning_starts=5, eval_episodes=1, **TINY).learn(9)
    assert "success" not in Path("run/metrics.csv").read_text() + Path("run/summary.json").read_text()
    assert "success_rate" not in agent.metrics | agent.evaluation


def test_a_program_keeps_its_own_success_rates():
    names = ["success_rate", "eval_success_rate"]
    agent = tachy.SAC(Judged, out="run", metrics=names, learning_starts=5, **TINY)
    agent.learn(12, callback=lambda own: [own.record(name, 7) for name in names])
    assert [column("run", name) for name in names] == [["7"], ["7"]]
