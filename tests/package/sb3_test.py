"""tachy.sb3, with stand-ins for Stable-Baselines3's objects."""

import copy
import inspect
from pathlib import Path

import numpy as np
import pytest
import tachy
from gymnasium import spaces
from tachy import nn, sb3
from toys import Counter, Spaced, assert_same, state_of

SMALL = {"policy_kwargs": {"net_arch": [8]}, "seed": 3, "threads": 1}
REPLAY = {"learning_starts": 8, "batch_size": 4}
ROLLOUT = {"n_steps": 8, "batch_size": 8}


class Choices(Counter):
    action_space = spaces.Discrete(3)

    def action_masks(self):
        return np.arange(3) != self.now % 3


def weights_of(agent):
    """Its state but for that of its environments, which depends on their kind."""
    return {name: value for name, value in state_of(agent).items() if name.startswith(("actor", "critic"))}


@pytest.mark.parametrize(
    ("name", "env", "arguments", "base", "implied"),
    [
        ("PPO", Counter, ROLLOUT, "PPO", {}),
        ("MaskablePPO", Choices, ROLLOUT, "PPO", {"action_masks": True}),
        ("A2C", Choices, {"n_steps": 8}, "A2C", {}),
        ("TRPO", Counter, ROLLOUT, "TRPO", {}),
        ("SAC", Counter, REPLAY, "SAC", {}),
        ("TQC", Counter, REPLAY, "TQC", {}),
        ("CrossQ", Counter, REPLAY, "CrossQ", {}),
        ("TD3", Counter, REPLAY, "TD3", {"noise_std": 0}),
        ("DDPG", Counter, REPLAY, "DDPG", {"noise_std": 0}),
        ("DQN", Choices, REPLAY, "DQN", {}),
        (
            "QRDQN",
            Choices,
            REPLAY,
            "DQN",
            {"n_quantiles": 200, "learning_rate": 5e-5, "max_grad_norm": 0}
            | {"exploration_fraction": 0.005, "exploration_final_eps": 0.01},
        ),
    ],
)
def test_a_class_trains_as_tachys_own(name, env, arguments, base, implied):
    model = getattr(sb3, name)("MlpPolicy", env(), **arguments, **SMALL).learn(total_timesteps=16)
    agent = getattr(tachy, base)(env(), net_arch=[8], seed=3, threads=1, **arguments, **implied).learn(16)
    assert model.updates > 0
    assert_same(weights_of(model), weights_of(agent))


def test_arguments_go_by_position_and_become_options():
    class Tanh:
        pass

    class NormalActionNoise:
        _mu, _sigma = np.zeros(1), np.full(1, 0.3)

    assert list(inspect.signature(sb3.TD3).parameters)[:4] == [
        "policy",
        "env",
        "learning_rate",
        "buffer_size",
    ]
    model = sb3.TD3(
        "MlpPolicy",
        Counter(),
        lambda left: 0.01 * left,
        500,
        train_freq=(2, "step"),
        action_noise=NormalActionNoise(),
        policy_kwargs={"activation_fn": Tanh, "net_arch": {"pi": [4], "qf": [5]}},
    )
    wanted = {"learning_rate": 0.01, "learning_rate_schedule": "linear", "buffer_size": 500, "train_freq": 2}
    wanted |= {"noise_std": 0.3, "activation": "tanh", "net_arch": [4], "critic_net_arch": [5]}
    assert {name: model.options[name] for name in wanted} == wanted

    her = {"replay_buffer_class": sb3.HerReplayBuffer, "replay_buffer_kwargs": {"n_sampled_goal": 2}}
    options = sb3.DQN("MultiInputPolicy", "BitFlipping-v0", **her).options
    assert (options["replay"], options["n_sampled_goal"], options["net_arch"]) == ("her", 2, [64, 64])

    pixels = Spaced(spaces.Box(0, 255, (36, 36, 1), np.uint8), spaces.Discrete(2))
    options = sb3.A2C(
        "CnnPolicy", pixels, policy_kwargs={"features_extractor_kwargs": {"features_dim": 4}}
    ).options
    assert (options["encoder"], options["net_arch"], options["features_dim"]) == ("nature-cnn", [], 4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"policy": "MlpLstmPolicy"}, "must be one of MlpPolicy, CnnPolicy"),
        ({"learning_rate": lambda left: 1e-3 * left + 1e-4}, "this function as learning_rate"),
        ({"train_freq": (1, "episode")}, "train_freq in episodes"),
        ({"target_update_interval": 2}, "target_update_interval=2 in SAC"),
        ({"action_noise": object()}, "action_noise"),
        ({"replay_buffer_class": dict}, "replay_buffer_class dict"),
        ({"policy_kwargs": {"optimizer_class": dict}}, "optimizer_class in policy_kwargs"),
        ({"policy_kwargs": {"features_extractor_class": dict}}, "write it as a tachy.nn.Module"),
    ],
)
def test_what_tachy_lacks_is_refused(arguments, cause):
    with pytest.raises(tachy.InputError, match=cause):
        sb3.SAC(**{"policy": "MlpPolicy", "env": Counter()} | arguments)


