"""Each row of the table in docs/from-stable-baselines3.md, against what Stable-Baselines3 2.x does."""

import csv
import json
import re
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import tachy
from gymnasium import spaces
from toys import SMALL, Counter, Spaced, command, state_of, tensors_in

TESTED_ROWS = set()


def row(*cells):
    """Marks a test as that of the rows whose left cells begin so."""
    TESTED_ROWS.update(cells)
    return lambda test: test


def column(name):
    with open("run/metrics.csv") as file:
        return {int(each["step"]): float(each[name]) for each in csv.DictReader(file) if each[name]}


def test_each_row_has_a_test():
    page = (Path(__file__).parents[2] / "docs/from-stable-baselines3.md").read_text()
    table = page.partition("| --- | --- |\n")[2].partition("\n\n")[0]
    cells = re.findall(r"^\| (.*?) \|", table.replace("`", ""), re.MULTILINE)
    assert [[each for each in TESTED_ROWS if cell.startswith(each)] for cell in cells].count([]) == 0
    assert len(cells) == len(TESTED_ROWS)


REPLAY = {
    "buffer_size": 10**6,
    "learning_starts": 100,
    "gradient_steps": 1,
    "n_steps": 1,
    "activation": "relu",
}
CRITICS = REPLAY | {"batch_size": 256, "tau": 0.005, "train_freq": 1}
ROLLOUT = {"n_steps": 2048, "gae_lambda": 0.95, "normalize_advantage": True, "activation": "tanh"}
DEFAULTS = {
    "SAC": CRITICS | {"learning_rate": 3e-4, "net_arch": [256, 256], "n_critics": 2, "ent_coef": "auto"},
    "TD3": CRITICS
    | {"learning_rate": 1e-3, "net_arch": [400, 300], "n_critics": 2, "policy_delay": 2}
    | {"target_policy_noise": 0.2, "target_noise_clip": 0.5},
    "DDPG": CRITICS | {"learning_rate": 1e-3, "net_arch": [400, 300]},
    "DQN": REPLAY
    | {"learning_rate": 1e-4, "net_arch": [64, 64], "batch_size": 32, "tau": 1, "train_freq": 4}
    | {"target_update_interval": 10_000, "max_grad_norm": 10, "exploration_fraction": 0.1}
    | {"exploration_initial_eps": 1, "exploration_final_eps": 0.05},
    "PPO": ROLLOUT
    | {"learning_rate": 3e-4, "net_arch": [64, 64], "batch_size": 64, "n_epochs": 10, "clip_range": 0.2}
    | {"ent_coef": 0, "vf_coef": 0.5, "max_grad_norm": 0.5},
    "TRPO": ROLLOUT
    | {"learning_rate": 1e-3, "net_arch": [64, 64], "batch_size": 128, "n_critic_updates": 10}
    | {"target_kl": 0.01, "cg_max_steps": 15, "cg_damping": 0.1, "line_search_max_iter": 10}
    | {"line_search_shrinking_factor": 0.8},
}


@row('SAC("MlpPolicy", env)')
@pytest.mark.parametrize("name", DEFAULTS)
def test_the_defaults_are_the_same(name):
    actions = spaces.Discrete(2) if name == "DQN" else spaces.Box(-1, 1)
    options = getattr(tachy, name)(Spaced(spaces.Dict(a=spaces.Box(0, 1)), actions)).options
    assert {key: options[key] for key in [*DEFAULTS[name], "gamma"]} == DEFAULTS[name] | {"gamma": 0.99}


@row("sb3_contrib.TRPO")
def test_target_kl_limits_the_mean_over_an_actions_dimensions():
    class Still(Spaced):
        def step(self, action):
            return self.reset()[0], float(action.sum()), True, False, {}

    # With observations of 0 and no hidden layer, the policy's means are its biases.
    env = Still(spaces.Box(-1e-9, 1e-9), spaces.Box(-9, 9, (8,)))
    agent = tachy.TRPO(env, net_arch=[], n_steps=128, cg_damping=1e-4, cg_max_steps=3).learn(128)
    mean, log_std = (state_of(agent)[f"actor.{name}"].astype(float) for name in ("layers.0.bias", "log_std"))
    kl = np.mean((np.exp(2 * log_std) + mean**2 - 1) / 2 - log_std)  # from the standard normal
    assert kl == pytest.approx(agent.metrics["kl"], rel=1e-3)
    assert 0.8**2 * 0.009 < kl < 0.01


