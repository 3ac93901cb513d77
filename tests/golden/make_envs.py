"""Records what Gymnasium's environments do, for the tests in tests/envs."""

import itertools
import math
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from philox import philox

LANDERS = ("LunarLander-v3", "LunarLanderContinuous-v3")
EPISODES = 1000


class RandomStream:
    """tachy's RandomStream, to stand in for an environment's generator so that both see the same noise."""

    def __init__(self, seed: int) -> None:
        self.words = self.stream(seed)

    @staticmethod
    def stream(key: int) -> Iterator[int]:
        for block in itertools.count():
            a, b, c, d = philox(key, 2**64 - 1, block)
            yield a | b << 32
            yield c | d << 32

    def uniform(self, low: float, high: float, size: tuple[int] | None = None) -> float | list[float]:
        draws = [low + (high - low) * (next(self.words) >> 11) / 2**53 for _ in range(size[0] if size else 1)]
        return draws if size else draws[0]


def pilot(observation: Iterable[float], discrete: bool) -> int | list[float]:
    """A controller that lands most of the time. tests/envs/lunar_lander_test.cpp has its twin."""
    x, y, speed_x, speed_y, angle, spin, first_leg, second_leg = map(float, observation)
    lean = min(max(0.6 * x + 1.2 * speed_x, -0.35), 0.35)
    side = 10 * (angle - lean) + 8 * spin
    main = 12 * (0.4 * abs(x) - 0.15 - 0.6 * y - speed_y)
    if first_leg or second_leg:
        main, side = -1, 0
    if not discrete:
        return [main, side]
    if main > 0 and main > abs(side):
        return 2
    return 0 if abs(side) < 0.5 else 3 if side > 0 else 1


def row(*values: float) -> str:
    return " ".join(f"{float(value):.9g}" for value in values)


def as_action(action: int | list[float]) -> Any:  # noqa: ANN401
    return action if isinstance(action, int) else np.array(action, dtype=np.float32)


def start_with_shared_noise(name: str, seed: int) -> tuple[Any, Any]:
    env: Any = gym.make(name)
    env.unwrapped.np_random = RandomStream(seed)
    return env, env.reset()[0]


def pendulum() -> Iterator[str]:
    yield "# start angle, start speed, step, reward, observation; the torque is (7 * step % 23 - 11) * 0.23"
    env: Any = gym.make("Pendulum-v1")
    for start in [(-4, 0), (0.1, -1), (3, 7.5), (-20, -8)]:
        env.reset(seed=0)
        env.unwrapped.state = np.array(start, dtype=np.float64)
        for step in range(1, 201):
            observation, reward, *_ = env.step(as_action([(7 * step % 23 - 11) * 0.23]))
            if step == 1 or step % 20 == 0:
                yield row(*start, step, reward, *observation)


def lander_flights(name: str) -> Iterator[str]:
    yield "# seed, step, sum of rewards, observation; the actions are scripted and the noise is tachy's"
    for seed in range(8):
        env, observation = start_with_shared_noise(name, seed)
        yield row(seed, 0, 0, *observation)
        total = 0.0
        for step in range(1, 51):
            throttles = [(step * (seed + 1) % 7 - 3) * 0.4, ((step // 3 + seed) % 9 - 4) * 0.3]
            choice = seed and (step // seed) % 4
            observation, reward, *_ = env.step(as_action(choice if name == LANDERS[0] else throttles))
            total += reward
            assert not any(observation[6:]) and reward != -100, "the flight must stay clear of the ground"
            if step % 10 == 0:
                yield row(seed, step, total, *observation)


def fly(env: Any, observation: Any, discrete: bool) -> tuple[float, int, bool]:  # noqa: ANN401
    """The pilot's return, the length of the episode and whether the craft came to rest."""
    total, length = 0.0, 0
    while True:
        observation, reward, terminated, truncated, _ = env.step(as_action(pilot(observation, discrete)))
        total += reward
        length += 1
        if terminated or truncated:
            return total, length, terminated and reward == 100


def lander_landings(name: str) -> Iterator[str]:
    yield "# seed, return, length, came to rest; flown by the pilot with tachy's noise"
    for seed in range(100):
        yield row(seed, *fly(*start_with_shared_noise(name, seed), name == LANDERS[0]))


def lander_statistics(name: str) -> Iterator[str]:
    yield f"# mean and standard error over {EPISODES} episodes with Gymnasium's own noise"
    yield "# rows: return, length, came to rest"
    env = gym.make(name)
    episodes = [fly(env, env.reset(seed=seed)[0], name == LANDERS[0]) for seed in range(EPISODES)]
    for column in np.array(episodes).T:
        yield row(column.mean(), column.std(ddof=1) / math.sqrt(EPISODES))


def write(name: str, lines: Iterable[str]) -> None:
    origin = f"# Made by make_envs.py with Gymnasium {version('gymnasium')} and Box2D {version('Box2D')}."
    (Path(__file__).parent / f"{name}.txt").write_text("\n".join([origin, *lines]) + "\n")


def main() -> None:
    write("Pendulum-v1", pendulum())
    for name in LANDERS:
        write(f"{name}.flights", lander_flights(name))
        write(f"{name}.landings", lander_landings(name))
        write(f"{name}.statistics", lander_statistics(name))


if __name__ == "__main__":
    main()
