"""The reinforcement-learning workloads that the benchmarks time."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Workload:
    """A training run to time. Options not in `options` have Stable-Baselines3's defaults."""

    algo: str
    env: str
    steps: int
    # Steps to time unless --full is given: in tachy, and in Stable-Baselines3.
    timed_steps: int
    peer_steps: int
    # 0 if the FLOPs of this workload have not been counted.
    flops_per_step: float = 0
    options: dict[str, object] = field(default_factory=dict)

    @property
    def idle_steps(self) -> int:
        """The steps before the first update. They cost almost nothing, so timings exclude them."""
        return 0 if self.algo in ("ppo", "trpo") else 100

    @property
    def tachy_options(self) -> dict[str, object]:
        return {"algo": self.algo, "env": self.env, "no_preset": True, "eval_episodes": 0, **self.options}


def replay(width: int, batch_size: int, buffer_size: int = 1_000_000) -> dict[str, object]:
    return {"net_arch": [width, width], "batch_size": batch_size, "buffer_size": buffer_size}


PENDULUM, LANDER = "Pendulum-v1", "LunarLanderContinuous-v3"
PPO_SMALL = {
    "n_envs": 4,
    "n_steps": 1024,
    "batch_size": 256,
    "n_epochs": 2,
    "gamma": 0.9,
    "learning_rate": 1e-3,
    "activation": "relu",
    "normalize_obs": True,
}
# The defaults of sb3-contrib's RecurrentPPO, but for the width and the number of environments.
PPO_LSTM = {"recurrent": "lstm", "lstm_hidden_size": 64, "n_envs": 8, "n_steps": 128, "batch_size": 128}

WORKLOADS = {
    "sac-small": Workload("sac", PENDULUM, 10_000, 10_000, 1_600, 13.9e6, replay(64, 100)),
    "sac-lander": Workload("sac", LANDER, 500_000, 500_000, 1_600, 9.5e6, replay(64, 64, 50_000)),
    "sac-wide": Workload("sac", LANDER, 500_000, 3_100, 1_100, 555e6, replay(256, 256, 50_000)),
    "td3-small": Workload("td3", PENDULUM, 10_000, 10_000, 1_100, options=replay(64, 100)),
    "ddpg-small": Workload("ddpg", PENDULUM, 10_000, 10_000, 1_100, options=replay(64, 100)),
    "dqn-small": Workload("dqn", "CartPole-v1", 100_000, 100_000, 6_100, options=replay(64, 32)),
    "ppo-small": Workload("ppo", PENDULUM, 303_104, 303_104, 16_384, 36.9e9 / 303_104, PPO_SMALL),
    "trpo-small": Workload("trpo", PENDULUM, 102_400, 102_400, 6_144),
    "tqc-small": Workload("tqc", PENDULUM, 10_000, 5_100, 400, options=replay(64, 256)),
    "ppo-lstm": Workload("ppo", "CartPole-v1", 102_400, 10_240, 1_024, options=PPO_LSTM),
}
