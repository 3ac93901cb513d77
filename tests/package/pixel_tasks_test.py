"""Atari games and MiniGrid's tasks, by their ids."""

import sys
import warnings
from pathlib import Path

import gymnasium
import imageio.v2 as imageio
import numpy as np
import pytest
import tachy
from toys import assert_same, state_of, tensors_in

SMALL = {"features_dim": 4, "init": "pytorch", "batch_size": 2, "threads": 1, "eval_episodes": 0}
TINY_PPO = SMALL | {"n_envs": 1, "n_steps": 64, "batch_size": 64, "n_epochs": 1}
BREAKOUT, GRID = "ALE/Breakout-v5", "MiniGrid-Empty-8x8-v0"


@pytest.fixture
def ale_py():
    pytest.importorskip("cv2")
    return pytest.importorskip("ale_py")


def test_a_step_is_four_frames_pooled_shrunk_and_stacked(ale_py):
    import cv2

    env = tachy.make_env("ALE/MsPacman-v5", repeat_action_probability=0)
    stack, _ = env.reset(seed=0)
    assert stack.shape == (4, 84, 84) and stack.dtype == np.uint8
    plain = gymnasium.make("MsPacmanNoFrameskip-v4", obs_type="grayscale")
    plain.reset(seed=0)
    plain.unwrapped.restore_state(env.unwrapped.clone_state(include_rng=True))
    best = 0
    for _ in range(100):
        screens, rewards, *_ = zip(*(plain.step(3) for _ in range(4)), strict=True)
        newest = cv2.resize(np.maximum(*screens[2:]), (84, 84), interpolation=cv2.INTER_AREA)
        expected = [*stack[1:], newest]
        stack, reward, *_ = env.step(3)
        np.testing.assert_array_equal(stack, expected)
        assert reward == np.sign(sum(rewards))
        best = max(best, sum(rewards))
    assert best > 1


def test_each_life_is_an_episode_that_begins_with_fire(ale_py):
    env = tachy.make_env(BREAKOUT)
    _, info = env.reset(seed=0)
    lives = []
    # Without FIRE the ball would never come, and no life would be lost.
    for _ in range(1000):
        _, _, terminated, _, info = env.step(0)
        if terminated:
            lives.append(info["lives"])
            if "episode" in info:
                break
            env.reset()
    assert lives == [4, 3, 2, 1, 0]
    assert env.reset()[1]["lives"] == 5
    while not env.step(0)[2]:
        pass
    assert env.reset(seed=0)[1]["lives"] == 5


def test_the_log_and_an_evaluation_have_whole_games_unclipped_scores(ale_py):
    class Scorer(gymnasium.Wrapper):
        def step(self, action):
            outcome = super().step(action)
            totals[self] = totals.get(self, 0) + outcome[1]
            if outcome[2]:
                scores.append(totals.pop(self))
            return outcome

    def make():
        env = layer = tachy.make_env("SpaceInvadersNoFrameskip-v4")
        while layer.env is not env.unwrapped:
            layer = layer.env
        layer.env = Scorer(env.unwrapped)
        return env

    totals, scores = {}, []
    agent = tachy.DQN(make, **SMALL | {"learning_starts": 10_000, "buffer_size": 10})
    while not scores:
        agent.learn(100)
    assert agent.metrics["ep_rew_mean"] == scores[0] > 0


def assert_resumes(kind, name, first, more, **options):
    """Trains in two parts with a resume between them, and returns the agent."""
    whole = kind(name, steps=first + more, **options).learn(first)
    whole.save_checkpoint("break.safetensors")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        resumed = tachy.resume("break.safetensors").learn(more)
    assert_same(state_of(resumed), state_of(whole.learn(more)))
    assert whole.updates > 0
    return whole


@pytest.mark.parametrize(
    ("kind", "game", "steps"), [(tachy.PPO, BREAKOUT, 60), (tachy.DQN, "ALE/Qbert-v5", 450)]
)
def test_a_game_has_a_preset_and_resumes_to_the_bit_in_a_later_life(ale_py, kind, game, steps):
    options = TINY_PPO if kind is tachy.PPO else SMALL | {"learning_starts": steps + 60, "buffer_size": 50}
    agent = assert_resumes(kind, game, steps, 70, **options)
    assert tensors_in("break.safetensors")["envs.0.episode"] > 0
    assert agent.options["net_arch"] == []


