"""Records Gymnasium's classic control tasks, for tests/envs/classic_control_test.cpp."""

import itertools
import math
from collections.abc import Iterator
from enum import IntEnum
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from make_envs import RandomStream, as_action, row


class Driver(IntEnum):
    """What chooses the actions. The test has the twins of this, WEIGHTS and choose()."""

    SCRIPT = 0
    FEEDBACK = 1
    LOWEST = 2
    HIGHEST = 3


SCRIPT, FEEDBACK, LOWEST, HIGHEST = Driver

# FEEDBACK takes the highest action if the observation's sum with these weights is positive, else the lowest.
WEIGHTS = {
    "CartPole-v1": (0.1, 0.3, 4, 1),
    "Acrobot-v1": (0, 0, 0, 0, -1, 0.5),
    "MountainCar-v0": (0, 1),
    "MountainCarContinuous-v0": (0, 1),
}

CAR_EPISODES = [
    ((-0.5, 0), SCRIPT),  # stays in the valley
    ((-0.45, 0), FEEDBACK),  # rocks its way out
    ((0.4, -0.07), LOWEST),  # top speed to the left, then the wall
    ((-1.2, 0.07), HIGHEST),  # top speed to the right
    ((0.59, 0.05), SCRIPT),  # the right end
    ((0.58, -0.01), SCRIPT),  # rolls back through the goal
]
EPISODES = {
    "CartPole-v1": [
        ((0.01, -0.02, 0.03, 0.04), FEEDBACK),  # stays up
        ((0, 0, 0, 0), SCRIPT),
        ((0, 0, -0.2, 0), LOWEST),  # falls to the right
        ((0, 0, 0.2, 0), HIGHEST),  # falls to the left
        ((2, 1.5, 0, 0), FEEDBACK),  # leaves on the right
        ((-2, -1.5, 0, 0), FEEDBACK),  # leaves on the left
    ],
    "Acrobot-v1": [
        ((0.05, -0.1, 0.02, 0.1), SCRIPT),  # stays low
        ((-0.08, 0.03, 0.1, 0), FEEDBACK),  # swings up
        ((7, -10, 0.5, -1), FEEDBACK),  # angles beyond a turn
        ((-1, 1, 4 * math.pi, -9 * math.pi), HIGHEST),  # the rest meet the limits on spin
        ((1, -1, -4 * math.pi, 9 * math.pi), LOWEST),
        ((0, 1, 12, 28), SCRIPT),
        ((0, -1, -12, -28), SCRIPT),
    ],
    "MountainCar-v0": CAR_EPISODES,
    "MountainCarContinuous-v0": CAR_EPISODES,
}
# A balanced pole magnifies a rounding error tenfold in 30 steps, so its later observations are left out.
LAST_OBSERVED = {"CartPole-v1": 200}


class ArrayStream(RandomStream):
    """Gives several draws as an array, as NumPy's generators do."""

    def uniform(self, low: float, high: float, size: tuple[int] | None = None) -> Any:  # noqa: ANN401
        return np.array(super().uniform(low, high, size))


def choose(env: Any, driver: Driver, step: int, observation: np.ndarray) -> int | list[float]:  # noqa: ANN401
    lean = sum(weight * float(value) for weight, value in zip(WEIGHTS[env.spec.id], observation, strict=True))
    level = {SCRIPT: 7 * step % 23 / 22, FEEDBACK: int(lean > 0), LOWEST: 0, HIGHEST: 1}[driver]
    if isinstance(env.action_space, gym.spaces.Discrete):
        return int(level * (env.action_space.n - 1) + 0.5)
    return [2 * level - 1]


def episodes(name: str) -> Iterator[str]:
    yield "# start, driver, step, sum of rewards, terminated, truncated, observation"
    env: Any = gym.make(name)
    space = env.observation_space
    for start, driver in EPISODES[name]:
        env.reset(seed=0)
        env.unwrapped.state = np.array(start, dtype=np.float32 if "Continuous" in name else np.float64)
        # The first action sees no observation: Gymnasium makes none of a state that is set from outside.
        observation, total, bounds_met = np.zeros(space.shape), 0.0, set()
        for step in itertools.count(1):
            observation, reward, *ending, _ = env.step(as_action(choose(env, driver, step, observation)))
            total += reward
            bounds = set(np.flatnonzero([observation == space.low, observation == space.high]))
            if step in (1, 10, 50) or step % 200 == 0 or any(ending) or bounds - bounds_met:
                seen = observation if step <= LAST_OBSERVED.get(name, step) else []
                yield " ".join([*map(repr, start), row(driver, step, total, *ending, *seen)])
            bounds_met |= bounds
            if any(ending):
                break


def resets(name: str) -> Iterator[str]:
    yield "# rows: the lower bounds, the upper bounds, then the first observation of tachy's seeds from 0"
    env: Any = gym.make(name)
    yield row(*np.nan_to_num(env.observation_space.low))
    yield row(*np.nan_to_num(env.observation_space.high))
    for seed in range(5):
        env.unwrapped.np_random = ArrayStream(seed)
        yield row(*env.reset()[0])


def main() -> None:
    origin = f"# Made by {Path(__file__).name} with Gymnasium {version('gymnasium')}, NumPy {np.__version__}."
    for name, record in itertools.product(EPISODES, (episodes, resets)):
        path = Path(__file__).parent / f"{name}.{record.__name__}.txt"
        path.write_text("\n".join([origin, *record(name)]) + "\n")


if __name__ == "__main__":
    main()
