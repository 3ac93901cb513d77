"""Encoders and heads that are written in Python."""

import copy
import gc
import json
import pickle
import sys
import threading
import traceback
import weakref
from pathlib import Path

import numpy as np
import pytest
import tachy
from gymnasium import spaces
from tachy import nn
from toys import Counter, Spaced, assert_same, c_function, command, state_of, tensors_in

ROLLOUT = {"net_arch": [8], "n_steps": 8, "threads": 1, "preset": False}
PPO = ROLLOUT | {"batch_size": 8, "n_epochs": 1}
REPLAY = {"net_arch": [8], "batch_size": 8, "learning_starts": 8, "threads": 1, "preset": False}
NESTED = spaces.Dict(
    {
        "image": spaces.Box(0, 255, (4, 3, 2), np.uint8),
        "pair": spaces.Tuple([spaces.Discrete(3, start=1), spaces.Box(-2, 5, ())]),
        "bits": spaces.MultiBinary([2, 2]),
        "dials": spaces.MultiDiscrete([2, 3]),
    }
)


class Eyes(nn.Module):
    def __init__(self, space, rng):
        super().__init__()
        self.layer, self.norm, self.dropout = (
            nn.Linear(space.shape[0], 6, rng),
            nn.BatchNorm(6),
            nn.Dropout(0.5, rng),
        )
        self.gain = 1.0

    def forward(self, x):
        return self.gain * self.dropout(self.norm(self.layer(x))).tanh()


class Nested(nn.Module):
    """Its features depend on the space's bounds, which a model file must therefore keep."""

    spaces, inputs = [], []

    def __init__(self, space, rng):
        super().__init__()
        self.spaces.append(space)
        self.layer, self.high = nn.Linear(24 + 3 + 1 + 4 + 5, 4, rng), float(space["pair"][1].high)

    def forward(self, obs):
        choice, number = obs["pair"]
        parts = [
            obs["image"].flatten(1),
            choice,
            number[:, None] / self.high,
            obs["bits"].flatten(1),
            obs["dials"],
        ]
        return self.layer(tachy.concatenate(parts, 1))


class Masked(Spaced):
    def __init__(self):
        super().__init__(copy.deepcopy(NESTED), spaces.Discrete(3))

    def action_masks(self):
        return [True, False, True]


def head(spec, rng):
    return nn.Mlp([spec.inputs, 8, spec.outputs], "relu", rng)


class TwoArguments(nn.Module):
    def __init__(self, spec, rng):
        super().__init__()
        self.layers = head(spec, rng).layers

    def forward(self, obs, action):
        return self.layers[1](self.layers[0](tachy.concatenate([obs, action], 1)).relu())


def kept(maker, modules):
    return lambda *arguments: modules.append(maker(*arguments)) or modules[-1]


@pytest.mark.parametrize(
    "name", ["SAC", "TQC", "CrossQ", "TD3", "DDPG", "DQN", "PPO", "A2C", "TRPO", "VPG", "PQN"]
)
def test_every_algorithm_trains_an_encoder(name):
    kind = getattr(tachy, name)
    options = REPLAY if issubclass(kind, tachy.rl.OffPolicyAgent) else ROLLOUT | {"n_envs": 1}
    agent = kind("CartPole-v1" if name in ("DQN", "PQN") else "Pendulum-v1", encoder=Eyes, **options)
    before = state_of(agent)
    after = state_of(agent.learn(16))
    for tensor in ("actor.encoder.layer.weight", "actor.encoder.norm.running_mean"):
        assert (before[tensor] != after[tensor]).any()


@pytest.mark.parametrize("critic", [head, TwoArguments])
def test_heads_like_the_built_in_ones_give_their_weights(critic):
    own = tachy.SAC("Pendulum-v1", actor=head, critic=critic, **REPLAY).learn(14)
    assert_same(state_of(own), state_of(tachy.SAC("Pendulum-v1", **REPLAY).learn(14)))
    own.save("own.safetensors")
    with pytest.raises(tachy.InputError, match="own_networks_test:head; give that function as actor="):
        tachy.load("own.safetensors")
    loaded = tachy.load("own.safetensors", actor=head, critic=critic)
    assert loaded.predict([1, 0, 2], deterministic=True)[0] == own.predict([1, 0, 2], deterministic=True)[0]


