"""Reinforcement learning and Wide ResNets near the hardware's limit, reproducible bit for bit."""

from tachy._agent import Agent, resume
from tachy._algorithms import DDPG, DQN, PPO, SAC, TD3, TRPO, VPG
from tachy._core import Error, InputError
from tachy._core import version as __version__
from tachy._load import load
from tachy._vision import WideResNet

__all__ = [
    "DDPG",
    "DQN",
    "PPO",
    "SAC",
    "TD3",
    "TRPO",
    "VPG",
    "Agent",
    "Error",
    "InputError",
    "WideResNet",
    "__version__",
    "load",
    "resume",
]
