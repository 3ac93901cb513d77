"""Spaces, vector environments, and environments that bend or break Gymnasium's API."""

import traceback

import gymnasium
import numpy as np
import pytest
import tachy
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from toys import SMALL, Counter, Spaced, state_of

NESTED = spaces.Dict(
    goal=spaces.Box(-1, 1, (2, 2), np.float64),
    rest=spaces.Tuple((spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 4]))),
)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (3, 2, 2), np.int32),
        spaces.Box(-9, 9, (), np.int16),
        spaces.Box(-np.inf, np.inf, (2,), np.float64),
        spaces.Box(0, 1, (2,), np.float16),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        NESTED,
    ],
    ids=str,
)
def test_observations_are_flattened_as_gymnasium_does(space):
    env = Spaced(space, spaces.Box(-1, 1, (1,)))
    agent = tachy.SAC(env, learning_starts=5, **SMALL).learn(10)
    flat = np.array([spaces.flatten(space, each) for each in env.shown[-11:-1]], np.float32)
    np.testing.assert_array_equal(state_of(agent)["buffer.rows"][:, : flat.shape[1]], flat)

    agent.save("m.safetensors")
    batched = gymnasium.vector.utils.batch_space(space, 3)
    batch = batched.sample()
    actions, _ = tachy.load("m.safetensors").predict(batch, deterministic=True)
    each = [
        agent.predict(one, deterministic=True)[0] for one in gymnasium.vector.utils.iterate(batched, batch)
    ]
    np.testing.assert_allclose(actions, each, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "space"),
    [
        (tachy.SAC, spaces.Box(-0.1, 0.3, (2, 3), np.float64)),
        (tachy.TD3, spaces.Box(-3, 7, (2,), np.int32)),
        (tachy.PPO, spaces.Box(0.1, 0.2, (2,), np.float64)),
        (tachy.PPO, spaces.Discrete(3, start=5)),
        (tachy.DQN, spaces.Discrete(4, start=-2)),
    ],
    ids=str,
)
def test_actions_lie_in_their_space(kind, space):
    agent = kind(Spaced(spaces.Discrete(5, start=2), space), **SMALL).learn(150)
    assert all(space.contains(agent.predict(shown)[0]) for shown in range(2, 7))


@pytest.mark.parametrize(
    ("observations", "actions", "name"),
    [
        (spaces.Dict(words=spaces.Text(4)), spaces.Discrete(2), r"\['words'\], which is a Text"),
        (spaces.Sequence(spaces.Discrete(2)), spaces.Discrete(2), "Sequence"),
        (spaces.Discrete(2), spaces.Text(2), "action_space, which is a Text"),
        (spaces.Discrete(2), spaces.Box(-1, 1), "DQN needs discrete actions"),
    ],
)
def test_other_spaces_are_refused_by_name(observations, actions, name):
    with pytest.raises(tachy.InputError, match=name):
        tachy.DQN(Spaced(observations, actions))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["sync", "wrapped", "async"])
def test_no_transition_joins_two_episodes(kind, mode):
    makers = [lambda: Counter(3), lambda: Counter(4, terminates=True)]
    env = (AsyncVectorEnv if kind == "async" else SyncVectorEnv)(makers, autoreset_mode=mode)
    agent = tachy.SAC(VectorWrapper(env) if kind == "wrapped" else env, **SMALL).learn(60)
    rows = state_of(agent)["buffer.rows"]
    env.close()
    seen = {(before, reward, after, ended) for before, _, reward, after, ended in rows.tolist()}
    assert seen == {(0, 10, 1, 0), (1, 20, 2, 0), (2, 30, 3, 0), (3, 40, 4, 1)}
    assert 60 < agent.metrics["episode_return"] < 100


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_vector_envs_info_is_that_of_the_step_and_not_of_the_reset(kind, mode):
    class Reporting(Counter):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"is_success": not self.terminates}

        def step(self, action):
            return *super().step(action)[:4], {"is_success": self.terminates and self.now == self.length}

    makers = [lambda: Reporting(3, terminates=True)] * 3 + [Reporting]
    env, evaluated = (VectorWrapper(kind(makers, autoreset_mode=mode)) for _ in range(2))
    agent = tachy.SAC(env, eval_env=evaluated, eval_episodes=8, **SMALL).learn(32)
    env.close()
    evaluated.close()
    assert agent.metrics["success_rate"] == agent.evaluation["success_rate"] == 0.75


