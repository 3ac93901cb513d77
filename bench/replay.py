#!/usr/bin/env python3
"""Hindsight against uniform replay on tasks with goals, and the time that each replay takes.

`goals` needs Python 3.11, the Python package, and Stable-Baselines3 for its BitFlippingEnv.
"""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from timing import BENCH, Results, parser_with_build, positive, print_table, repeat, train
from workloads import WORKLOADS

Goals = NDArray[np.float32]
EPISODES = 200


class Reach(gymnasium.Env[dict[str, Goals], Goals]):
    """A point in a cube moves up to 0.1 along each axis. The reward is 0 within 0.1 of the goal, and else -1.

    An episode has 40 steps, and is a success if it ends there.
    """

    action_space = gymnasium.spaces.Box(-1, 1, (3,))
    observation_space = gymnasium.spaces.Dict(
        dict.fromkeys(("achieved_goal", "desired_goal", "observation"), action_space)
    )

    def compute_reward(self, achieved: Goals, desired: Goals, info: object) -> Goals:
        return np.where(np.linalg.norm(achieved - desired, axis=-1) > 0.1, -1, 0).astype(np.float32)

    def observe(self) -> dict[str, Goals]:
        return {"achieved_goal": self.point, "desired_goal": self.goal, "observation": self.point}

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-1, 1, (2, 3)).astype(np.float32)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: Goals) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.point, self.steps = np.clip(self.point + 0.1 * action, -1, 1), self.steps + 1
        reward = float(self.compute_reward(self.point, self.goal, {}))
        return self.observe(), reward, False, self.steps == 40, {"is_success": reward == 0}


def on_python_env(
    algo: str, make: Callable[[], gymnasium.Env[Any, Any]], options: dict[str, Any], replay: str, seed: int
) -> float:
    import tachy

    agent = getattr(tachy, algo)(make(), **options | {"replay": replay, "seed": seed, "threads": 1}).learn()
    env, successes = make(), 0
    for episode in range(EPISODES):
        observation, info = env.reset(seed=10_000 + episode)
        terminated = truncated = False
        while not (terminated or truncated):
            observation, _, terminated, truncated, info = env.step(
                agent.predict(observation, deterministic=True)[0]
            )
        successes += bool(info["is_success"])
    return successes / EPISODES


def on_native_bits(replay: str, seed: int) -> float:
    """Trains the preset, and plays all episodes at once by the task's rules."""
    import tachy

    agent = tachy.DQN("BitFlipping-v0", replay=replay, seed=seed, threads=1).learn()
    bits, goals = np.random.default_rng(0).integers(2, size=(2, EPISODES, 15))
    has_arrived = np.zeros(EPISODES, bool)
    for _ in range(15):
        observations = {"achieved_goal": bits, "desired_goal": goals, "observation": bits}
        bits[np.arange(EPISODES), agent.predict(observations, deterministic=True)[0]] ^= 1
        has_arrived |= (bits == goals).all(axis=1)
    return float(has_arrived.mean())


def print_success_rates(seeds: int) -> None:
    import tomllib
    from stable_baselines3.common.envs import BitFlippingEnv

    preset = tomllib.loads((BENCH.parent / "rl/presets/BitFlipping-v0/dqn.toml").read_text())
    dqn = {name: value for name, value in preset.items() if name not in ("algo", "env", "eval_episodes")}
    sac = {"steps": 10_000, "learning_rate": 1e-3, "gamma": 0.95, "net_arch": [64, 64], "batch_size": 128}
    tasks: dict[str, Callable[[str, int], float]] = {
        "`BitFlipping-v0`, DQN": on_native_bits,
        "`BitFlippingEnv(15)`, DQN": partial(on_python_env, "DQN", partial(BitFlippingEnv, 15), dqn),
        "`Reach`, SAC": partial(on_python_env, "SAC", Reach, sac),
    }
    print("| task | `her` | `uniform` |\n| --- | --- | --- |")
    for name, run in tasks.items():
        rates = [[run(replay, seed) for seed in range(seeds)] for replay in ("her", "uniform")]
        cells = [f"{statistics.median(each):.1%} ({min(each):.1%} to {max(each):.1%})" for each in rates]
        print("|", " | ".join([name, *cells]), "|", flush=True)


def time_round(build: Path) -> Results:
    sac, dqn = (WORKLOADS[name] for name in ("sac-small", "dqn-small"))
    bits = dqn.tachy_options | {"env": "BitFlipping-v0"}
    results = {}
    for name, options, steps, other in (
        ("sac-small", sac.tachy_options, sac.steps, "prioritized"),
        ("dqn-small", dqn.tachy_options, dqn.steps, "prioritized"),
        ("dqn-small on BitFlipping-v0", bits, dqn.steps, "her"),
    ):
        for replay in ("uniform", other):
            summary, _ = train(build, "rl", options | {"steps": steps, "replay": replay, "threads": 1})
            results[f"{name}, {replay}"] = (1e6 * summary["seconds"]["total"] / summary["updates"], 1)
    return results


def main() -> None:
    parser = parser_with_build(__doc__)
    parser.add_argument("what", choices=("goals", "time"))
    parser.add_argument(
        "--runs", type=positive, default=3, help="seeds, counted from 0, or rounds of timings"
    )
    args = parser.parse_args()
    if args.what == "goals":
        print_success_rates(args.runs)
    else:
        print_table({"µs an update, with its steps": repeat(args.runs, time_round, args.build)})


if __name__ == "__main__":
    main()
