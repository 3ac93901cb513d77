"""An agent from its options to its end: settings, schedules, loading, copying, freeing and exit."""

import copy
import gc
import json
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tachy
from gymnasium import spaces
from toys import SMALL, Counter, Spaced, assert_same, state_of

BOX = spaces.Box(-1, 1, (1,))


class Listener(Counter):
    """It keeps the observation and the action of each step."""

    def __init__(self, action_space=BOX):
        super().__init__()
        self.action_space, self.heard = action_space, []

    def step(self, action):
        self.heard.append(([self.now], action))
        return super().step(action)


def test_load_on_an_instance_is_refused():
    agent = tachy.SAC(Counter(), **SMALL)
    agent.save("m.safetensors")
    with pytest.raises(tachy.InputError, match=r"SAC\.load"):
        agent.load("m.safetensors")
    with pytest.raises(tachy.InputError, match=r"WideResNet\.load"):
        tachy.WideResNet(10, 1).load("m.safetensors")


@pytest.mark.parametrize("way", ["env", "eval_env", "function", "sync", "vector"])
def test_an_agent_that_its_environment_holds_is_freed(way):
    made = []

    def make():
        made.append(Counter())
        return made[-1]

    if way in ("sync", "vector"):
        env = gymnasium.vector.SyncVectorEnv([make, make])
        env = gymnasium.vector.VectorWrapper(env) if way == "vector" else env
    else:
        env = make if way == "function" else make()
    agent = tachy.SAC(env, eval_env=make() if way == "eval_env" else None, **SMALL).learn(4)
    for each in made:
        each.agent = agent
    alive = weakref.ref(agent)
    del env, each, made[:]
    gc.collect()
    assert agent.learn(4).steps == 8
    del agent
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("loaded", [True, False])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda agent: pickle.loads(pickle.dumps(agent))])
def test_a_copy_acts_alike_and_apart(clone, loaded):
    observations = spaces.Dict(a=BOX, b=spaces.Discrete(3, start=1))
    agent = tachy.SAC(Spaced(observations, spaces.Box(0, 4, (2,))), normalize_obs=True, seed=5, **SMALL)
    agent.learn(110).save("m.safetensors")
    source = tachy.load("m.safetensors", seed=3) if loaded else agent
    shown = {"a": [0.5], "b": 2}
    source.predict(shown)
    twin = clone(source)
    assert type(twin) is tachy.SAC
    for deterministic in (False, False, True):
        action, _ = source.predict(shown, deterministic=deterministic)
        np.testing.assert_array_equal(twin.predict(shown, deterministic=deterministic)[0], action)
    agent.learn(20)
    np.testing.assert_array_equal(twin.predict(shown, deterministic=True)[0], action)


def test_a_classifier_is_evaluated_without_a_folder_and_can_be_copied():
    images, labels = np.random.default_rng(0).random((8, 4, 4)), np.arange(8) % 2
    net, seen = copy.deepcopy(tachy.WideResNet(model="mlp", batch_size=4, epochs=2)), []
    net.fit(
        images,
        labels,
        eval_data=(1 - images, labels),
        eval_every=2,
        callback=lambda n: seen.append(n.evaluation),
    )
    assert [bool(scores) for scores in seen] == [False, False, True, True]
    assert net.evaluation == net.evaluate(1 - images, labels)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net)).logits(images), net.logits(images))


@pytest.mark.parametrize("path", ["m.safetensors", "c.safetensors", "run"])
@pytest.mark.parametrize(
    ("kind", "trained", "other", "both"),
    [
        (tachy.SAC, spaces.Box(-2, 2, (1,)), BOX, "from -2 to 2.*from -1 to 1"),
        (tachy.PPO, BOX, spaces.Box(-1, np.inf, (1,)), "from -1 to 1.*from -1 to inf"),
        (tachy.DQN, spaces.Discrete(3, start=-1), spaces.Discrete(3), r"from \[-1\].*\[3\]"),
    ],
)
def test_an_environment_with_other_actions_is_refused(kind, trained, other, both, path):
    agent = kind(Spaced(BOX, trained), out="run", **SMALL).learn(2)
    agent.save("m.safetensors")
    agent.save_checkpoint("c.safetensors")
    for read in [tachy.load] if path == "m.safetensors" else [tachy.load, tachy.resume]:
        read(path, Spaced(BOX, trained))
        with pytest.raises(tachy.InputError, match=both):
            read(path, Spaced(BOX, other))


def test_a_run_of_format_1_is_refused_on_other_actions():
    run = Path(__file__).parents[1] / "golden/run-v1"
    with pytest.raises(tachy.InputError, match=r"from -2 to 2.*from -1 to 1"):
        tachy.load(run, Spaced(spaces.Box(-8, 8, (3,)), BOX))


