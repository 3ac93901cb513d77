"""Prints Stable-Baselines3's seconds per step. Usage: peer_sb3.py WORKLOAD STEPS THREADS"""

import sys
import time
from typing import Any

import torch
from sb3_contrib import TQC, TRPO, RecurrentPPO
from stable_baselines3 import DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from workloads import WORKLOADS

ALGORITHMS: dict[str, Any] = {
    "sac": SAC,
    "td3": TD3,
    "ddpg": DDPG,
    "dqn": DQN,
    "ppo": PPO,
    "trpo": TRPO,
    "tqc": TQC,
}


def main() -> None:
    workload, steps, threads = WORKLOADS[sys.argv[1]], int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(threads)
    options: dict[str, Any] = dict(workload.options)
    env: Any = make_vec_env(workload.env, options.pop("n_envs", 1))
    if options.pop("normalize_obs", False):
        env = VecNormalize(env, norm_reward=False)
    policy = {"net_arch": options.pop("net_arch")} if "net_arch" in options else {}
    if options.pop("activation", None) == "relu":
        policy["activation_fn"] = torch.nn.ReLU
    algorithm, kind = ALGORITHMS[workload.algo], "MlpPolicy"
    if options.pop("recurrent", None) == "lstm":
        algorithm, kind = RecurrentPPO, "MlpLstmPolicy"
        policy["lstm_hidden_size"] = options.pop("lstm_hidden_size")
    agent = algorithm(kind, env, policy_kwargs=policy, device="cpu", seed=0, **options)
    # Warm-up: the first updates are slow, and would distort a short run.
    agent.learn(workload.idle_steps + 20)
    start, first = time.perf_counter(), agent.num_timesteps
    agent.learn(steps - workload.idle_steps, reset_num_timesteps=False)
    print((time.perf_counter() - start) / (agent.num_timesteps - first))


if __name__ == "__main__":
    main()
