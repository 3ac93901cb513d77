"""Action masks from every kind of environment and in every form, and predict() on nested spaces."""

import enum
import pickle

import gymnasium
import numpy as np
import pytest
import tachy
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate
from tachy._spaces import action_codec, codec_of_leaves
from toys import Spaced, assert_same, state_of

COMMON = {"net_arch": [4], "batch_size": 8, "threads": 1}
OPTIONS = {
    tachy.PPO: COMMON | {"n_steps": 8, "n_epochs": 1},
    tachy.DQN: COMMON | {"learning_starts": 12, "buffer_size": 99, "exploration_final_eps": 0.5},
}


class Hand(enum.Enum):
    LEFT = 1


SPACES = [
    Discrete(4, start=-1),
    MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]),
    MultiBinary([2, 2]),
    Dict([(Hand.LEFT, Discrete(3)), (7, Tuple([MultiBinary(2), Box(-1, 1, (2,)), MultiDiscrete([2, 3])]))]),
    Tuple([Discrete(3), Discrete(3, start=2)]),
]


def draw_mask(space, random):
    """A mask as Space.sample() takes it, which forbids at least one choice of each element."""
    if isinstance(space, Dict):
        return {key: draw_mask(inner, random) for key, inner in space.items()}
    if isinstance(space, Tuple):
        return tuple(draw_mask(inner, random) for inner in space)
    if isinstance(space, MultiBinary):
        return random.integers(3, size=space.shape, dtype=np.int8)

    def for_counts(n):
        if np.ndim(n):
            return tuple(map(for_counts, n))
        return (random.permutation(n) < random.integers(1, n)).astype(np.int8)

    return (
        None
        if isinstance(space, Box)
        else for_counts(getattr(space, "nvec", None) if space.shape else space.n)
    )


def elements(space, mask, action=None):
    """The allowed choices of each discrete element, and the action's choice, counted from 0."""
    if isinstance(space, Dict | Tuple):
        for key in space.keys() if isinstance(space, Dict) else range(len(space)):
            yield from elements(space[key], mask[key], None if action is None else action[key])
    elif not isinstance(space, Box):
        for index in np.ndindex(space.shape):
            own = mask
            for i in index:
                own = own[i]
            choice = None if action is None else np.asarray(action - getattr(space, "start", 0))[index]
            yield ([own != 1, own != 0] if isinstance(space, MultiBinary) else own), choice


def flat(space, mask):
    return np.concatenate([allowed for allowed, _ in elements(space, mask)]).astype(bool)


def allows(space, mask, action):
    return all(choice >= 0 and allowed[choice] for allowed, choice in elements(space, mask, action))


class Masked(gymnasium.Env):
    """It shows a new mask at each step, and asserts that actions keep to it. `info` has it unless `hides`."""

    def __init__(self, space=SPACES[0], nested=False, hides=False):
        self.action_space, self.nested, self.hides = space, nested, hides
        self.observation_space = Box(0, 1, flat(space, draw_mask(space, np.random.default_rng(0))).shape)

    def given(self):
        mask = draw_mask(self.action_space, np.random.default_rng(self.key))
        return mask if self.nested else flat(self.action_space, mask)

    def show(self):
        self.key = int(self.np_random.integers(1000))
        shown = flat(self.action_space, draw_mask(self.action_space, np.random.default_rng(self.key)))
        return shown.astype(np.float32), {} if self.hides else {"action_mask": self.given()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action)
        assert allows(
            self.action_space, draw_mask(self.action_space, np.random.default_rng(self.key)), action
        )
        shown, info = self.show()
        return shown, 1.0, self.key % 7 == 0, self.key % 7 == 1, info

    def state_dict(self):
        return self.key

    def load_state_dict(self, key):
        self.key = key


class Masker(gymnasium.Wrapper):
    """Like sb3-contrib's ActionMasker."""

    def action_masks(self):
        return self.unwrapped.given()


class VectorMasker(VectorWrapper):
    def action_masks(self):
        return self.unwrapped.call("given")


def with_method(**keywords):
    return gymnasium.wrappers.TimeLimit(Masker(Masked(hides=True, **keywords)), 50)


def masked(kind, env, **options):
    return kind(env, action_masks=True, **OPTIONS[kind], **options)


