"""The workloads, and how a trainer is timed on one."""

from dataclasses import dataclass

LEARNING_STARTS = 100


@dataclass(frozen=True)
class Workload:
    """SAC with one update per step. What is not named here is Stable-Baselines3's default."""

    env: str
    steps: int
    width: int
    batch_size: int
    buffer_size: int
    flops_per_update: float
    # Steps to time unless --full is given: tachy's, and the peer's.
    timed_steps: int
    peer_steps: int


WORKLOADS = {
    "sac-small": Workload("Pendulum-v1", 10_000, 64, 100, 1_000_000, 13.9e6, 10_000, 1_600),
    "sac-lander": Workload("LunarLanderContinuous-v3", 500_000, 64, 64, 50_000, 9.5e6, 500_000, 1_600),
    "sac-wide": Workload("LunarLanderContinuous-v3", 500_000, 256, 256, 50_000, 555e6, 3_100, 1_100),
}
