"""Algorithms, policies and replay buffers that are written in Python."""

import copy
import gc
import json
import pickle
import runpy
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import tachy
from gymnasium import spaces
from tachy import nn, rl
from toys import Counter, Spaced, assert_same, c_function, command, state_of, tensors_in

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "python"
COPIES = runpy.run_path(str(EXAMPLES / "own_algorithms.py"))
ROLLOUT = {"net_arch": [8], "n_steps": 8, "n_envs": 1, "threads": 1, "preset": False}
PPO = ROLLOUT | {"batch_size": 4, "n_epochs": 2}
REPLAY = {"net_arch": [8], "batch_size": 8, "learning_starts": 8, "threads": 1, "preset": False}


@pytest.mark.parametrize(
    ("name", "env", "options"),
    [
        ("SAC", "Pendulum-v1", REPLAY),
        ("SAC", "Pendulum-v1", REPLAY | {"n_envs": 2, "replay": "prioritized", "normalize_obs": True}),
        ("PPO", "Pendulum-v1", PPO),
        ("PPO", "CartPole-v1", PPO | {"recurrent": "lstm", "lstm_hidden_size": 4, "ent_coef": 0.01}),
    ],
)
def test_a_copy_in_python_gives_the_built_in_weights(name, env, options):
    own, built_in = (kind(env, **options).learn(32) for kind in (COPIES[name], getattr(tachy, name)))
    assert own.updates > 0
    assert_same(state_of(own), state_of(built_in))


@pytest.mark.filterwarnings("error")
def test_an_update_that_reads_its_options_is_not_recorded_again_by_each_call_of_learn():
    agent = COPIES["SAC"]("Pendulum-v1", **REPLAY).learn(9)
    for _ in range(70):  # it would warn after 64 recordings
        agent.learn(1)
    assert agent.updates == 71


@pytest.mark.parametrize(
    "name", ["SAC", "TQC", "CrossQ", "TD3", "DDPG", "DQN", "PPO", "A2C", "TRPO", "VPG", "PQN"]
)
def test_a_built_in_calls_overrides_and_shows_its_parts(name):
    base = getattr(tachy, name)
    calls = set()

    class Mine(base):
        def update(self, batch):
            calls.add("update")
            return super().update(batch)

        def explore(self, obs):
            calls.add("explore")
            return super().explore(obs)

    env = "CartPole-v1" if name in ("DQN", "PQN") else "Pendulum-v1"
    options = REPLAY if issubclass(base, rl.OffPolicyAgent) else ROLLOUT
    with pytest.warns(RuntimeWarning, match="changed only while the function is recorded"):
        agent = Mine(env, **options).learn(16)
    assert calls == {"update", "explore"}
    assert_same(state_of(agent), state_of(base(env, **options).learn(16)))

    # Every network and optimiser in its file is an attribute.
    agent.save("agent.safetensors")
    stored = {name.split(".")[0] for name in tensors_in("agent.safetensors") if "." in name}
    assert {name.replace("ent_coef", "alpha") for name in stored} <= set(vars(agent))


class Scaled(tachy.SAC):
    class Options:
        reward_scale = rl.Option(1.0, "Multiplies the rewards", low=0)
        learning_starts = 8

    metric_names = ["reward"]

    def update(self, batch):
        batch.reward = batch.reward * self.options.reward_scale
        return [*super().update(batch), batch.reward.mean()]


def test_a_variant_has_options_metrics_and_the_base_preset():
    class Louder(Counter):
        def step(self, action):
            obs, reward, *rest = super().step(action)
            return obs, 4 * reward, *rest

    scaled = state_of(agent := Scaled(Counter(1), reward_scale=4, **REPLAY).learn(14))
    wanted = state_of(tachy.SAC(Louder(1), **REPLAY).learn(14))
    assert_same(*({name: x for name, x in state.items() if "critics" in name} for state in (scaled, wanted)))
    assert agent.metrics["reward"] == 40
    options, tuned = Scaled("Pendulum-v1").options, tachy.SAC("Pendulum-v1").options
    assert (options.learning_starts, options.learning_rate) == (8, tuned["learning_rate"])
    with pytest.raises(tachy.InputError, match="reward_scale"):
        Scaled("Pendulum-v1", reward_scale=-1)
    with pytest.raises(tachy.InputError, match="would change nothing"):
        agent.options.reward_scale = 2


