"""Trains one shared policy on a small PettingZoo task, and prints its mean return before and after."""

import statistics
import sys
import warnings
from pathlib import Path
from typing import Any

import tachy

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/package"))
from doors import Doors

STEPS = 12_000
OPTIONS: dict[Any, dict[str, Any]] = {
    tachy.PPO: {"n_steps": 64, "batch_size": 96, "learning_rate": 1e-3},
    tachy.DQN: {
        "learning_starts": 600,
        "learning_rate": 1e-3,
        "target_update_interval": 600,
        "train_freq": 1,
    },
}


def main() -> None:
    warnings.filterwarnings("ignore", "learn.. ended before the first update")
    for kind, options in OPTIONS.items():
        before, after = [], []
        for seed in range(3):
            agent = kind(
                Doors,
                n_envs=6,
                action_masks=True,
                eval_episodes=300,
                steps=STEPS,
                seed=seed,
                threads=1,
                **options,
            )
            before.append(agent.learn(6).evaluation["return_mean"])
            after.append(agent.learn().evaluation["return_mean"])
        print(kind.__name__, f"{statistics.median(before):.2f} -> {statistics.median(after):.2f}", after)


if __name__ == "__main__":
    main()