def test_ppo_learns_on_a_vector_env_that_resets_in_the_next_step():
    env = gymnasium.make_vec("CartPole-v1", 8, vectorization_mode="vector_entry_point")
    agent = tachy.PPO(env, n_steps=64, batch_size=128, learning_rate=2e-3, log_every=5000).learn(20_000)
    assert agent.metrics["episode_return"] > 100


class Changed(Counter):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def step(self, action):
        return self.change(*super().step(action))


@pytest.mark.parametrize(
    "change",
    [
        lambda o, r, a, b, i: (o.tolist(), int(r), a, b, i),
        lambda o, r, a, b, i: (float(o[0]), np.array([r]), np.array([a]), int(b), None),
        lambda o, r, a, b, i: [o.astype(np.int64)[None], np.float32(r), np.bool_(a), np.bool_(b), i],
    ],
)
def test_loose_types_are_accepted(change):
    rows = [state_of(tachy.SAC(env, **SMALL).learn(9))["buffer.rows"] for env in (Changed(change), Counter())]
    np.testing.assert_array_equal(*rows)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda o, r, a, b, i: (o, r, a or b, i), r"env.step\(\) returned 4 values, as the old Gym did"),
        (lambda o, r, a, b, i: None, r"env.step\(\) returned one NoneType"),
        (lambda o, *rest: (np.zeros(2), *rest), r"env.step\(\) returned an observation of shape \(2,\)"),
        (lambda o, *rest: (o * np.nan, *rest), r"step\(\).*NaN"),
        (lambda o, r, *rest: (o, np.nan, *rest), r"env.step\(\) returned NaN as the reward"),
        (lambda o, r, *rest: (o, None, *rest), r"None as the reward"),
    ],
)
def test_an_invalid_step_result_gets_a_clear_error(change, cause):
    with pytest.raises(tachy.InputError, match=cause):
        tachy.SAC(Changed(change), **SMALL).learn(5)


def test_an_old_style_reset_gets_a_clear_error():
    class Bare(Counter):
        def reset(self, *, seed=None, options=None):
            return super().reset()[0]

    class Seedless(Counter):
        def reset(self):
            return super().reset()

    for env, cause in (
        (Bare(), r"must return \(observation, info\)"),
        (Seedless(), r"Seedless.reset\(\) must be declared as"),
        (gymnasium.wrappers.TimeLimit(Seedless(), 5), r"Seedless.reset\(\) must be declared as"),
        (VectorWrapper(SyncVectorEnv([Seedless])), r"Seedless.reset\(\) must be declared as"),
    ):
        with pytest.raises(tachy.InputError, match=cause):
            tachy.SAC(env, **SMALL).learn(5)


def test_a_type_error_inside_reset_reaches_the_caller_unchanged():
    class Faulty(Counter):
        def reset(self, *, seed=None, options=None):
            return self.close(seed=seed)

    with pytest.raises(TypeError, match=r"close\(\) got an unexpected keyword argument 'seed'"):
        tachy.SAC(Faulty(), **SMALL).learn(5)


@pytest.mark.parametrize("out", [None, "run"])
@pytest.mark.parametrize("kind", [tachy.SAC, tachy.PPO])
def test_an_exception_reaches_the_caller_and_leaves_the_agent_usable(kind, out):
    countdown = iter(range(130, -999, -1))

    def simulator(*result):
        if next(countdown) == 0:
            raise KeyError("lost")
        return result

    agent = kind(Changed(simulator), out=out, **SMALL, **({"n_steps": 32} if kind is tachy.PPO else {}))
    with pytest.raises(KeyError, match="lost") as caught:
        agent.learn(200)
    assert traceback.extract_tb(caught.tb)[-1].name == "simulator"
    assert agent.steps == 130
    updates = agent.updates
    assert agent.learn(70).steps == 200
    assert agent.updates > updates
