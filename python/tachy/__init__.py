"""Tensors, networks and reinforcement learning near the hardware's limit, reproducible bit for bit."""

from tachy import _copying, _numpy_protocols
from tachy import nn as nn
from tachy import rl as rl
from tachy._agent import Agent as Agent
from tachy._agent import resume as resume
from tachy._algorithms import A2C as A2C
from tachy._algorithms import DDPG as DDPG
from tachy._algorithms import DQN as DQN
from tachy._algorithms import PPO as PPO
from tachy._algorithms import PQN as PQN
from tachy._algorithms import SAC as SAC
from tachy._algorithms import TD3 as TD3
from tachy._algorithms import TQC as TQC
from tachy._algorithms import TRPO as TRPO
from tachy._algorithms import VPG as VPG
from tachy._algorithms import CrossQ as CrossQ
from tachy._autodiff import grad as grad
from tachy._autodiff import no_grad as no_grad
from tachy._autodiff import vjp as vjp
from tachy._compile import CompiledFunction as CompiledFunction
from tachy._compile import compile as compile
from tachy._core import *  # noqa: F403
from tachy._core import version as _version
from tachy._custom_op import CustomOp as CustomOp
from tachy._export import export_c as export_c
from tachy._export import export_onnx as export_onnx
from tachy._files import TensorFile as TensorFile
from tachy._files import load_safetensors as load_safetensors
from tachy._files import save_safetensors as save_safetensors
from tachy._load import load as load
from tachy._make_env import make_env as make_env
from tachy._vision import WideResNet as WideResNet

__version__ = _version

_copying.install()
_numpy_protocols.install()
