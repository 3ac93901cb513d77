"""Prints the seconds that Stable-Baselines3 trains for. Usage: peer_sb3.py WORKLOAD STEPS THREADS"""

import sys
import time

import torch
from stable_baselines3 import SAC
from workloads import LEARNING_STARTS, WORKLOADS


def main() -> None:
    workload, steps, threads = WORKLOADS[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(threads)
    agent = SAC(
        "MlpPolicy",
        workload.env,
        batch_size=workload.batch_size,
        buffer_size=workload.buffer_size,
        learning_starts=LEARNING_STARTS,
        policy_kwargs={"net_arch": [workload.width] * 2},
        device="cpu",
        seed=0,
    )
    # Its first updates are slow, which a short run must not be charged for.
    agent.learn(LEARNING_STARTS + 20)
    start = time.perf_counter()
    agent.learn(steps - LEARNING_STARTS, reset_num_timesteps=False)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
