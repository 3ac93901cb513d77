"""Measures the memory, the disk and the checkpoints of runs with a large replay buffer."""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tachy
from numpy.typing import NDArray
from timing import output_of, positive

# The shape and type of an observation, and DQN's options.
CASES: dict[str, tuple[tuple[int, ...], type[np.uint8 | np.float32], dict[str, int]]] = {
    "channels-first": ((4, 84, 84), np.uint8, {}),
    "channels-last": ((84, 84, 4), np.uint8, {"n_envs": 8, "n_steps": 3}),
    "floats": ((376,), np.float32, {"buffer_size": 60_000}),
}


class Noise(gymnasium.Env[Any, Any]):
    """Episodes of 1,000 steps. Each step has a new random frame in its stack, or new random floats."""

    def __init__(self, shape: tuple[int, ...], kind: type[np.uint8 | np.float32]) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 255, shape, kind)
        self.action_space = gymnasium.spaces.Discrete(4)
        self.now = np.zeros(shape, kind)
        self.count = 0

    def _advance(self) -> NDArray[Any]:
        if self.now.ndim == 1:
            self.now = self.np_random.random(self.now.shape, np.float32)
        else:
            axis = self.now.shape.index(4)
            self.now = np.roll(self.now, -1, axis)
            np.moveaxis(self.now, axis, 0)[-1] = self.np_random.integers(0, 256, (84, 84), np.uint8)
        return self.now

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.count, self.now = 0, np.zeros_like(self.now)
        return self._advance(), {}

    def step(self, action: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.count += 1
        return self._advance(), 0.0, False, self.count == 1000, {}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def megabytes_written() -> float:
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["wchar"]) / 1e6


def train(case: str, folder: Path, steps: int, every: int) -> None:
    """Trains up to the last checkpoint before `steps`, or resumes the run in `folder` from there."""
    shape, kind, options = CASES[case]
    baseline, start = peak_megabytes(), time.perf_counter()
    resumes = folder.exists()
    if resumes:
        agent = tachy.resume(folder, lambda: Noise(shape, kind))
    else:
        # Only the last steps before the resume and those after it take the policy's actions, and update it.
        settings: dict[str, Any] = {"learning_starts": steps - every - 400, "train_freq": 50, **options}
        settings |= {"steps": steps, "checkpoint_every": every, "eval_episodes": 0, "threads": 1}
        agent = tachy.DQN(lambda: Noise(shape, kind), out=folder, device="cpu", **settings)
    made, written = time.perf_counter() - start, megabytes_written()
    count = steps - agent.steps - (0 if resumes else every)
    agent.learn(count)
    other = json.loads((folder / "summary.json").read_text())["seconds"]["other"]
    seconds = f"loaded in {made:.2f} s" if resumes else f"{other * every / count:.3f} s a checkpoint"
    disk = sum(path.stat().st_size for path in folder.rglob("*")) / 1e6
    print(
        f"{case} at step {agent.steps}: peak {peak_megabytes():.0f} MB, of which {baseline:.0f} MB before "
        f"the agent; folder {disk:.0f} MB; {(megabytes_written() - written) * every / count:.1f} MB written "
        f"a checkpoint; {seconds}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--steps", type=positive, default=100_000)
    parser.add_argument("--every", type=positive, default=2000, help="steps between checkpoints")
    parser.add_argument("--folder", type=Path, help="train or resume one case here, in this process")
    given = parser.parse_args()
    if given.folder is not None:
        return train(given.cases[0], given.folder, given.steps, given.every)
    for case in given.cases:
        with tempfile.TemporaryDirectory() as scratch:
            words = [case, "--steps", given.steps, "--every", given.every, "--folder", Path(scratch, "run")]
            for _ in range(2):  # a peak cannot be reset, so the resume has its own process
                print(output_of(sys.executable, __file__, *words), end="", flush=True)


if __name__ == "__main__":
    main()
