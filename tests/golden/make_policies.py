"""Writes small model files with encoders, memory, masks and several actions, and the actions that they give.

Usage: python make_policies.py FOLDER, with the Python package of the release whose format is to be kept.
episodes.safetensors has an episode for each NAME.safetensors, as the flat rows that C++ takes and gives.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import tachy
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, flatten

STEPS = 12
FLAT = Box(-1, 1, (3,))
CHOICES = MultiDiscrete([3, 2])
ON_POLICY = {"n_steps": 8, "batch_size": 8, "n_epochs": 2, "learning_rate": 0.003}
OFF_POLICY = {"learning_starts": 4, "batch_size": 4, "buffer_size": 16}
POLICIES = {
    "pixels-lstm": (
        tachy.PPO,
        Dict(image=Box(0, 255, (4, 4, 1), np.uint8), kind=Discrete(3), speed=FLAT),
        Dict(arm=Box(-1, 2, (2,)), choices=CHOICES),
        ON_POLICY
        | {"recurrent": "lstm", "lstm_hidden_size": 4, "n_lstm_layers": 2, "features_dim": 4}
        | {"action_masks": True, "normalize_obs": True, "layer_norm": True},
    ),
    "gru-sde": (
        tachy.PPO,
        FLAT,
        FLAT,
        ON_POLICY | {"recurrent": "gru", "lstm_hidden_size": 4, "use_sde": True},
    ),
    "quantiles": (
        tachy.DQN,
        MultiBinary(6),
        CHOICES,
        OFF_POLICY | {"action_masks": True, "dueling": True, "n_quantiles": 3},
    ),
    "renorm": (tachy.CrossQ, FLAT, FLAT, OFF_POLICY),
}


class Noise(gymnasium.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.random(), False, False, {}

    def action_masks(self):
        return np.concatenate([np.arange(n) != self.np_random.integers(n + 1) for n in CHOICES.nvec])


def episode(agent, env, has_masks):
    observation, state, steps = env.reset(seed=1)[0], None, []
    for _ in range(STEPS):
        mask = env.action_masks() if has_masks else None
        action, state = agent.predict(observation, state, deterministic=True, action_masks=mask)
        row = np.concatenate(list(action.values())) if isinstance(action, dict) else action
        steps.append((flatten(env.observation_space, observation), mask if has_masks else [], row))
        observation = env.step(action)[0]
    columns = (np.array(column, np.float32) for column in zip(*steps, strict=True))
    return dict(zip(("observations", "masks", "actions"), columns, strict=True))


def main(folder):
    folder.mkdir(exist_ok=True)
    episodes = {}
    for name, (algorithm, observations, actions, options) in POLICIES.items():
        env = Noise(observations, actions)
        with tempfile.TemporaryDirectory() as run:
            agent = algorithm(env, net_arch=[8], threads=1, out=run, **options).learn(16)
            shutil.copy(Path(run, "model.safetensors"), folder / f"{name}.safetensors")
        episodes |= {f"{name}.{key}": x for key, x in episode(agent, env, "action_masks" in options).items()}
    tachy.save_safetensors(folder / "episodes.safetensors", episodes)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