def test_an_encoder_gets_the_space_and_its_values():
    seen = []

    class Watching(Nested):
        def forward(self, obs):
            seen.append(obs)
            return super().forward(obs)

    env = Masked()
    agent = tachy.PPO(env, encoder=Watching, **PPO)
    assert Nested.spaces[-1] is env.observation_space
    image = np.arange(48, dtype=np.uint8).reshape(2, 4, 3, 2)
    agent.predict(
        {
            "image": image,
            "pair": ([3, 1], [0.5, 4]),
            "bits": np.eye(2)[None].repeat(2, 0),
            "dials": [[1, 0], [0, 2]],
        }
    )
    obs = seen[-1]
    assert all(x.dtype == tachy.float32 for x in (obs["image"], *obs["pair"], obs["bits"], obs["dials"]))
    np.testing.assert_allclose(obs["image"], image / 255, rtol=1e-6)
    assert (obs["pair"][0].tolist(), obs["pair"][1].tolist()) == ([[0, 0, 1], [1, 0, 0]], [0.5, 4])
    assert obs["bits"].tolist() == [[[1, 0], [0, 1]]] * 2
    assert obs["dials"].tolist() == [[0, 1, 1, 0, 0], [1, 0, 0, 0, 1]]

    tachy.PPO("Pendulum-v1", encoder=lambda space, rng: seen.append(space) or Eyes(space, rng), **PPO)
    assert seen[-1] == spaces.Box(np.float32([-1, -1, -8]), np.float32([1, 1, 8]))


def test_an_encoder_combines_with_memory_and_masks_and_is_kept():
    options = PPO | {"encoder": Nested, "recurrent": "gru", "lstm_hidden_size": 4, "action_masks": True}
    agent = tachy.PPO(Masked(), **options).learn(16)
    agent.save("model.safetensors")
    loaded = tachy.load("model.safetensors", encoder=Nested)
    assert Nested.spaces[-1] == NESTED
    further = tachy.load("model.safetensors", Masked(), encoder=Nested)
    obs = NESTED.sample()
    _, wanted = agent.predict(obs, deterministic=True)
    for other in (loaded, further, copy.deepcopy(agent), pickle.loads(pickle.dumps(agent))):
        np.testing.assert_array_equal(other.predict(obs, deterministic=True)[1], wanted)
    assert further.learn(8).updates == 1
    for without in (
        lambda: tachy.load("model.safetensors"),
        lambda: tachy.load("model.safetensors", Masked()),
    ):
        with pytest.raises(tachy.InputError, match="Nested; give that function as encoder="):
            without()


def test_an_encoder_resumes_to_the_bit_and_exports():
    whole = tachy.SAC("Pendulum-v1", encoder=Eyes, **REPLAY).learn(12)
    whole.save_checkpoint("half.safetensors")
    resumed = tachy.resume("half.safetensors", encoder=Eyes)
    assert_same(state_of(resumed.learn(6)), state_of(whole.learn(6)))
    with pytest.raises(tachy.InputError, match="cannot change its actor"):
        tachy.resume("half.safetensors", encoder=Eyes, actor=head)

    # Acting is in eval mode, so it needs no batch and drops nothing.
    state = state_of(whole)
    w = {name.removeprefix("actor."): value.astype(float) for name, value in state.items()}
    obs = np.float32([0.6, 0.8, -1])
    x = w["encoder.layer.weight"] @ obs + w["encoder.layer.bias"] - w["encoder.norm.running_mean"]
    x = np.tanh(
        x / np.sqrt(w["encoder.norm.running_var"] + 1e-5) * w["encoder.norm.weight"] + w["encoder.norm.bias"]
    )
    x = np.maximum(w["head.layers.0.weight"] @ x + w["head.layers.0.bias"], 0)
    wanted = 2 * np.tanh(w["head.layers.1.weight"] @ x + w["head.layers.1.bias"])[:1]
    np.testing.assert_allclose(whole.predict(obs, deterministic=True)[0], wanted, atol=1e-5)
    whole.export_c("policy.c")
    np.testing.assert_allclose(c_function("policy", "act", (1,))(obs), wanted, atol=1e-5)


