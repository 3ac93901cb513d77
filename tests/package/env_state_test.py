"""Saving and restoring environments, seeding them, and the episodes and the id that a run reports."""

import json
import os
import random
import signal
import threading
from collections import deque
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tachy
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from toys import Counter, assert_same, command, state_of

TINY = {"net_arch": [4], "n_steps": 16, "batch_size": 16, "n_epochs": 1, "threads": 1}


def weights_of(agent):
    return {name: value for name, value in state_of(agent).items() if name.startswith(("actor.", "critic."))}


def restarts():
    return json.loads(Path("run/summary.json").read_text()).get("episode_restarts", [])


def resumed_and_uninterrupted(make, stop=46, steps=96):
    uninterrupted = tachy.PPO(make(), steps=steps, **TINY).learn()
    tachy.PPO(make(), steps=steps, out="run", **TINY).learn(callback=lambda agent: agent.steps < stop)
    return tachy.resume("run", make()).learn(), uninterrupted


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=20)


def normalized(env):
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env))


def vector_normalized(env):
    return wrappers.vector.NormalizeReward(wrappers.vector.NormalizeObservation(env))


class Halved(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2


class Robot(Counter):
    """Records the seeds and the actions that it receives."""

    def __init__(self):
        super().__init__(20)
        self.seeds, self.sent = [], []

    def reset(self, *, seed=None, options=None):
        self.seeds.append(seed)
        return super().reset(seed=seed)

    def step(self, action):
        self.sent.append(action)
        shown, _, *rest = super().step(action)
        return shown, self.np_random.normal() + action[0], *rest


class WithStateDict(Robot):
    def state_dict(self):
        return {"now": self.now}

    def load_state_dict(self, state):
        self.now = state["now"]


class Replayed(Robot):
    replays_on_resume = True


RESTORED = {
    "observations": lambda: wrappers.NormalizeObservation(pendulum()),
    "rewards": lambda: wrappers.NormalizeReward(pendulum()),
    "stacked": lambda: wrappers.FrameStackObservation(normalized(wrappers.StickyAction(pendulum(), 0.5)), 3),
    "own wrapper": lambda: Halved(wrappers.RecordEpisodeStatistics(pendulum())),
    "toy text": lambda: gymnasium.make("FrozenLake-v1"),
    "pusher": lambda: gymnasium.make("Pusher-v5", max_episode_steps=20),
    "mujoco": lambda: normalized(gymnasium.make("Ant-v5", max_episode_steps=20)),
    "vector": lambda: vector_normalized(SyncVectorEnv([pendulum] * 2)),
    "vector simulator": lambda: vector_normalized(gymnasium.make_vec("CartPole-v1", 2)),
    "state_dict": lambda: normalized(WithStateDict()),
    "replayed": lambda: normalized(Replayed()),
}


@pytest.mark.parametrize("stop", [40, 46])
@pytest.mark.parametrize("kind", RESTORED)
def test_a_resume_restores_simulators_and_wrappers_bit_for_bit(kind, stop):
    resumed, uninterrupted = resumed_and_uninterrupted(RESTORED[kind], stop)
    assert_same(weights_of(resumed), weights_of(uninterrupted))
    assert resumed.metrics["ep_rew_mean"] == uninterrupted.metrics["ep_rew_mean"]
    assert restarts() == []


@pytest.mark.parametrize(("kind", "sent"), [(Robot, 0), (WithStateDict, 0), (Replayed, 6)])
def test_a_resume_replays_actions_only_where_allowed(kind, sent):
    first, second = (wrappers.NormalizeReward(kind()) for _ in range(2))
    tachy.PPO(first, out="run", **TINY).learn(46)
    agent = tachy.resume("run", second)
    assert len(second.unwrapped.sent) == sent
    assert vars(second.return_rms) == vars(first.return_rms)
    agent.learn(1)
    assert second.unwrapped.now == (1 if kind is Robot else 7)
    assert restarts() == ([46] if kind is Robot else [])
    tachy.resume("run", wrappers.NormalizeReward(kind())).learn(1)
    assert restarts() == ([46, 47] if kind is Robot else [])


def test_a_wrapper_with_unsaved_state_starts_a_new_episode():
    class Tiring(gymnasium.RewardWrapper):
        calls = 0

        def reward(self, reward):
            self.calls += 1
            return reward / self.calls

    tachy.PPO(Tiring(pendulum()), out="run", **TINY).learn(46)
    env = Tiring(pendulum())
    tachy.resume("run", env).learn(1)
    assert (env.calls, restarts()) == (1, [46])


def test_a_state_dict_is_restored_with_its_types():
    def state():
        arrays = [np.float32(0.1), np.arange(6, dtype=np.uint8).reshape(2, 3).T, np.array(np.inf)]
        containers = {(1, "a"): deque([None, b"\xff", {2}], 5), 2**70: (float("nan"), True, ["dict"])}
        return [arrays, containers, random.Random(1), np.random.RandomState(2), np.random.default_rng(3)]

    class Rich(Counter):
        def state_dict(self):
            return state()

        def load_state_dict(self, given):
            self.given = given

    tachy.PPO(Rich(), **TINY).learn(2).save_checkpoint("c.safetensors")
    env = Rich()
    tachy.resume("c.safetensors", env)
    assert repr(env.given[:2]) == repr(state()[:2])
    assert [each.random() for each in env.given[2:]] == [each.random() for each in state()[2:]]


def test_a_state_that_cannot_be_stored_does_not_prevent_the_checkpoint():
    class Locked(WithStateDict):
        def state_dict(self):
            return {"lock": threading.Lock()}

    with pytest.warns(UserWarning, match=r"Locked.state_dict\(\).*lock"):
        tachy.PPO(Locked(), out="run", **TINY).learn(5)
    assert tachy.resume("run", Robot()).learn(1).steps == 6
    assert restarts() == [5]


def test_the_statistics_in_other_processes_are_restored():
    first, second = (AsyncVectorEnv([lambda: normalized(Counter())] * 2) for _ in range(2))
    tachy.PPO(first, out="run", **TINY).learn(20)
    agent = tachy.resume("run", second)
    for name in ("obs_rms", "return_rms"):
        assert [vars(each) for each in second.get_attr(name)] == [vars(each) for each in first.get_attr(name)]
    agent.learn(2)
    first.close()
    second.close()
    assert restarts() == [20]


def test_workers_killed_by_ctrl_c_leave_their_cached_statistics():
    first, second = (AsyncVectorEnv([lambda: normalized(Counter())]) for _ in range(2))
    agent = tachy.PPO(first, **TINY).learn(260)
    os.kill(first.processes[0].pid, signal.SIGINT)
    first.processes[0].join()
    agent.save_checkpoint("c.safetensors")
    tachy.resume("c.safetensors", second)
    assert round(second.get_attr("obs_rms")[0].count) == 256
    first.close(terminate=True)
    second.close()


def test_a_resumed_run_has_the_evaluations_of_an_uninterrupted_one():
    def make():
        return normalized(pendulum())

    options = TINY | {"steps": 96, "eval_every": 32, "eval_episodes": 2}
    uninterrupted = tachy.PPO(make, out="uninterrupted", **options).learn()
    tachy.PPO(make, out="run", **options).learn(callback=lambda agent: agent.steps < 46)
    assert tachy.resume("run", make).learn().evaluation == uninterrupted.evaluation


def test_evaluation_normalizes_as_training_does():
    made = []

    def make():
        made.append(wrappers.NormalizeObservation(Counter()))
        return made[-1]

    tachy.PPO(make, out="run", eval_episodes=1, **TINY).learn(30)
    assert [round(env.obs_rms.count) for env in made] == [40, 44]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_only_the_first_reset_is_seeded(mode):
    def train(out):
        robot, evaluated = Robot(), Robot()
        env = robot if mode is None else VectorWrapper(SyncVectorEnv([lambda: robot], autoreset_mode=mode))
        agent = tachy.PPO(env, out=out, eval_env=evaluated, eval_episodes=3, **TINY).learn(50)
        for each in (robot, evaluated):
            assert [seed is None for seed in each.seeds] == [False, True, True]
        return agent

    first, second = train("a"), train("b")
    assert_same(weights_of(first), weights_of(second))
    assert first.evaluation == second.evaluation


@pytest.mark.parametrize("mode", AutoresetMode)
def test_normalizers_ignore_autoreset_steps(mode):
    env = VectorWrapper(SyncVectorEnv([Counter] * 2, autoreset_mode=mode))
    agent = tachy.PPO(env, normalize_obs=True, normalize_reward=True, gamma=0.5, **TINY)
    state = state_of(agent.learn(32 if mode == AutoresetMode.NEXT_STEP else 24))
    for name, values in (("obs", [0, 1, 2]), ("reward", [10, 25, 42.5])):
        found = [state[f"{name}_normalizer.{part}"].item() for part in ("count", "mean", "var")]
        assert found == pytest.approx([24, np.mean(values), np.var(values)], rel=1e-12)


class Lives(gymnasium.Wrapper):
    """Each step costs a life, and only the last life's end resets the task."""

    is_over = True

    def reset(self, **arguments):
        if self.is_over:
            self.shown, _ = self.env.reset(**arguments)
        return self.shown, {}

    def step(self, action):
        self.shown, reward, terminated, truncated, info = self.env.step(action)
        self.is_over = terminated or truncated
        return self.shown, reward, True, False, info


def recorded(length=3):
    return wrappers.RecordEpisodeStatistics(Counter(length))


TASKS = {
    "lives": lambda: Lives(recorded()),
    "scaled": lambda: Halved(recorded()),
    "cut short": lambda: wrappers.TimeLimit(recorded(9), 3),
}


@pytest.mark.parametrize("kind", TASKS)
def test_the_tasks_own_episodes_are_logged_and_evaluated(kind):
    agent = tachy.PPO(TASKS[kind], out="run", eval_episodes=2, **TINY).learn(20)
    assert (agent.metrics["episode_return"], agent.metrics["episode_length"]) == (60, 3)
    assert agent.evaluation == {"return_mean": 60, "return_std": 0, "episodes": 2}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", TASKS)
@pytest.mark.parametrize("batch", ["listed", "async"])
def test_the_tasks_own_episodes_are_logged_from_a_vector_env(batch, kind, mode):
    env = (AsyncVectorEnv if batch == "async" else SyncVectorEnv)([TASKS[kind]] * 2, autoreset_mode=mode)
    agent = tachy.PPO(wrappers.vector.DictInfoToList(env) if batch == "listed" else env, **TINY).learn(30)
    env.close()
    assert (agent.metrics["episode_return"], agent.metrics["episode_length"]) == (60, 3)


def test_the_mean_of_the_last_100_episodes_spans_rows_and_checkpoints():
    class Rising(Counter):
        paid = 0

        def step(self, action):
            self.paid += 1
            return np.zeros(1, np.float32), self.paid, True, False, {}

    agent = tachy.PPO(Rising(), log_every=10, **TINY)
    assert "ep_rew_mean" not in agent.metrics
    assert agent.learn(30).metrics["ep_rew_mean"] == np.mean(range(1, 31))
    agent.learn(205).save_checkpoint("c.safetensors")
    for each in (agent, tachy.resume("c.safetensors", Rising())):
        assert (each.metrics["ep_rew_mean"], each.metrics["ep_len_mean"]) == (np.mean(range(136, 236)), 1)


def changed(name, change):
    env = gymnasium.make(name)
    change(env)
    return env


def on_the_moon(env):
    env.unwrapped.g = 1.6


def stored_task(agent):
    agent.save("m.safetensors")
    return tachy._core.model_metadata("m.safetensors")["env"]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("Pendulum-v1", on_the_moon),
        ("Pendulum-v1", lambda env: setattr(env, "_max_episode_steps", 5)),
        ("Pendulum-v1", lambda env: setattr(env.unwrapped, "step", lambda action: None)),
        ("Hopper-v5", lambda env: env.unwrapped.model.opt.gravity.fill(0)),
    ],
)
def test_a_changed_task_is_not_saved_under_the_id(name, change):
    env = changed(name, lambda env: env.reset())
    agent = tachy.PPO(env, **TINY).learn(3)
    assert stored_task(agent).removeprefix("gymnasium:") == name
    change(env)
    assert stored_task(agent) == f"<{name}>"
    second = SyncVectorEnv([lambda: gymnasium.make(name), lambda: changed(name, change)])
    assert tachy.PPO(second, **TINY).options["env"] == f"<{name}>"


