"""Hindsight replay on Gymnasium environments with goals."""

import gymnasium
import numpy as np
import pytest
import tachy
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate
from toys import SMALL, assert_same, state_of

HER = {"replay": "her", "learning_starts": 2, "train_freq": 1, "buffer_size": 50, **SMALL}
GOALS = {
    "box": spaces.Box(-1, 1, (2, 3), np.float64),
    "bits": spaces.MultiBinary(5),
    "choice": spaces.Discrete(4, start=-2),
    "choices": spaces.MultiDiscrete([[2, 3], [4, 5]], np.int32),
    "image": spaces.Box(0, 255, (16, 16, 2), np.uint8),
    "nested": spaces.Dict(
        a=spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, ())]), b=spaces.MultiBinary(2)
    ),
}


class Wander(gymnasium.Env):
    """Achieves random goals, for four steps. Subclasses add the goal functions."""

    action_space = spaces.Discrete(3)

    def __init__(self, goal=GOALS["box"]):
        self.goal = goal
        self.observation_space = spaces.Dict(
            achieved_goal=goal, between=spaces.Discrete(3), desired_goal=goal
        )

    def draw(self):
        self.goal.seed(int(self.np_random.integers(2**31)))
        return self.goal.sample()

    def observe(self):
        return {"achieved_goal": self.draw(), "between": self.now % 3, "desired_goal": self.desired}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now, self.desired = 0, self.draw()
        return self.observe(), {}

    def step(self, action):
        self.now += 1
        shown = self.observe()
        return shown, self.reward_of(shown["achieved_goal"], self.desired), False, self.now == 4, {}

    def reward_of(self, achieved, desired):
        return float(np.sum(spaces.flatten(self.goal, achieved) > spaces.flatten(self.goal, desired)))

    def action_masks(self):
        return np.arange(3) != self.now % 3


class Batched(Wander):
    def compute_reward(self, achieved, desired, info):
        return (achieved > desired).sum(axis=(1, 2))

    def compute_terminated(self, achieved, desired, info):
        return (achieved == desired).all(axis=(1, 2))


class Single(Wander):
    """On a batch, its reward raises and its other function gives one answer for all."""

    def compute_reward(self, achieved, desired, info):
        return self.reward_of(achieved.reshape(2, 3), desired.reshape(2, 3))

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())


def weights_after(env, steps=16, **options):
    state = state_of(tachy.DQN(env, **HER | options).learn(steps))
    return {name: values for name, values in state.items() if name.startswith(("actor.", "adam."))}


@pytest.mark.parametrize("goal", GOALS.values(), ids=GOALS)
def test_compute_reward_gets_goals_that_were_shown_in_the_form_of_their_space(goal, capfd):
    def key(value):
        return spaces.flatten(goal, value).astype(np.float32).tobytes()

    shown, sizes = set(), []

    class Watched(Wander):
        def draw(self):
            shown.add(key(value := super().draw()))
            return value

        def compute_reward(self, achieved, desired, info):
            batch = batch_space(goal, len(info))
            for values in (achieved, desired):
                assert batch.contains(values) and getattr(values, "dtype", None) == batch.dtype
                assert {key(value) for value in iterate(batch, values)} <= shown
            sizes.append(len(info))
            return list(map(self.reward_of, iterate(batch, achieved), iterate(batch, desired)))

    weights_after(Watched(goal), 6, encoder="mlp", action_masks=True, normalize_obs=True)
    assert max(sizes) > 8
    assert "compute_reward" not in capfd.readouterr().err


def test_functions_of_one_goal_give_what_those_of_a_batch_give():
    class Undeclared(Batched):
        def compute_terminated(self, achieved, desired, info):
            raise NotImplementedError

    class Endless(Wander):
        compute_reward = Batched.compute_reward

    batched, endless = weights_after(Batched()), weights_after(Endless())
    assert_same(weights_after(Single()), batched)
    assert_same(weights_after(Undeclared()), endless)
    assert any((batched[name] != endless[name]).any() for name in batched)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_functions_are_reached_through_wrappers_and_vector_environments(mode):
    expected = weights_after(VectorWrapper(SyncVectorEnv([Batched] * 2, autoreset_mode=mode)), 24)
    vector = AsyncVectorEnv([lambda: gymnasium.Wrapper(Single())] * 2, autoreset_mode=mode)
    try:
        assert_same(weights_after(VectorWrapper(vector), 24), expected)
    finally:
        vector.close()


def test_a_wrapper_that_changes_rewards_is_warned_of_unless_it_has_compute_reward(capfd):
    class Raised(gymnasium.RewardWrapper):
        def reward(self, reward):
            return reward + 1

    class Consistent(Raised):
        def compute_reward(self, achieved, desired, info):
            return self.env.compute_reward(achieved, desired, info) + 1

    weights_after(Consistent(Batched()), 4)
    assert "compute_reward" not in capfd.readouterr().err
    weights_after(Raised(Batched()), 4)
    assert "does a wrapper change the rewards" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda achieved, desired, info: [each.get("bonus", 0) for each in info], "reads info"),
        (lambda achieved, desired, info: info["bonus"], "reads info"),
        (lambda achieved, desired, info: None, "one number for each goal, and for 1 gave .None"),
        (lambda achieved, desired, info: achieved - desired, "one number for each goal"),
        (lambda achieved, desired, info: np.full(len(achieved), np.nan), "gave NaN"),
    ],
)
def test_a_compute_reward_that_cannot_serve_is_named(function, message):
    env = Wander()
    with pytest.raises(tachy.InputError, match=r"needs the environment's compute_reward\(\)"):
        tachy.DQN(env, **HER)
    env.compute_reward = function
    with pytest.raises(tachy.InputError, match=message):
        weights_after(env)


def test_an_exception_in_compute_reward_reaches_the_caller_and_training_can_go_on():
    class Failing(Batched):
        fails = False

        def compute_reward(self, achieved, desired, info):
            if self.fails and len(info) > 1:
                raise ZeroDivisionError
            return super().compute_reward(achieved, desired, info)

    agent = tachy.DQN(env := Failing(), **HER).learn(4)
    env.fails = True
    with pytest.raises(ZeroDivisionError):
        agent.learn(1)
    env.fails = False
    assert agent.learn(3).updates == 5


@pytest.mark.parametrize("replay", ["her", "prioritized"])
def test_a_run_on_images_with_masks_resumes_to_the_bit(replay):
    class Pictures(Wander):
        def __init__(self):
            super().__init__(spaces.Box(0, 255, (16, 16, 2), np.uint8))

        def compute_reward(self, achieved, desired, info):
            return (achieved > desired).sum(axis=(1, 2, 3))

        def state_dict(self):
            return {"now": self.now, "desired": self.desired, "random": self.np_random.bit_generator.state}

        def load_state_dict(self, state):
            self.now, self.desired = state["now"], state["desired"]
            self.np_random.bit_generator.state = state["random"]

    options = HER | {"replay": replay, "buffer_size": 7, "encoder": "mlp", "action_masks": True, "steps": 20}
    whole = tachy.DQN(Pictures(), **options).learn()
    tachy.DQN(Pictures(), **options).learn(10).save_checkpoint("half.safetensors")
    assert_same(state_of(tachy.resume("half.safetensors", Pictures()).learn()), state_of(whole))