@pytest.mark.parametrize("where", ["between calls", "callback", "environment"])
def test_a_number_that_changes_is_seen_at_once(where):
    """The same run, with the number in a tensor, is the oracle."""

    def run(as_tensor):
        modules = []

        def change(*_):
            for module in modules:
                module.gain.assign(0.25) if as_tensor else setattr(module, "gain", 0.25)

        class Changing(Counter):
            def step(self, action):
                self.count = getattr(self, "count", 0) + 1
                if self.count == 14:
                    change()
                return super().step(action)

        env = Changing() if where == "environment" else "Pendulum-v1"
        agent = tachy.DDPG(env, encoder=kept(Eyes, modules), **REPLAY)
        for module in modules:
            module.gain = tachy.ones([]) if as_tensor else 1.0
        if where == "between calls":
            agent.learn(13)
            change()
        agent.learn(
            18 - agent.steps, (lambda a: change() if a.steps == 13 else None) if where == "callback" else None
        )
        return state_of(agent)

    assert_same(run(False), run(True))


def test_predict_sees_a_changed_number():
    modules = []
    agent = tachy.SAC("Pendulum-v1", encoder=kept(Eyes, modules), **REPLAY)
    first = [agent.predict([1, 0, 2], deterministic=True)[0] for _ in range(5)][-1]
    modules[0].gain = 0.0
    assert (
        first
        != agent.predict([1, 0, 2], deterministic=True)[0]
        == agent.predict([0, 1, 3], deterministic=True)[0]
    )


def test_python_runs_only_to_record():
    calls = []
    agent = tachy.PPO("CartPole-v1", encoder=Eyes, **PPO).learn(8 * 33)
    sys.setprofile(lambda frame, event, _: calls.append(1) if frame.f_code is Eyes.forward.__code__ else None)
    try:
        agent.learn(8 * 8)
    finally:
        sys.setprofile(None)
    assert calls == []


def test_mistakes_are_refused_at_construction():
    class Broken(Eyes):
        def forward(self, x):
            return x @ tachy.ones([7, 2])

    with pytest.raises(tachy.InputError, match="matmul") as caught:
        tachy.PPO("CartPole-v1", encoder=Broken)
    assert "x @ tachy.ones" in "".join(traceback.format_tb(caught.tb))
    with pytest.raises(ZeroDivisionError):
        tachy.PPO("CartPole-v1", actor=lambda spec, rng: 1 / 0)
    for keywords, message in [
        ({"encoder": lambda space, rng: nn.Sequential(lambda x: x[:, 0])}, r"must give \[batch, features\]"),
        ({"encoder": lambda space, rng: nn.Sequential(lambda x: (x, x))}, "must return a tensor, not tuple"),
        ({"encoder": lambda space, rng: tachy.relu}, "must return a tachy.nn.Module"),
        ({"encoder": nn.Linear(4, 4, tachy.Rng(0))}, "and not a module"),
        ({"encoder": "no_such_module:make"}, "cannot import the encoder"),
        ({"actor": lambda spec, rng: nn.Linear(4, 3, rng)}, r"needs \[2, 2\]"),
        ({"actor": "mlp"}, "MODULE:NAME"),
        ({"critic": head}, "dqn does not use the option critic"),
    ]:
        with pytest.raises(tachy.InputError, match=message):
            tachy.DQN("CartPole-v1", **keywords)