def test_the_command_does_not_evaluate_on_another_task():
    tachy.PPO(lambda: changed("Pendulum-v1", on_the_moon), out="run", eval_episodes=1, **TINY).learn(3)
    refused = command("rl eval run --episodes 1")
    assert (refused.returncode, "<Pendulum-v1>" in refused.stderr) == (2, True)
    with pytest.raises(tachy.InputError, match="<Pendulum-v1>"):
        tachy.resume("run")

    env = gymnasium.make("Pendulum-v1")
    agent = tachy.PPO(env, out="later", **TINY)
    on_the_moon(env)
    agent.learn(3)
    with pytest.raises(tachy.InputError, match="<Pendulum-v1>"):
        tachy.resume("later")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Mine/Maze-v0", "namespace 'Mine'.*MODULE:Mine/Maze-v0"),
        ("WarehouseRobot-v9", "MODULE:WarehouseRobot-v9"),
    ],
)
def test_an_id_with_no_near_match_gets_its_cause_and_no_suggestion(name, cause):
    with pytest.raises(tachy.InputError, match=cause) as caught:
        tachy.PPO(name)
    assert "did you mean" not in str(caught.value)


def two(kind, make):
    return kind([make, make])


NORMALIZED = {
    "single": lambda: normalized(pendulum()),
    "vector": lambda: vector_normalized(two(SyncVectorEnv, pendulum)),
    "workers": lambda: two(AsyncVectorEnv, lambda: normalized(pendulum())),
}


