#!/usr/bin/env python3
"""Times an encoder and two algorithms that are written in Python beside the same ones built in.

Run it with a Python that has tachy. The two sides take turns in one process, after both have been compiled.
"""

import argparse
import runpy
import statistics
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import tachy
from timing import BENCH, Results, positive, print_table

Maker = Callable[[bool, int], tachy.Agent]
OWN = runpy.run_path(str(BENCH.parent / "examples" / "python" / "own_algorithms.py"))


class Frames(gymnasium.Env[Any, Any]):
    """Atari's spaces at almost no cost, so that the networks take the time."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8)
    action_space = gymnasium.spaces.Discrete(6)
    frames = np.random.default_rng(0).integers(0, 256, (64, 84, 84), np.uint8)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, dict[str, Any]]:
        self.now = 0
        return self.frames[:4], {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.now += 1
        return self.frames[self.now : self.now + 4], float(action == 0), self.now == 60, False, {}


def pixels(is_own: bool, threads: int) -> tachy.Agent:
    encoder = OWN["NatureCnn"] if is_own else "nature-cnn"
    sizes: dict[str, Any] = {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 4, "net_arch": []}
    return tachy.PPO(Frames, encoder=encoder, eval_episodes=0, threads=threads, device="cpu", **sizes)


def algorithm(name: str, **options: int) -> Maker:
    def make(is_own: bool, threads: int) -> tachy.Agent:
        kind: type[tachy.Agent] = OWN[name] if is_own else getattr(tachy, name)
        return kind("Pendulum-v1", net_arch=[64, 64], preset=False, threads=threads, device="cpu", **options)

    return make


# Each agent, and the steps of one turn.
PAIRS = {
    "the Nature CNN in PPO": (pixels, 256),
    "SAC, width 64": (algorithm("SAC", batch_size=100), 2048),
    "PPO, width 64": (algorithm("PPO"), 16_384),
}


def compare(make: Maker, steps: int, rounds: int, threads: int) -> list[Results]:
    agents = [make(is_own, threads).learn(steps) for is_own in (False, True)]
    results = []
    for _ in range(rounds):
        seconds = []
        for agent in agents:
            start = time.perf_counter()
            agent.learn(steps)
            seconds.append(time.perf_counter() - start)
        built_in, own = (1e6 * each / steps for each in seconds)
        results.append(
            {"built in, µs a step": (built_in, 1), "in Python": (own, 1), "ratio": (own / built_in, 3)}
        )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--threads", type=positive, default=1)
    args = parser.parse_args()
    columns = {name: compare(*pair, args.rounds, args.threads) for name, pair in PAIRS.items()}
    print_table(columns)
    if slow := [
        name for name, rounds in columns.items() if statistics.median(x["ratio"][0] for x in rounds) > 1.1
    ]:
        raise SystemExit(f"more than 10% slower in Python: {', '.join(slow)}")


if __name__ == "__main__":
    main()