def test_improve_and_combine_are_overridden():
    class Timid(tachy.PPO):
        def improve(self, batch):
            batch.advantage = 0 * batch.advantage
            return super().improve(batch)

    agent = Timid("Pendulum-v1", **PPO)
    before, after = state_of(agent), state_of(agent.learn(8))
    assert (before["actor.layers.0.weight"] == after["actor.layers.0.weight"]).all()
    assert (before["critic.layers.0.weight"] != after["critic.layers.0.weight"]).any()

    class Constant(tachy.SAC):
        def combine(self, values):
            return 0 * values[0] + 7

    assert Constant("Pendulum-v1", ent_coef=0, **REPLAY).learn(10).metrics["actor_loss"] == -7


def test_nothing_is_ignored_in_silence():
    for base, name in [
        (tachy.SAC, "improve"),
        (tachy.DQN, "combine"),
        (tachy.TRPO, "improve"),
        (tachy.TD3, "td_loss"),
    ]:
        with pytest.raises(tachy.InputError, match=f"would never call Mine.{name}"):
            type("Mine", (base,), {name: lambda self, x: x})(
                "CartPole-v1" if base is tachy.DQN else "Pendulum-v1"
            )
    agent = Scaled("Pendulum-v1", **REPLAY)
    for name, value in [("update", print), ("critics", agent.targets), ("policy", None)]:
        with pytest.raises(tachy.InputError, match="the training loop"):
            setattr(agent, name, value)
    with pytest.raises(tachy.InputError, match=r"call new_adam\(\) in setup"):
        agent.new_adam("late", agent.critics.parameters(), 1e-3)

    class Later(tachy.SAC):
        pass

    plain = Later("Pendulum-v1", **REPLAY)
    assert plain.options["algo"] == "sac"
    Later.update = Scaled.update
    with pytest.raises(tachy.InputError, match="was added after"):
        plain.learn(1)

    class Forgetful(COPIES["SAC"]):
        def setup(self):
            super().setup()
            self.policy = rl.SquashedGaussianPolicy(self.policy.body, self.action_space)

    with pytest.raises(tachy.InputError, match="must be given self.obs_normalizer"):
        Forgetful("Pendulum-v1", normalize_obs=True)
    with pytest.raises(tachy.InputError, match=r"must define explore\(\)"):
        type("Empty", (rl.OffPolicyAgent,), {})("Pendulum-v1")
    with pytest.raises(tachy.InputError, match="must assign"):
        type("Empty", (rl.Agent,), {"step": print})("Pendulum-v1")