def observation_statistics(env):
    own = env.get_attr("obs_rms")[0] if isinstance(env, AsyncVectorEnv) else env.env.obs_rms
    return [own.count, *own.mean, *own.var]


@pytest.mark.parametrize("source", ["run", "m.safetensors"])
@pytest.mark.parametrize("kind", NORMALIZED)
def test_a_loaded_agent_loads_the_statistics_of_its_wrappers(kind, source):
    trained, fresh, single = NORMALIZED[kind](), NORMALIZED[kind](), NORMALIZED["single"]()
    tachy.PPO(trained, out="run", **TINY).learn(32).save("m.safetensors")
    for env in (fresh, single):
        tachy.load(source, env, n_envs=getattr(env, "num_envs", 1))
        assert observation_statistics(env) == observation_statistics(trained)
    trained.close()
    fresh.close()


def test_a_load_keeps_statistics_with_more_samples():
    env = normalized(pendulum())
    agent = tachy.PPO(env, **TINY).learn(16)
    agent.save("m.safetensors")
    agent.learn(16)
    before = observation_statistics(env)
    tachy.load("m.safetensors", env)
    assert observation_statistics(env) == before


def test_an_environment_that_lacks_the_normalizing_wrapper_is_reported():
    tachy.PPO(wrappers.NormalizeObservation(pendulum()), out="run", **TINY).learn(16)
    with pytest.raises(tachy.InputError, match="obs_rms"):
        tachy.resume("run", pendulum())
    with pytest.warns(UserWarning, match="obs_rms"):
        tachy.load("run", pendulum())


def test_a_run_that_is_evaluated_on_another_task_is_not_saved_under_the_id():
    moon = gymnasium.make("Pendulum-v1", g=1.6)
    tachy.PPO(gymnasium.make("Pendulum-v1"), eval_env=moon, eval_episodes=1, out="run", **TINY).learn(16)
    with pytest.raises(tachy.InputError, match="<Pendulum-v1>"):
        tachy.resume("run")
    tachy.resume("run", gymnasium.make("Pendulum-v1"), eval_env=moon).learn(16)


@pytest.mark.parametrize("kinds", [(SyncVectorEnv, AsyncVectorEnv), (AsyncVectorEnv, SyncVectorEnv)])
def test_a_run_resumes_on_another_kind_of_vector_env(kinds):
    first, second = (two(kind, lambda: wrappers.NormalizeObservation(pendulum())) for kind in kinds)
    tachy.PPO(first, out="run", **TINY).learn(10)
    tachy.resume("run", second).learn(2)
    # Beyond the run's own samples, it has seen one reset and one step.
    assert second.get_attr("obs_rms")[0].count == pytest.approx(first.get_attr("obs_rms")[0].count + 2)
    assert restarts() == [10]
    first.close()
    second.close()
