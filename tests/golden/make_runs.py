"""Writes small runs that are stopped half way, and what the same release makes of them.

Usage: python make_runs.py FOLDER, with the Python package of the release whose format is to be kept.
Beside each run, NAME.json has its score as it stands, and NAME.csv its metrics once it has been resumed.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import tachy

SMALL = "--no-preset --net-arch 8 --batch-size 8 --eval-episodes 2 --log-every 20 --steps 120 --stop-after 70"
RUNS = {
    "off-policy": f"rl train --algo td3 --env Pendulum-v1 --learning-starts 20 --n-steps 2 {SMALL}",
    "on-policy": f"rl train --algo ppo --env CartPole-v1 --n-envs 2 --n-steps 16 "
    f"--normalize-obs --normalize-reward {SMALL}",
    "image": "vision train --model wrn-10-1 --data data --batch-size 8 "
    "--max-steps 6 --log-every 1 --stop-after 3",
}


def command(words, folder):
    return subprocess.run(
        [sys.executable, "-m", "tachy", *words.split()], cwd=folder, check=True, stdout=subprocess.PIPE
    ).stdout


def write_images(folder):
    folder.mkdir()
    random = np.random.default_rng(0)
    for split, count in (("train", 24), ("t10k", 12)):
        images = random.integers(0, 256, (count, 8, 8), np.uint8)
        labels = np.arange(count, dtype=np.uint8) % 10
        for name, values in (("images-idx3", images), ("labels-idx1", labels)):
            header = np.array([0x800 + values.ndim, *values.shape], ">u4")
            (folder / f"{split}-{name}-ubyte").write_bytes(header.tobytes() + values.tobytes())


def main(out):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_images(folder / "data")
        shutil.copytree(folder / "data", out / "data")
        for run, words in RUNS.items():
            command(f"{words} --out {run}", folder)
        options = {
            "net_arch": [8],
            "batch_size": 8,
            "learning_starts": 20,
            "log_every": 20,
            "eval_episodes": 2,
        }
        agent = tachy.SAC(lambda: gymnasium.make("Pendulum-v1"), steps=120, out=folder / "python", **options)
        agent.learn(callback=lambda agent: agent.steps < 70)
        for run in [*RUNS, "python"]:
            shutil.copytree(folder / run, out / run)
            words = f"vision eval {run}" if run == "image" else f"rl eval {run} --episodes 2"
            (out / f"{run}.json").write_bytes(command(f"{words} --json", folder))
            command(f"resume {run}", folder)
            shutil.copy(folder / run / "metrics.csv", out / f"{run}.csv")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