def test_an_attribute_that_changes_is_seen_by_the_next_update():
    class Shifted(tachy.DDPG):
        metric_names, shift = ["shift"], 0.0

        def update(self, batch):
            return [*super().update(batch), tachy.full([], self.shift)]

        def after_step(self):
            self.shift = float(self.steps // 14)

    assert Shifted("Pendulum-v1", **REPLAY).learn(18).metrics["shift"] == 5 / 10


def test_an_own_algorithm_is_kept_like_a_built_in_and_collected():
    agent = Scaled("Pendulum-v1", reward_scale=3, steps=20, eval_episodes=1, out="run", **REPLAY)
    agent.learn(callback=lambda each: each.steps < 13)
    resumed = tachy.resume("run").learn()
    assert type(resumed) is Scaled and resumed.evaluation["episodes"] == 1
    whole = Scaled("Pendulum-v1", reward_scale=3, steps=20, **REPLAY).learn()
    whole.save("whole.safetensors")
    assert tensors_in("run/model.safetensors").items() and all(
        (x == tensors_in("whole.safetensors")[name]).all()
        for name, x in tensors_in("run/model.safetensors").items()
    )
    wanted = whole.predict([1, 0, 1], deterministic=True)[0]
    for other in (
        tachy.load("run"),
        Scaled.load("run", "Pendulum-v1"),
        pickle.loads(pickle.dumps(whole)),
        copy.deepcopy(whole),
    ):
        assert type(other) is Scaled and other.predict([1, 0, 1], deterministic=True)[0] == wanted

    critics, reference = agent.critics, weakref.ref(agent)
    del agent
    gc.collect()
    assert critics(tachy.zeros([2, 3]), tachy.zeros([2, 1]))[0].shape == (2,)
    del critics
    gc.collect()
    assert reference() is None


def bang_bang(outputs, mask, greedy, space, rng):
    scores = outputs if greedy else outputs + rng.normal(outputs.shape)
    return tachy.where(scores[:, :1] > scores[:, 1:], space.high, space.low)


class Reinforce(rl.RolloutAgent):
    """A policy of its own, a column from a function, and a Python count that checkpoints hold."""

    def setup(self):
        self.policy = self.new_policy(bang_bang, self.new_actor(None, self.spec_for(2)))
        self.sgd = self.add_optimizer("sgd", nn.Sgd(self.policy.parameters()))
        self.add_column("step", dtype="int64", source=lambda env: self.steps)
        self.rollouts = 0
        self.add_hooks("own.", "loop", lambda: {"count": np.int64(self.rollouts)}, self.restore)

    def restore(self, state):
        self.rollouts = int(state["count"])

    def explore(self, obs):
        choices = nn.Categorical(self.policy.body(obs))
        choice = choices.sample(self.rng)
        return 2 - 4.0 * choice[:, None], choices.log_prob(choice)

    def value(self, obs):
        return tachy.zeros(obs.shape[:1])

    def update(self, rollout):
        assert rollout.columns["step"].tolist() == list(range(8 * self.rollouts + 1, 8 * self.rollouts + 9))
        self.rollouts += 1
        log_prob = nn.Categorical(self.policy.body(rollout.obs)).log_prob(
            (rollout.action[:, 0] < 0).to("int64")
        )
        self.optimizer_step(self.sgd, -(log_prob * rollout.returns).mean(), 0.01)
        self.note_update([])


def test_an_own_policy_resumes_loads_and_exports():
    agent = Reinforce("Pendulum-v1", **ROLLOUT).learn(12)
    agent.save_checkpoint("half.safetensors")
    assert_same(state_of(tachy.resume("half.safetensors").learn(12)), state_of(agent.learn(12)))
    assert agent.updates == 3
    agent.save("model.safetensors")
    with pytest.raises(tachy.InputError, match="bang_bang; give that function as choose="):
        tachy.load("model.safetensors")
    obs = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
    scores = agent.policy.body(obs).numpy()
    wanted = np.where(scores[:, :1] > scores[:, 1:], 2, -2)
    np.testing.assert_array_equal(
        tachy.load("model.safetensors", choose=bang_bang).predict(obs, deterministic=True)[0], wanted
    )
    agent.export_c("policy.c")
    np.testing.assert_array_equal([*map(c_function("policy", "act", (1,)), obs)], wanted)


class Recent:
    """Samples the last four transitions, and notes their errors."""

    def __init__(self, spec):
        self.rows, self.errors = np.zeros((0, 2 * spec.obs_size + spec.action_size + 2), np.float32), []
        self.cuts = np.cumsum([spec.obs_size, spec.action_size, 1, spec.obs_size])

    def __len__(self):
        return len(self.rows)

    def add(self, step):
        row = np.hstack([step.obs, step.action, step.reward, step.next_obs, step.terminated])
        self.rows = np.vstack([self.rows, row], dtype=np.float32)[-4:]

    def sample(self, batch_size, rng):
        self.sampled = self.rows[rng.integers([batch_size], len(self)).numpy()]
        obs, action, reward, next_obs, terminated = np.split(self.sampled, self.cuts, axis=1)
        return rl.Transitions(obs, action, reward[:, 0], next_obs, terminated[:, 0])

    def set_priorities(self, errors):
        self.errors.append((self.sampled, errors))

    def state(self):
        return {"rows": self.rows}

    def load_state(self, state):
        self.rows = state["rows"]


def test_an_own_replay_buffer_gets_steps_and_errors_and_resumes():
    buffers = []

    class Frozen(tachy.DDPG):
        def update(self, batch):
            return [
                self.weighted_loss(batch, batch.reward, -batch.reward - batch.next_obs[:, 0]),
                tachy.zeros([]),
            ]

    Frozen(Counter(), replay=lambda spec: buffers.append(Recent(spec)) or buffers[-1], **REPLAY).learn(12)
    assert buffers[0].rows[:, [0, 2, 3, 4]].tolist() == [
        [2, 30, 3, 0],
        [0, 10, 1, 0],
        [1, 20, 2, 0],
        [2, 30, 3, 0],
    ]
    assert len(buffers[0].errors) >= 3
    for rows, errors in buffers[0].errors:
        np.testing.assert_array_equal(errors, 11 * rows[:, 3])

    agent = tachy.SAC("Pendulum-v1", replay=Recent, **REPLAY).learn(12)
    agent.save_checkpoint("half.safetensors")
    with pytest.raises(tachy.InputError, match="give that function as replay="):
        tachy.resume("half.safetensors")
    assert_same(state_of(tachy.resume("half.safetensors", replay=Recent).learn(6)), state_of(agent.learn(6)))

    class Short(Recent):
        def sample(self, batch_size, rng):
            return super().sample(3, rng)

    with pytest.raises(tachy.InputError, match=r"gave obs of shape \[3, 3\], and not \[8, 3\]"):
        tachy.SAC("Pendulum-v1", replay=Short, **REPLAY).learn(12)
    with pytest.raises(tachy.InputError, match=r"needs add\(\)"):
        tachy.SAC("Pendulum-v1", replay=lambda spec: [])


def test_the_command_runs_the_cross_entropy_method():
    shutil.copy(EXAMPLES / "cross_entropy_method.py", ".")

    def succeed(words):
        finished = command(words)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    train = "rl train --algo cross_entropy_method:CrossEntropy --env CartPole-v1 --steps 4000 "
    train += "--population 10 --elite 3 --eval-episodes 2 --threads 1 "
    succeed(train + "--seeds 0-1 --out both")
    succeed(train + "--seed 1 --stop-after 700 --out cut")
    succeed("resume cut")
    assert_same(tensors_in("both/seed-1/model.safetensors"), tensors_in("cut/model.safetensors"))
    # A random policy scores 22.
    assert all(
        json.loads(Path(f"both/seed-{n}/summary.json").read_text())["eval"]["return_mean"] > 2 * 22
        for n in (0, 1)
    )
    assert type(tachy.load("cut")) is tachy.Agent
    with pytest.raises(tachy.InputError, match="cross_entropy_method:CrossEntropy; import that first"):
        tachy.resume("cut")


def test_the_constrained_ppo_lowers_its_cost():
    example = runpy.run_path(str(EXAMPLES / "constrained_ppo.py"))

    def final_cost(limit):
        env = example["TorqueCost"](Counter())
        options = {"n_steps": 64, "batch_size": 64, "net_arch": [8], "learning_rate": 0.01, "threads": 1}
        agent = example["ConstrainedPPO"](env, cost_limit=limit, multiplier_rate=1, **options).learn(1280)
        return np.square(agent.predict(np.ones((500, 1)))[0]).mean()

    assert final_cost(0.1) < 0.2 < final_cost(10)


def test_the_nature_cnn_in_python_gives_the_built_in_weights():
    def trained(encoder):
        env = Spaced(spaces.Box(0, 255, (2, 36, 36), np.uint8), spaces.Discrete(3))
        state = state_of(tachy.PPO(env, encoder=encoder, **PPO).learn(8))
        return {name.replace("encoder.0.", "encoder."): x for name, x in state.items() if "actor." in name}

    assert_same(trained(COPIES["NatureCnn"]), trained("nature-cnn"))


@pytest.mark.parametrize("is_registered", [False, True])
def test_an_optimiser_that_no_checkpoint_would_hold_is_refused(is_registered):
    class Curious(tachy.SAC):
        def setup(self):
            self.model = self.add_module("model", "auxiliary", nn.Linear(1, 1, self.rng))
            self.model_adam, self.alias = nn.Adam(self.model.parameters()), self.actor_adam
            if is_registered:
                self.add_optimizer("model_adam", self.model_adam)

    if is_registered:
        assert any(name.startswith("model_adam.") for name in state_of(Curious(Counter(), **REPLAY)))
    else:
        with pytest.raises(tachy.InputError, match=r"no checkpoint would hold Curious\.model_adam"):
            Curious(Counter(), **REPLAY)


def test_a_resume_warns_that_it_skips_a_constructor():
    class Scaled(tachy.SAC):
        scale = 1.0

        def __init__(self, env, scale, **options):
            super().__init__(env, **options)
            self.scale = scale

        def update(self, batch):
            batch.reward = batch.reward * self.scale
            return super().update(batch)

    Scaled(Counter(), 5.0, **REPLAY).save_checkpoint("c.safetensors")
    with pytest.warns(UserWarning, match=r"Scaled.__init__\(\) is not called"):
        tachy.resume("c.safetensors", Counter(), algo=Scaled)


@pytest.mark.filterwarnings("error:learn.. does not call")
def test_an_override_of_stable_baselines3s_train_gets_a_warning():
    class Ported(tachy.SAC):
        def train(self, gradient_steps, batch_size):
            raise AssertionError

    class Convenient(tachy.SAC):
        def train(self):
            return self.learn(10)

    with pytest.warns(UserWarning, match=r"does not call Ported.train\(\).*override update"):
        Ported(Counter(), **REPLAY)
    assert Convenient(Counter(), **REPLAY).train().steps == 10