def test_an_agent_that_its_module_refers_to_is_collected():
    class Looking(Eyes):
        agent = None

        def forward(self, x):
            return super().forward(x) * (1 if self.agent is None else 2)

    modules = []
    agent = tachy.PPO("CartPole-v1", encoder=kept(Looking, modules), **PPO)
    modules[0].agent = agent
    agent.learn(8).predict([0, 0, 0, 0])
    gc.collect()
    agent.learn(8)
    references = [weakref.ref(agent), weakref.ref(modules.pop())]
    del agent
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_agents_with_encoders_learn_on_several_threads():
    agents = [tachy.PPO("CartPole-v1", encoder=Eyes, **PPO) for _ in range(3)]
    threads = [threading.Thread(target=agent.learn, args=(40,)) for agent in agents[1:]]
    for thread in threads:
        thread.start()
    wanted = state_of(agents[0].learn(40))
    for thread, agent in zip(threads, agents[1:], strict=True):
        thread.join()
        assert_same(state_of(agent), wanted)


def test_the_command_finds_parts_by_name_and_load_imports_nothing():
    Path("my_parts.py").write_text(
        "from tachy import nn\n"
        "eyes = lambda space, rng: nn.Linear(space.shape[0], 5, rng)\n"
        "def head(spec, rng): return nn.Linear(spec.inputs, spec.outputs, rng)\n"
    )

    def succeed(words):
        finished = command(words)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    parts = "--encoder my_parts:eyes --actor my_parts:head"
    succeed(
        f"rl train --algo ppo --env CartPole-v1 --no-preset --steps 128 --n-steps 64 "
        f"--eval-episodes 2 {parts} --stop-after 70 --out run"
    )
    succeed("resume run")
    assert tensors_in("run/model.safetensors")["actor.encoder.weight"].shape == (5, 4)
    scores = json.loads(succeed("rl eval run --episodes 2 --json"))
    assert scores == json.loads(Path("run/summary.json").read_text())["eval"]
    with pytest.raises(tachy.InputError, match="my_parts:eyes; give that function as encoder="):
        tachy.load("run")
    assert "my_parts" not in sys.modules

    agent = tachy.PPO("CartPole-v1", encoder=lambda space, rng: nn.Linear(4, 5, rng))
    agent.save("lambda.safetensors")
    refused = command("rl eval lambda.safetensors")
    assert refused.returncode == 2 and "give --encoder MODULE:NAME" in refused.stderr
    succeed("export lambda.safetensors --encoder my_parts:eyes --out policy.c")
    obs = np.float32([1, -2, 3, 1])
    assert c_function("policy", "act", ())(obs) == agent.predict(obs, deterministic=True)[0]


def test_features_dim_is_refused_beside_an_encoder_of_your_own():
    with pytest.raises(tachy.InputError, match="features_dim is for a built-in conv net"):
        tachy.PPO(Counter(), encoder=Eyes, features_dim=5, **PPO)


def test_one_module_serves_only_as_a_shared_encoder():
    layer = nn.Linear(1, 4, tachy.Rng(0))
    agent = tachy.PPO(Counter(), encoder=lambda space, rng: layer, **PPO).learn(8)
    agent.save("m.safetensors")
    loaded = tachy.load("m.safetensors", encoder=lambda space, rng: layer)
    assert loaded.predict([1], deterministic=True) == agent.predict([1], deterministic=True)
    with pytest.raises(tachy.InputError, match="gave the same module twice"):
        tachy.PPO(Counter(), encoder=lambda space, rng: layer, share_features_extractor=False, **PPO)


def test_an_encoder_is_loaded_where_one_key_continues_another():
    class Sum(nn.Module):
        def __init__(self, space, rng):
            super().__init__()

        def forward(self, obs):
            return obs["a"] + 2 * obs["a.b"]

    box = spaces.Box(-1, 1, (2,))
    env = Spaced(spaces.Dict({"a": box, "a.b": box}), box)
    agent, shown = tachy.PPO(env, encoder=Sum, **PPO), env.reset()[0]
    agent.save("m.safetensors")
    loaded = tachy.load("m.safetensors", encoder=Sum)
    np.testing.assert_equal(*(each.predict(shown, deterministic=True) for each in (agent, loaded)))