def test_minigrid_is_an_image_by_its_id_and_its_mission_is_refused_with_the_remedy():
    pytest.importorskip("minigrid")
    assert tachy.make_env(GRID).reset(seed=0)[0].shape == (56, 56, 3)
    assert assert_resumes(tachy.PPO, GRID, 30, 40, **TINY_PPO).options["net_arch"] == []
    with pytest.raises(tachy.InputError, match="mission.*ImgObsWrapper"):
        tachy.PPO(gymnasium.make(GRID))


def test_text_in_a_dict_is_refused_with_the_remedy():
    env = gymnasium.Wrapper(gymnasium.make("CartPole-v1"))
    env.observation_space = gymnasium.spaces.Dict(
        pole=env.observation_space, mission=gymnasium.spaces.Text(9)
    )
    with pytest.raises(tachy.InputError, match="mission.*FilterObservation"):
        tachy.PPO(env)


def test_the_command_evaluates_a_whole_game_into_a_video(ale_py):
    tachy.PPO("BreakoutNoFrameskip-v4", out="run", **TINY_PPO).learn(1)
    assert tachy._core.command_line(b"tachy rl eval run --episodes 1 --video game.gif".split()) == 0
    assert imageio.mimread("game.gif", memtest=False)[0].shape[:2] == (210, 160)


def test_a_game_after_its_module_or_as_an_object_is_not_preprocessed(ale_py):
    name = f"ale_py:{BREAKOUT}"
    assert tachy.make_env(name).observation_space.shape == (210, 160, 3)
    for env in (name, gymnasium.make(BREAKOUT)):
        options = tachy.DQN(env, buffer_size=1, **SMALL).options
        assert options["env"] == name and options["net_arch"] == [64, 64]


def test_a_run_of_format_1_on_a_bare_id_keeps_its_unprocessed_game(ale_py):
    Path("old.toml").write_text(f"format_version = 1\nalgo = 'dqn'\nenv = '{BREAKOUT}'\nnet_arch = [1]")
    words = b"tachy rl train --config old.toml --steps 1 --buffer-size 1 --eval-episodes 0 --out run"
    assert tachy._core.command_line(words.split()) == 0
    assert tachy.resume("run").options["env"] == f"ale_py:{BREAKOUT}"


def test_a_misspelt_game_gets_a_suggestion(ale_py):
    with pytest.raises(tachy.InputError, match="did you mean 'ALE/Pong-v5'"):
        tachy.PPO("ALE/Ponk-v5")


@pytest.mark.parametrize(
    ("name", "module", "remedy"),
    [
        ("ALE/Pong-v5", "ale_py", "ale-py"),
        ("PongNoFrameskip-v4", "cv2", "ale-py opencv-python-headless"),
        ("MiniGrid-Empty-8x8-v0", "minigrid.wrappers", "minigrid"),
    ],
)
def test_a_missing_package_is_named(monkeypatch, name, module, remedy):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tachy.InputError, match=f"pip install {remedy}"):
        tachy.PPO(name)


class Flicker(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 255, (2, 4, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        image = self.np_random.integers(0, 256, (2, 4, 4), np.uint8)
        return image, float(action), image[0, 0, 0] < 40, image[0, 0, 1] < 40, {}


@pytest.mark.parametrize("memory", [{}, {"recurrent": "gru", "lstm_hidden_size": 4}])
@pytest.mark.parametrize("shares", [True, False])
def test_a_rollout_of_images_has_the_critics_values(shares, memory):
    def value_loss(**clipping):
        options = SMALL | {"n_envs": 2, "n_steps": 16, "batch_size": 32, "n_epochs": 1, "init": "he"}
        agent = tachy.PPO(Flicker, share_features_extractor=shares, **options | memory | clipping)
        return agent.learn(32).metrics["value_loss"]

    # The clipping replaces the critic's estimates with the rollout's values.
    assert value_loss(clip_range_vf=1e-9) == pytest.approx(value_loss(), rel=1e-5)


@pytest.mark.parametrize("channels", [3, 4])
def test_an_image_is_stored_alike_with_its_channels_first_and_last(channels):
    def weights(axes):
        class Noise(Flicker):
            observation_space = gymnasium.spaces.Box(0, 255, np.take([channels, 17, 19], axes), np.uint8)

            def step(self, action):
                image = self.np_random.integers(0, 256, (channels, 17, 19), np.uint8)
                return image.transpose(axes), float(action), False, False, {}

        tachy.DQN(Noise, learning_starts=4, **SMALL).learn(12).save("model")
        return {name: x for name, x in tensors_in("model").items() if name.startswith("actor.")}

    first = weights([0, 1, 2])
    assert first
    assert_same(first, weights([1, 2, 0]))
