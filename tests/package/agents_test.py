import csv
import json
import os
import signal
import struct
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import tachy
from toys import SMALL, Counter, Spaced, assert_same, state_of, tensors_in

OPTIONS = {
    tachy.SAC: SMALL,
    tachy.TQC: SMALL | {"n_quantiles": 4},
    tachy.CrossQ: SMALL,
    tachy.TD3: SMALL,
    tachy.DDPG: SMALL,
    tachy.DQN: SMALL,
    tachy.PPO: SMALL | {"n_steps": 64},
    tachy.PQN: SMALL | {"n_steps": 64},
    tachy.A2C: {"net_arch": [16]},
    tachy.TRPO: SMALL | {"n_steps": 64},
    tachy.VPG: {"net_arch": [16], "n_steps": 64},
}


def env_for(kind):
    return gymnasium.make("CartPole-v1" if kind in (tachy.DQN, tachy.PQN) else "Pendulum-v1")


def test_sac_learns_gymnasiums_pendulum():
    env = gymnasium.make("Pendulum-v1")
    agent = tachy.SAC(env, net_arch=[32, 32], batch_size=32, learning_rate=3e-3, tau=0.03, gamma=0.95).learn(
        6e3
    )
    total = 0
    for seed in range(5):
        observation, truncated = env.reset(seed=seed)[0], False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(agent.predict(observation, deterministic=True)[0])
            total += reward
    assert total / 5 > -400


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(kind):
    options = OPTIONS[kind] | {"seed": 3, "steps": 400, "normalize_obs": True}
    whole = kind(env_for(kind), **options).learn()
    kind(env_for(kind), out="run", **options).learn(callback=lambda agent: agent.steps < 230)
    resumed = tachy.resume("run")
    assert (type(resumed), resumed.steps) == (kind, 230)
    assert_same(*({k: v for k, v in state_of(a).items() if k != "metrics"} for a in (resumed.learn(), whole)))
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 400


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_saved_agent_predicts_exports_and_learns_on(kind):
    env = env_for(kind)
    agent = kind(env, normalize_obs=True, **OPTIONS[kind]).learn(200)
    agent.save("m.safetensors")
    shown = np.random.default_rng(0).normal(size=(9, *env.observation_space.shape)).astype(np.float32)
    actions, state = agent.predict(shown, deterministic=True)
    assert (actions.shape, state) == ((9, *env.action_space.shape), None)

    loaded, going = tachy.load("m.safetensors"), kind.load("m.safetensors", env)
    for each in (loaded, going):
        assert type(each) is kind
        np.testing.assert_array_equal(each.predict(shown, deterministic=True)[0], actions)
    loaded.export_onnx("m.onnx")
    (theirs,) = onnxruntime.InferenceSession("m.onnx").run(None, {"observation": shown})
    np.testing.assert_allclose(theirs, actions, atol=2e-5)
    assert going.learn(200).updates > 0
    with pytest.raises(tachy.InputError, match="only predicts"):
        loaded.learn(10)


def test_a_run_has_its_folder_with_metrics_of_its_own(capsys):
    agent = tachy.SAC(Counter, out="run", metrics=["twice"], log_every=60, eval_episodes=2, **SMALL)
    for _ in range(2):
        agent.learn(120, lambda each: each.record("twice", 2 * each.steps), progress_bar=True)
    assert "240/240" in capsys.readouterr().err
    with open("run/metrics.csv") as file:
        rows = [(int(row["step"]), float(row["twice"])) for row in csv.DictReader(file)]
    assert rows == [(60, 61), (120, 181), (180, 301), (240, 421)]
    assert agent.evaluation == {"return_mean": 60, "return_std": 0, "episodes": 2}
    assert tachy.load("run").predict([1])[0].shape == (1,)

    before = tensors_in("run/checkpoint.safetensors")
    with pytest.raises(tachy.InputError, match="already holds a run"):
        tachy.SAC(Counter, out="run").learn(5)
    assert_same(before, tensors_in("run/checkpoint.safetensors"))