def weights_of(agent):
    return {name: x for name, x in state_of(agent).items() if name.startswith(("actor.", "buffer.rows"))}


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
def test_no_masked_action_is_taken_in_any_space_and_all_forms_of_a_mask_agree(space):
    makers = [
        lambda: Masked(space),
        lambda: Masked(space, nested=True),
        lambda: with_method(space=space, nested=True),
    ]
    for kind in (tachy.PPO,) if isinstance(space, Dict) else OPTIONS:  # DQN takes no Box
        masked(kind, makers[0], n_envs=2, eval_episodes=2).learn(32)
    first, *others = (state_of(masked(tachy.PPO, make).learn(7)) for make in makers)
    for other in others:
        np.testing.assert_array_equal(first["rollout.rows"], other["rollout.rows"])
    for make in makers:
        masked(tachy.PPO, VectorWrapper(SyncVectorEnv([make] * 2))).learn(14)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("source", ["info", "method"])
@pytest.mark.parametrize("batch", ["sync", "wrapped", "listed", "async", "own method"])
def test_a_vector_envs_mask_belongs_to_its_observation(batch, source, mode):
    def make():
        makers = [Masked if source == "info" else with_method] * 2
        env = (AsyncVectorEnv if batch == "async" else SyncVectorEnv)(makers, autoreset_mode=mode)
        wrappers = {
            "wrapped": VectorWrapper,
            "listed": gymnasium.wrappers.vector.DictInfoToList,
            "own method": VectorMasker,
        }
        return wrappers[batch](env) if batch in wrappers else env

    env, evaluated = make(), make()
    agent = masked(tachy.DQN, env, eval_env=evaluated, eval_episodes=3).learn(60)
    env.close()
    evaluated.close()
    assert agent.evaluation["episodes"] == 3
    shown, mask, _, _, after, mask_after, terminated = np.split(
        state_of(agent)["buffer.rows"], [4, 8, 9, 10, 14, 18], axis=1
    )
    np.testing.assert_array_equal(mask, shown)
    # Once the vector has reset an environment, action_masks() cannot give the mask of a truncated episode.
    is_lost = (
        mode == AutoresetMode.SAME_STEP and batch != "sync" and (source == "method" or batch == "own method")
    )
    allows_all = mask_after.all(axis=1)
    assert (mask_after == after)[~allows_all].all()
    assert (allows_all != terminated[:, 0]).any() == is_lost


@pytest.mark.parametrize(
    ("kind", "mode"),
    [(tachy.PPO, AutoresetMode.SAME_STEP), *((tachy.DQN, mode) for mode in [None, *AutoresetMode])],
)
def test_masks_hold_after_a_resume(kind, mode):
    def make():
        return Masked() if mode is None else VectorWrapper(SyncVectorEnv([Masked] * 2, autoreset_mode=mode))

    whole = masked(kind, make(), steps=24)
    stops = {}

    def save(agent):
        """Keeps a checkpoint at an episode's end, and one a step later."""
        if len(stops) == 1 or (not stops and "ep_len_mean" in agent.metrics):
            stops[agent.steps] = f"{agent.steps}.safetensors"
            agent.save_checkpoint(stops[agent.steps])

    expected = weights_of(whole.learn(callback=save))
    assert len(stops) == 2
    for stop in stops.values():
        assert_same(weights_of(tachy.resume(stop, make()).learn()), expected)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: type(space).__name__)
@pytest.mark.parametrize("trained_with_masks", [True, False])
@pytest.mark.parametrize("kind", OPTIONS)
def test_predict_takes_no_masked_action(kind, trained_with_masks, space):
    if kind is tachy.DQN and isinstance(space, Dict):
        space = Dict([(Hand.LEFT, Discrete(3)), (7, MultiBinary(2))])
    env = Masked(space)
    live = kind(env, action_masks=trained_with_masks, **OPTIONS[kind])
    live.save("m.safetensors")
    random = np.random.default_rng(0)
    masks = [draw_mask(space, random) for _ in range(12)]
    rows = np.array([flat(space, mask) for mask in masks])
    shown = random.random(rows.shape)

    def stacked(values):
        if isinstance(values[0], dict):
            return {key: stacked([each[key] for each in values]) for key in values[0]}
        if isinstance(values[0], tuple):
            return tuple(stacked(parts) for parts in zip(*values, strict=True))
        return None if values[0] is None else np.stack(values)

    for agent in (live, tachy.load("m.safetensors")):
        for greedy in (True, False):
            for one, mask, row in zip(shown[:4], masks, rows, strict=False):
                for form in (mask, row, row.tolist()):
                    assert allows(space, mask, agent.predict(one, deterministic=greedy, action_masks=form)[0])
            for form in (rows, masks, tuple(rows), stacked(masks)):
                actions, _ = agent.predict(shown, deterministic=greedy, action_masks=form)
                each = iterate(batch_space(space, len(masks)), actions)
                assert all(allows(space, *pair) for pair in zip(masks, each, strict=True))
    for agent in (live, pickle.loads(pickle.dumps(live))):
        assert space.contains(agent.predict(shown[0])[0])