@pytest.mark.parametrize(
    ("kind", "actions", "options"),
    [(tachy.TD3, BOX, {"noise_std": 0}), (tachy.DQN, spaces.Discrete(9), {"exploration_final_eps": 0})],
)
def test_a_loaded_agent_acts_by_its_policy_also_after_a_resume(kind, actions, options):
    kind(Listener(actions), **SMALL | options).learn(110).save("m.safetensors")
    first, second = Listener(actions), Listener(actions)
    agent = tachy.load("m.safetensors", first).learn(45)
    agent.save_checkpoint("c.safetensors")
    tachy.resume("c.safetensors", second).learn(45)
    assert len(first.heard + second.heard) == 90
    for observation, action in first.heard + second.heard:
        np.testing.assert_allclose(action, agent.predict(observation, deterministic=True)[0], atol=1e-6)


def test_evaluation_needs_no_folder():
    seen = {}
    agent = tachy.SAC(Counter(), eval_env=Counter(length=2), eval_every=10, **SMALL)
    agent.learn(12, lambda each: seen.update({each.steps: each.evaluation.get("return_mean")}))
    assert (seen[9], seen[11]) == (None, 30)
    assert tachy.SAC(Counter, eval_episodes=2, **SMALL).learn(3).evaluation["episodes"] == 2
    assert tachy.SAC(Counter, **SMALL).learn(3).evaluation == {}


@pytest.mark.parametrize("out", [None, "run"])
def test_a_callback_sees_the_latest_evaluation(out):
    judge, seen = Counter(length=1), {}

    def watch(agent):
        seen[agent.steps] = agent.evaluation.get("return_mean")
        judge.length = agent.steps // 10

    agent = tachy.SAC(Counter(), eval_env=judge, eval_every=10, out=out, **SMALL).learn(30, watch)
    assert (seen[11], seen[21], agent.evaluation["return_mean"]) == (10, 30, 60)
    assert out is None or tachy.resume(out, Counter(), eval_env=judge).evaluation == agent.evaluation


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"overwrite": True}, "overwrite.*out"),
        ({"checkpoint_every": 10}, "checkpoint_every.*out"),
        ({"eval_env": Counter(), "eval_episodes": 0}, "eval_env.*eval_episodes is 0"),
        ({"eval_every": 5, "eval_episodes": 0}, "eval_every.*eval_episodes is 0"),
        ({"target_entropy": -3, "ent_coef": 0.1}, "target_entropy.*ent_coef"),
    ],
)
def test_a_keyword_that_would_do_nothing_is_refused(options, cause):
    with pytest.raises(tachy.InputError, match=cause):
        tachy.SAC(Counter, **options)


@pytest.mark.parametrize("options", [{"activation": "relu"}, {"log_std_init": -1}, {"preset": True}])
def test_load_refuses_a_keyword_that_the_weights_have_settled(options):
    tachy.PPO(Counter()).save("m.safetensors")
    tachy.load("m.safetensors", Counter(), activation="tanh", log_std_init=0.0)
    with pytest.raises(tachy.InputError, match=next(iter(options))):
        tachy.load("m.safetensors", Counter(), **options)


def test_an_option_cannot_be_assigned():
    agent = tachy.SAC(Counter(), **SMALL)
    for name in ("learning_rate", "learning_rat", "lr", "clip_range", "eval_env", "env", "action_noise"):
        with pytest.raises(tachy.InputError, match=name):
            setattr(agent, name, 1)
    with pytest.raises(tachy.InputError, match="gamma"):
        agent.options["gamma"] = 0.5
    with pytest.raises(tachy.InputError, match="epochs"):
        tachy.WideResNet(10, 1).epochs = 3
    agent.nickname = "mine"
    assert (copy.deepcopy(agent).nickname, copy.deepcopy(agent.options)["gamma"]) == ("mine", 0.99)


def test_a_seed_of_none_is_fresh_and_recorded():
    first, second = (tachy.SAC(Counter(), seed=None, **SMALL) for _ in range(2))
    assert first.options["seed"] != second.options["seed"]
    assert_same(state_of(first), state_of(tachy.SAC(Counter(), seed=first.options["seed"], **SMALL)))
    assert tachy.SAC(Counter(), **SMALL).options["seed"] == 0

    first.save("m.safetensors")
    loaded, other = (tachy.load("m.safetensors", seed=None) for _ in range(2))
    again = tachy.load("m.safetensors", seed=loaded.options["seed"])
    assert other.predict([1])[0] != loaded.predict([1])[0] == again.predict([1])[0]


@pytest.mark.parametrize("out", [None, "run"])
@pytest.mark.parametrize(
    ("kind", "actions", "options"),
    [
        (tachy.DQN, spaces.Discrete(2), {"learning_starts": 10, "exploration_fraction": 0.9}),
        (tachy.PPO, BOX, {"n_steps": 16, "clip_range_schedule": "linear"}),
    ],
)
def test_a_schedule_spans_steps_over_several_calls(kind, actions, options, out):
    options = SMALL | options | {"steps": 150, "learning_rate_schedule": "linear"}
    whole = kind(Listener(actions), **options).learn()
    parts = kind(Listener(actions), out=out, **options).learn(30).learn(30)
    parts.save_checkpoint("c.safetensors")
    parts = tachy.resume(out or "c.safetensors", Listener(actions)).learn(30).learn()
    states = state_of(parts), state_of(whole)
    assert_same(
        *({k: v for k, v in each.items() if k.startswith(("actor", "adam", "buffer"))} for each in states)
    )