def test_a_recurrent_model_finishes_its_rollout_and_is_saved_by_a_bare_name():
    class Wide(nn.Mlp):
        def __init__(self, space, rng, width):
            super().__init__([1, width], "relu", rng)

    extractor = {"features_extractor_class": Wide, "features_extractor_kwargs": {"width": 3}}
    model = sb3.RecurrentPPO(
        "MlpLstmPolicy",
        Counter(),
        policy_kwargs=extractor | {"lstm_hidden_size": 4},
        tensorboard_log="logs",
        seed=0,
        **ROLLOUT,
    )
    assert model.learn(3, tb_log_name="first").num_timesteps == 8
    assert Path("logs/first_1/metrics.csv").exists()
    model.save("models/a")
    loaded = [sb3.RecurrentPPO.load(name, policy_kwargs=extractor) for name in ("models/a", "models/a.zip")]
    for other in (*loaded, copy.deepcopy(model)):
        np.testing.assert_equal(
            other.predict([1], deterministic=True), model.predict([1], deterministic=True)
        )
    assert sb3.RecurrentPPO.load("models/a", Counter(), policy_kwargs=extractor).learn(8).updates > 0


def test_a_callback_object_is_started_called_and_ended():
    calls = []

    class Stop:
        def init_callback(self, model):
            self.model = model

        def on_training_start(self, known, _):
            calls.append(known["total_timesteps"])

        def on_step(self):
            calls.append(self.model.num_timesteps)
            return self.model.num_timesteps < 3

        def on_training_end(self):
            calls.append("end")

        def _on_rollout_end(self):
            calls.append("rollout")

    with pytest.warns(UserWarning, match="does not call Stop._on_rollout_end"):
        sb3.SAC("MlpPolicy", Counter(), **SMALL).learn(20, callback=[Stop()])
    assert calls == [20, 1, 2, 3, "end"]


class VecEnv:
    """Stable-Baselines3's protocol: it resets at once, and puts the last observation in the info."""

    def __init__(self, envs):
        self.envs, self.num_envs = envs, len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space

    def has_attr(self, name):
        return hasattr(self.envs[0], name)

    def env_method(self, name):
        return [getattr(env, name)() for env in self.envs]

    def seed(self, seed):
        pass

    def reset(self):
        return np.stack([env.reset()[0] for env in self.envs])

    def step(self, actions):
        rows = []
        for env, action in zip(self.envs, actions, strict=True):
            shown, reward, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                info = {"terminal_observation": shown, "TimeLimit.truncated": truncated}
                shown = env.reset()[0]
            rows.append((shown, reward, terminated or truncated, info))
        *arrays, infos = zip(*rows, strict=True)
        return *map(np.array, arrays), list(infos)


def test_a_vec_env_trains_as_its_environments_do():
    class DummyVecEnv(VecEnv):
        pass

    def trained(kind):
        env = kind([Choices(3, terminates=True), Choices(4)])
        return weights_of(sb3.MaskablePPO("MlpPolicy", env, **ROLLOUT, **SMALL).learn(32))

    assert_same(trained(VecEnv), trained(DummyVecEnv))
