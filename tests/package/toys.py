"""Small environments, and helpers that read an agent's files."""

import ctypes
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

SMALL = {"net_arch": [16], "batch_size": 16}


class Counter(gymnasium.Env):
    """Its observation is the step number and its reward ten times that. An episode has `length` steps."""

    observation_space = spaces.Box(0, 99, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=3, terminates=False):
        self.length, self.terminates, self.now = length, terminates, None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.now = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.now < self.length, "a step after the end"
        assert self.action_space.contains(action)
        self.now += 1
        end = self.now == self.length
        shown = np.array([self.now], np.float32)
        return shown, 10.0 * self.now, end and self.terminates, end and not self.terminates, {}


class Spaced(gymnasium.Env):
    """Returns random observations, which it keeps in `shown`, and asserts that actions lie in their space."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.shown = observation_space, action_space, []
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.shown.append(self.observation_space.sample())
        return self.shown[-1], {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.reset()[0], 1.0, False, False, {}


def tensors_in(path):
    """Reads a safetensors file without using tachy's reader."""
    data = Path(path).read_bytes()
    (size,) = struct.unpack("<Q", data[:8])
    header = json.loads(data[8 : 8 + size])
    del header["__metadata__"]
    types = {"F32": "f4", "F64": "f8", "I64": "i8", "U8": "u1", "BOOL": "?"}
    body = data[8 + size :]
    return {
        name: np.frombuffer(body[slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in header.items()
    }


def state_of(agent):
    agent.save_checkpoint("state.safetensors")
    return tensors_in("state.safetensors")


def assert_same(first, second):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name)


def command(words, **keywords):
    return subprocess.run(
        [sys.executable, "-m", "tachy", *words.split()], capture_output=True, text=True, **keywords
    )


def c_function(stem, verb, shape):
    """Compiles an exported file, and returns its function from floats to floats of `shape`."""
    subprocess.run(["cc", "-std=c99", "-shared", "-fPIC", f"{stem}.c", "-lm", "-o", f"{stem}.so"], check=True)
    entry = getattr(ctypes.CDLL(os.path.abspath(f"{stem}.so")), f"{stem}_{verb}")

    def call(values):
        values, result = np.array(values, np.float32, order="C"), np.zeros(shape, np.float32)
        entry(values.ctypes, result.ctypes)
        return result

    return call