def test_a_run_that_was_stopped_in_its_last_evaluation_is_finished_by_learn(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    envs = gymnasium.vector.SyncVectorEnv([Counter] * 3)
    with pytest.raises(AssertionError, match="after the end"):
        tachy.SAC(envs, eval_env=Counter(length=0), steps=10, out="~/run", **SMALL).learn()
    agent = tachy.resume("~/run", envs, eval_env=Counter()).learn()
    assert (agent.steps, agent.evaluation["return_mean"]) == (12, 60)
    assert json.loads(Path("run/summary.json").read_text())["eval"] == agent.evaluation


def test_a_schedule_that_starts_again_is_pointed_out():
    agent = tachy.SAC(Counter(), learning_rate_schedule="linear", **SMALL).learn(110)
    assert state_of(agent)["actor_adam.learning_rate"] == 0
    with pytest.warns(UserWarning, match="give steps"):
        agent.learn(5)


EXITING = """
import sys, threading, time
sys.path[:0] = {folders!r}
import tachy
from toys import SMALL, Counter

class Polling(Counter):
    def step(self, action):
        while self.now == 2:
            started.set()
            time.sleep(0.001)
        return super().step(action)

def learn(env, out):
    agent = tachy.SAC(env, out=out, threads=1, **SMALL)
    while True:
        agent.learn(1e9, lambda each: each.steps < 120 or started.set())

def predict(env, out):
    agent = tachy.SAC(env, threads=1, **SMALL)
    while True:
        agent.predict([1])
        started.set()

started = threading.Event()
threading.Thread(target={work}, args=({env}, "run"), daemon=True).start()
started.wait()
"""


@pytest.mark.parametrize(
    ("work", "env"),
    [("learn", "'Pendulum-v1'"), ("learn", "Counter"), ("learn", "Polling"), ("predict", "Counter")],
)
def test_python_exits_cleanly_while_a_daemon_thread_works(work, env):
    script = EXITING.format(
        folders=[str(Path(file).parent) for file in (__file__, tachy.__path__[0])], work=work, env=env
    )
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    if work == "learn":
        steps = tachy.resume("run", None if "Pendulum" in env else Counter).steps
        assert steps == 2 if env == "Polling" else steps >= 120


@pytest.mark.parametrize(
    ("high", "dtype", "options", "scaling"),
    [
        (255, np.uint8, {"normalize_images": False}, "no scaling"),
        (255, np.float32, {}, "no scaling"),
        (10, np.uint8, {}, "bytes divided by 10"),
    ],
)
def test_a_loaded_agent_keeps_the_scale_of_its_bytes(high, dtype, options, scaling):
    tachy.SAC(Spaced(spaces.Box(0, 255, (5,), np.uint8), BOX), **SMALL).save("m.safetensors")
    with pytest.raises(tachy.InputError, match=f"divided by 255, and would now get them with {scaling}"):
        tachy.load("m.safetensors", Spaced(spaces.Box(0, high, (5,), dtype), BOX), **options)


def test_a_model_of_format_1_takes_bytes_unscaled():
    path = Path(__file__).parents[1] / "golden/agent-v1.safetensors"
    observations = spaces.Dict(goal=spaces.Box(0, 255, (2,), np.uint8), mode=spaces.Discrete(3, start=1))
    shown = {"goal": np.uint8([3, 1]), "mode": 2}
    as_it_was = tachy.load(path).predict(shown, deterministic=True)[0]
    agent = tachy.load(path, Spaced(observations, spaces.Box(0, 4, (1, 2))))
    np.testing.assert_array_equal(agent.predict(shown, deterministic=True)[0], as_it_was)


def test_load_takes_the_net_arch_that_the_agent_was_made_with():
    widths = {"pi": [4], "qf": [5]}
    tachy.SAC(Counter(), net_arch=widths).save("m.safetensors")
    options = tachy.load("m.safetensors", Counter(), net_arch=widths).options
    assert (options["net_arch"], options["critic_net_arch"]) == ([4], [5])


def test_predict_names_the_usual_slips():
    env = Spaced(spaces.Dict(a=BOX, b=BOX), BOX)
    agent, shown = tachy.SAC(env, **SMALL), env.reset()[0]
    for arguments, cause in [
        ([env.reset()], r"\(observation, info\)"),
        ([[shown, shown]], "a list of dicts"),
        ([shown, True], "write deterministic=True"),
    ]:
        with pytest.raises(tachy.InputError, match=cause):
            agent.predict(*arguments)
    env = Spaced(spaces.Tuple([spaces.Dict(a=BOX), spaces.Dict(a=BOX)]), BOX)
    assert BOX.contains(tachy.SAC(env, **SMALL).predict(env.reset()[0])[0])


def test_an_is_success_that_is_no_bool_does_not_end_a_run():
    class Subgoals(Counter):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": [True, False]}

    with pytest.warns(UserWarning, match="success_rate leaves it out"):
        agent = tachy.SAC(Subgoals(), **SMALL).learn(9)
    assert agent.metrics["episode_return"] == 60 and "success_rate" not in agent.metrics