@row("seed=")
def test_a_seed_repeats_and_none_does_not():
    actions = [
        tachy.PPO(Counter(), seed=seed, log_std_init=-3).predict([1])[0] for seed in (1, 1, None, None)
    ]
    assert actions[0] == actions[1] != actions[2] != actions[3]


@row("policy_kwargs=")
def test_net_arch_and_activation():
    agent = tachy.SAC(Counter(), net_arch=[5, 7], activation="tanh")
    state, x = state_of(agent), np.array([0.3])
    assert [state[f"critics.q1.layers.{i}.weight"].shape for i in range(3)] == [(5, 2), (7, 5), (1, 7)]
    for i in range(3):
        x = np.tanh(state[f"actor.layers.{i}.weight"] @ x + state[f"actor.layers.{i}.bias"])
    assert agent.predict([0.3], deterministic=True)[0][0] == pytest.approx(x[0], abs=1e-6)


@row("n_critics")
def test_the_other_policy_kwargs():
    names = state_of(tachy.TD3(Counter(), n_critics=3, **SMALL))
    assert {name.split(".")[1] for name in names if name.startswith("critics.")} == {"q1", "q2", "q3"}
    state = state_of(tachy.PPO(Counter(), log_std_init=-2, init="orthogonal"))
    assert state["actor.log_std"] == -2
    for name, gain in (("actor.layers.1", 2**0.5), ("actor.layers.2", 0.01), ("critic.layers.2", 1)):
        weight = state[f"{name}.weight"] / gain
        np.testing.assert_allclose(weight @ weight.T, np.eye(len(weight)), atol=1e-5)
    plain = state_of(tachy.PPO(Counter(), init="pytorch"))["actor.layers.2.weight"]
    assert 0.1 < abs(plain).max() <= 64**-0.5


@row("learning_rate=lambda")
def test_a_linear_schedule():
    options = {"learning_rate": 3e-4, "learning_rate_schedule": "linear", **SMALL}
    for agent, name, left in (
        (tachy.SAC(Counter(), **options), "actor_adam", 1 - 120 / 200),
        (tachy.PPO(Counter(), n_steps=40, **options), "adam", 1 - 80 / 200),
    ):
        agent.learn(200, lambda each: each.steps < 120)
        assert state_of(agent)[f"{name}.learning_rate"] == pytest.approx(3e-4 * left)


def noise_of(**options):
    """Of one episode of 2,000 steps, in the units of the bounds -1 and 1."""
    env = Spaced(spaces.Box(-1e-9, 1e-9), spaces.Box(-50, 50))
    agent = tachy.TD3(env, learning_starts=0, train_freq=10**6, **SMALL | options).learn(2000)
    return state_of(agent)["buffer.rows"][:, 1] - agent.predict([0])[0] / 50


@row("action_noise=NormalActionNoise", "action_noise=OrnsteinUhlenbeckActionNoise", "action_noise=None")
def test_action_noise():
    # The deviation of 2,000 draws is good to 1.6%.
    assert noise_of(noise_std=0.2).std() == pytest.approx(0.2, rel=0.06)
    drifting = noise_of(noise_std=0.05, noise_type="ornstein-uhlenbeck")
    assert (drifting[1:] - (1 - 0.15 * 0.01) * drifting[:-1]).std() == pytest.approx(0.05 * 0.1, rel=0.06)
    assert abs(noise_of(noise_std=0)).max() < 1e-6


@row("make_vec_env(")
def test_several_environments_with_the_defaults():
    agent = tachy.PPO("CartPole-v1", n_envs=8, preset=False).learn(8)
    assert {key: agent.options[key] for key in DEFAULTS["PPO"]} == DEFAULTS["PPO"]
    assert len(state_of(agent)["rollout.rows"]) == 8


@row("SubprocVecEnv(")
def test_environments_in_processes():
    envs = gymnasium.vector.AsyncVectorEnv([Counter] * 2, autoreset_mode="SameStep")
    agent = tachy.SAC(envs, **SMALL).learn(12)
    assert state_of(agent)["buffer.rows"][:, 2].tolist() == [10, 10, 20, 20, 30, 30] * 2
    envs.close()


@row("VecNormalize(")
def test_normalisation():
    tachy.PPO(Counter(), normalize_obs=True, normalize_reward=True, gamma=0.5).learn(30).save("m.safetensors")
    model = tensors_in("m.safetensors")
    assert model["obs_normalizer.mean"] == pytest.approx(1, rel=1e-4)
    assert model["obs_normalizer.var"] == pytest.approx(np.var([0, 1, 2]), rel=1e-4)
    assert model["reward_normalizer.var"] == pytest.approx(np.var([10, 25, 42.5]), rel=1e-4)