def test_none_in_a_nested_mask_allows_every_choice():
    agent = tachy.PPO(Masked(SPACES[4]), **OPTIONS[tachy.PPO])
    first, second = agent.predict(np.zeros((99, 6)), action_masks=(None, np.tile([0, 1, 0], (99, 1))))[0]
    assert (set(first), set(second)) == ({0, 1, 2}, {3})


@pytest.mark.parametrize(
    ("space", "count", "mask", "cause"),
    [
        (SPACES[0], None, [1, 0, 1], "not 4 bools"),
        (SPACES[0], None, [1, 0, 2, 1], "not 4 bools"),
        (SPACES[0], None, [0, 0, 0, 0], "allows no choice"),
        (SPACES[0], 2, [[1, 0, 0, 0], [0, 0, 0, 0]], "observation 1 allows no choice"),
        (SPACES[0], 2, np.ones((4, 2)), "for each of 2 observations"),
        (SPACES[0], 4, [1, 1, 1, 1], "for each of 4 observations"),
        (SPACES[2], None, np.ones((2, 2), bool), "not 8 bools"),
        (SPACES[3], None, {7: None}, "not 12 bools"),
        (SPACES[4], None, ([1, 1], [1, 1, 1, 1]), "not 6 bools"),
        (SPACES[4], 2, (np.eye(3)[:2], np.eye(3)[[2, 0]]), "could be one for each observation"),
    ],
)
def test_predict_refuses_a_mask_that_does_not_fit(space, count, mask, cause):
    agent = tachy.PPO(Spaced(Box(0, 1, (3,)), space), **OPTIONS[tachy.PPO])
    with pytest.raises(tachy.InputError, match=cause):
        agent.predict(np.zeros(3 if count is None else (count, 3)), action_masks=mask)


def test_an_environment_without_masks_is_refused_as_soon_as_that_is_known():
    for env in ("CartPole-v1", "gymnasium:CartPole-v1", gymnasium.make_vec("CartPole-v1", 2)):
        with pytest.raises(tachy.InputError, match="no action_masks"):
            tachy.PPO(env, action_masks=True)
    with pytest.raises(tachy.InputError, match="no action_masks"):
        tachy.PPO(
            Masker(gymnasium.make("CartPole-v1")), action_masks=True, eval_env=gymnasium.make("CartPole-v1")
        )
    for env in (Masked(hides=True), VectorWrapper(SyncVectorEnv([lambda: Masked(hides=True)] * 2))):
        agent = masked(tachy.PPO, env)
        with pytest.raises(tachy.InputError, match="no action_masks"):
            agent.learn(8)
        assert agent.steps == 0
    assert masked(tachy.DQN, "Taxi-v3").learn(16).steps == 16


def test_an_empty_part_of_an_action_is_refused():
    with pytest.raises(tachy.InputError, match=r"action_space\[0\], which is empty"):
        action_codec(Tuple([Dict(), Discrete(2)]))


def test_the_spaces_of_an_environment_in_cpp_take_and_give_pythons_values():
    assert codec_of_leaves([("", "discrete", [5])]).encode([4, 0], 2).tolist() == [[4], [0]]
    codec = codec_of_leaves([("a.0", "discrete", [3]), ("b", "box", [2]), ("a.1", "multi_discrete", [2, 2])])
    row = codec.encode({"a": (2, [1, 0]), "b": [0.5, 1]}, None)[0]
    assert row.tolist() == [2, 0.5, 1, 1, 0]
    np.testing.assert_equal(codec.decode(row), {"a": {"0": 2, "1": [1, 0]}, "b": [0.5, 1]})
    clashing = codec_of_leaves([("a", "discrete", [3]), ("a.b", "discrete", [3])])
    assert clashing.decode(np.array([1, 2], np.float32)) == {"a": 1, "a.b": 2}


def test_a_model_from_cpp_with_a_discrete_observation_predicts():
    agent = tachy.PPO(Spaced(Discrete(5), Box(-1, 1, (2,))), **OPTIONS[tachy.PPO])
    agent.save("m.safetensors")
    file = tachy.load_safetensors("m.safetensors")
    metadata = {
        name: text for name, text in file.metadata.items() if not name.endswith(("_parts", "checksum"))
    }
    tachy.save_safetensors("cpp.safetensors", file.tensors, metadata)
    loaded = tachy.load("cpp.safetensors")
    for shown in (3, np.arange(5)):
        found, expected = (each.predict(shown, deterministic=True)[0] for each in (loaded, agent))
        np.testing.assert_array_equal(found, expected)
    with pytest.raises(tachy.InputError, match="outside its space"):
        loaded.predict(5)