@pytest.mark.parametrize("out", [None, "run"])
def test_other_threads_run_and_ctrl_c_stops_it(out):
    agent = tachy.SAC("Pendulum-v1", out=out, **SMALL)
    refusals = []

    def interrupt():
        # Only while the engine works is another thread refused.
        while not refusals:
            time.sleep(0.05)
            try:
                agent.predict([0, 0, 0])
            except tachy.InputError as error:
                refusals.append(str(error))
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1e9)
    assert "another thread" in refusals[0]
    steps = agent.steps
    assert out is None or tachy.resume(out).steps == steps
    assert agent.learn(10).steps == steps + 10


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: tachy.SAC("Pendulum-v1", gama=0.9), "did you mean 'gamma'"),
        (lambda: tachy.SAC("Pendulum-v1", batch_size=True), "^batch_size must be a whole number"),
        (lambda: tachy.SAC("Pendulum-v1", gamma="high"), "^gamma must be a finite number, not 'high'"),
        (lambda: tachy.SAC("Pendulum-v1", net_arch=[64.5]), r"^net_arch must be whole .* not \[64.5\]"),
        (lambda: tachy.SAC("Pendulum-v1", device=0), "^device must be a string"),
        (lambda: tachy.SAC("Pendulum-v1", seed=2**70), "^seed is too large"),
        (lambda: tachy.SAC("Pendulum-v1", clip_range=0.1), "which is for ppo"),
        (lambda: tachy.SAC("Pendulum-v1", policy_kwargs={}), "use net_arch"),
        (lambda: tachy.SAC("Pendulum-v1", learning_rate=lambda left: left), "go by name"),
        (lambda: tachy.SAC("MlpPolicy", Counter()), "environment first"),
        (lambda: tachy.SAC("Hoper-v5"), "did you mean 'Hopper-v5'"),
        (lambda: tachy.SAC(Counter(), n_envs=2), "env holds 1"),
        (lambda: tachy.SAC(lambda one=[Counter()]: one[0], n_envs=2, eval_episodes=0), "given twice"),  # noqa: B006, B008
        (lambda: tachy.SAC(Counter()).learn(-1), "whole number"),
        (lambda: tachy.SAC(Counter()).predict(np.zeros((2, 2))), "of shape"),
        (lambda: tachy.SAC(Counter()).predict(Counter().reset()), "give it the first"),
        (lambda: tachy.load("nothing.safetensors"), "nothing.safetensors"),
        (lambda: tachy.SAC.load("m.safetensors", seed=-1), "seed must be"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_options_take_numpy_values_and_come_back_typed():
    given = {"steps": 1e6, "gamma": np.float32(0.9), "batch_size": np.int64(8), "tau": 1, "ent_coef": "auto"}
    options = tachy.SAC("Pendulum-v1", net_arch=np.array([4, 5]), preset=np.False_, **given).options
    names = [*given, "net_arch", "preset"]
    assert repr([options[name] for name in names]) == "[1000000, 0.9, 8, 1.0, 'auto', [4, 5], False]"


def test_options_given_to_load_hold():
    tachy.SAC(Counter(), learning_rate_schedule="linear", **SMALL).learn(150).save("m.safetensors")
    before = tachy.load("m.safetensors").predict([1], deterministic=True)[0]
    for rate, moves in ((1e-12, False), (1e-2, True)):
        options = {"learning_rate": rate, "learning_rate_schedule": "constant", "eval_env": Counter()}
        agent = tachy.load("m.safetensors", Counter(), out="run", overwrite=True, **options).learn(150)
        assert (abs(agent.predict([1], deterministic=True)[0] - before) > 1e-4) == moves
        assert agent.evaluation["return_mean"] == 60
    with pytest.raises(tachy.InputError, match="give eval_env"):
        tachy.resume("run", Counter())


def test_parts_in_another_order_are_refused():
    def env(*keys):
        parts = [(key, gymnasium.spaces.Box(0, 1)) for key in keys]
        return Spaced(gymnasium.spaces.Dict(parts), gymnasium.spaces.Discrete(2))

    tachy.DQN(env("a", "b")).save_checkpoint("c.safetensors")
    for read in (tachy.load, tachy.resume):
        with pytest.raises(tachy.InputError, match=r"env has \['b'\]"):
            read("c.safetensors", env("b", "a"))


def test_learn_keeps_the_budget_and_the_latest_metrics():
    agent = tachy.PPO(Counter(), steps=300, log_every=30, out="run")
    with pytest.warns(UserWarning, match="before the first update"):
        assert agent.learn(90).metrics.items() >= {"episode_return": 60, "episode_length": 3}.items()
    assert agent.learn().steps == 300


def test_a_run_that_fails_at_once_replaces_nothing():
    tachy.SAC(Counter(), out="run").learn(5)
    with pytest.raises(AssertionError):
        tachy.SAC(Counter(length=0), out="run", overwrite=True).learn(5)
    assert tachy.resume("run", Counter()).steps == 5


@pytest.mark.parametrize("seconds", [0, 600])
def test_ctrl_c_in_the_last_step_or_a_stuck_one_is_not_lost(seconds):
    class Stuck(Counter):
        def step(self, action):
            if self.now == 7:
                signal.raise_signal(signal.SIGINT)
                time.sleep(seconds)
            return super().step(action)

    with pytest.raises(KeyboardInterrupt):
        tachy.SAC(Stuck(99), out="run").learn(8)
    assert json.loads(Path("run/summary.json").read_text())["steps"] == (7 if seconds else 8)


def test_a_stored_agent_of_format_1_predicts_and_learns_on():
    path = Path(__file__).parents[1] / "golden/agent-v1.safetensors"
    spaces = gymnasium.spaces
    env = Spaced(
        spaces.Dict(goal=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(3, start=1)), spaces.Box(0, 4, (1, 2))
    )
    for agent in (tachy.load(path), tachy.load(path, env)):
        action, _ = agent.predict({"goal": [0.5, -0.25], "mode": 2}, deterministic=True)
        np.testing.assert_allclose(action, [[1.6171234, 1.8693334]], atol=1e-5)
    assert agent.learn(110).updates == 10


def edit_model(source, target, name, values):
    """Changes one tensor and removes the checksum, as another tool would."""
    data = Path(source).read_bytes()
    (size,) = struct.unpack("<Q", data[:8])
    header, body = json.loads(data[8 : 8 + size]), bytearray(data[8 + size :])
    del header["__metadata__"]["checksum"]
    body[slice(*header[name]["data_offsets"])] = values.tobytes()
    Path(target).write_bytes(data[:8] + json.dumps(header, separators=(",", ":")).encode().ljust(size) + body)


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_model_has_one_copy_of_its_actor_and_an_edit_to_it_holds(format_version):
    path = Path(__file__).parents[1] / "golden/agent-v1.safetensors"
    spaces = gymnasium.spaces
    env = Spaced(
        spaces.Dict(goal=spaces.Box(-1, 1, (2,)), mode=spaces.Discrete(3, start=1)), spaces.Box(0, 4, (1, 2))
    )
    if format_version == 2:
        tachy.load(path, env).save(path := "saved.safetensors")
        assert [name for name in tensors_in(path) if name.endswith("actor.layers.0.bias")] == [
            "actor.layers.0.bias"
        ]
    # These biases saturate the tanh, so the actions are the bounds.
    edit_model(path, "edited.safetensors", "actor.layers.1.bias", np.float32([50, -50, 0, 0]))
    for agent in (tachy.load("edited.safetensors"), tachy.load("edited.safetensors", env)):
        action, _ = agent.predict({"goal": [0.5, -0.25], "mode": 2}, deterministic=True)
        np.testing.assert_array_equal(action, [[4, 0]])