@row("Monitor(", "logger.record_mean(")
def test_logs():
    agent = tachy.PPO(Counter(), out="run", metrics=["x"], log_every=6)
    agent.learn(12, lambda each: each.record("x", each.steps))
    assert (column("episode_return"), column("x")) == ({6: 60, 12: 60}, {6: 3.5, 12: 9.5})
    assert list(Path("run").glob("events.out.tfevents*"))


@row("model.ep_info_buffer")
def test_the_mean_of_the_last_100_episodes():
    env = Counter(length=2)
    agent = tachy.PPO(env, log_every=10).learn(100)
    env.length = 1
    metrics = agent.learn(75).metrics
    assert (metrics["ep_rew_mean"], metrics["ep_len_mean"]) == (0.25 * 30 + 0.75 * 10, 1.25)


@row("learn(n, progress_bar=True)", "learn(n, reset_num_timesteps=False)")
def test_learn(capsys):
    agent = tachy.PPO(Counter, n_steps=4, n_envs=2, n_epochs=1).learn(10, progress_bar=True)
    assert "10/10" in capsys.readouterr().err
    assert (agent.num_timesteps, agent.updates) == (10, 1)
    assert (agent.learn(6).num_timesteps, agent.updates) == (16, 2)


@row("a BaseCallback")
def test_a_callback_runs_once_for_each_step_of_the_batch():
    seen = []
    tachy.PPO(Counter, n_envs=4).learn(40, lambda agent: seen.append(agent.num_timesteps) or len(seen) < 3)
    assert seen == [4, 8, 12]


@row("EvalCallback(", "CheckpointCallback(")
def test_eval_freq_and_save_freq_count_steps_of_the_batch():
    frequency, n_envs, saved = 5, 4, set()
    every = {"eval_every": frequency * n_envs, "checkpoint_every": frequency * n_envs}
    agent = tachy.PPO(Counter, n_envs=n_envs, eval_env=Counter(), eval_episodes=5, out="run", **every)
    agent.learn(60, lambda _: saved.add(json.loads(Path("run/summary.json").read_text())["steps"]))
    # Its callbacks act in each call whose number is a multiple of the frequency.
    expected = [call * n_envs for call in range(1, 16) if call % frequency == 0]
    assert column("eval_episodes") == dict.fromkeys(expected, 5)
    assert sorted(saved) == [0, *expected[:-1]]
    for name in ("eval_freq", "save_freq"):
        with pytest.raises(tachy.InputError, match=rf"{name} \* n_envs"):
            tachy.PPO(Counter, **{name: frequency})


@row("predict(")
def test_predict_takes_what_evaluate_policy_gives_it():
    agent = tachy.PPO(Counter())
    actions, state = agent.predict(np.ones((2, 1)), state=None, episode_start=np.ones(2), deterministic=True)
    assert (actions.shape, state, actions[0]) == ((2, 1), None, actions[1])
    assert len(np.unique(agent.predict(np.ones((20, 1)))[0])) > 1


@row('save("a")', "save_replay_buffer", "torch.onnx.export")
def test_files():
    agent = tachy.SAC(Counter(), **SMALL).learn(105)
    agent.save("a.safetensors")
    agent.save_checkpoint("c.safetensors")
    agent.export_onnx("a.onnx")
    before = state_of(agent)
    loaded = state_of(tachy.SAC.load("a.safetensors", Counter()))
    learned = [name for name in before if name.startswith(("actor", "critic", "targets", "log_ent_coef"))]
    assert all(np.array_equal(loaded[name], before[name]) for name in learned)
    assert len(loaded["buffer.rows"]) == 0
    resumed = state_of(tachy.resume("c.safetensors", Counter()))
    np.testing.assert_array_equal(resumed["buffer.rows"], before["buffer.rows"])
    (action,) = onnxruntime.InferenceSession("a.onnx").run(None, {"observation": np.ones((1, 1), np.float32)})
    np.testing.assert_allclose(action[0], agent.predict([1], deterministic=True)[0], atol=1e-5)


@row("VecVideoRecorder", "the Zoo's")
def test_the_commands():
    assert (
        command("rl train --algo ppo --env CartPole-v1 --steps 8 --eval-episodes 1 --out run").returncode == 0
    )
    assert tachy.resume("run").options["n_envs"] == 8  # from the preset
    assert command("rl eval run --episodes 1 --video a.gif").returncode == 0
    assert Path("a.gif").read_bytes().startswith(b"GIF")
