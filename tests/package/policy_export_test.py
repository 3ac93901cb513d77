"""Policies with images, several actions, masks and memory, in ONNX and in C, over whole episodes."""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tachy
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from tachy import _core
from toys import Spaced

FLAT = Box(-1, 1, (3,))
CHOICES = MultiDiscrete([3, 2])
ON_POLICY = {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "learning_rate": 0.003}
OFF_POLICY = {"learning_starts": 4, "batch_size": 4, "buffer_size": 16}
STEPS, BATCH = 6, 3


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def arrays_in(value):
    if isinstance(value, dict | tuple):
        return [x for part in (value.values() if isinstance(value, dict) else value) for x in arrays_in(part)]
    return [value]


def counts_in(space):
    if isinstance(space, Dict | Tuple):
        return [n for part in (space.values() if isinstance(space, Dict) else space) for n in counts_in(part)]
    if isinstance(space, MultiBinary):
        return [2] * int(np.prod(space.shape))
    return (
        [] if isinstance(space, Box) else np.ravel(getattr(space, "nvec", None) if space.shape else space.n)
    )


def random_masks(actions, rng, count):
    parts = [rng.random((count, n)) for n in counts_in(actions)]
    return np.concatenate([(x > 0.5) | (x == x.max(axis=1, keepdims=True)) for x in parts], axis=1)


class Masked(Spaced):
    def action_masks(self):
        return random_masks(self.action_space, self.np_random, 1)[0]


def trained(algorithm, observations, actions, **options):
    env = (Masked if options.get("action_masks") else Spaced)(observations, actions)
    usual = ON_POLICY if algorithm is tachy.PPO else OFF_POLICY
    return algorithm(env, threads=1, out="run", **{"net_arch": [8]} | usual | options).learn(16)


def compiled(stem):
    """The entry point of an exported file, and its macros."""
    flags = "-std=c99 -Wall -Wextra -pedantic -Werror -shared -fPIC"
    subprocess.run(f"cc {flags} {stem}.c -lm -o {stem}.so".split(), check=True)
    macros = re.findall(rf"#define {stem.upper()}_(\w+)_SIZE (\d+)", Path(f"{stem}.c").read_text())
    entry = getattr(ctypes.CDLL(os.path.abspath(f"{stem}.so")), f"{stem}_act")
    return entry, {name.lower(): int(size) for name, size in macros}


def flat_rows(arrays):
    return np.concatenate([np.reshape(x, (BATCH, -1)) for x in arrays], axis=1).astype(np.float32)


def check_episodes(agent, observations, actions, names):
    """Plays episodes with predict(), m.onnx and m.c, each of which carries its own state."""
    onnx.checker.check_model("m.onnx", full_check=True)
    session = onnxruntime.InferenceSession("m.onnx")
    inputs, outputs = (side.split() for side in names.split("->"))
    assert [x.name for x in session.get_inputs()] == inputs
    assert [x.name for x in session.get_outputs()] == outputs
    assert {x.shape[0] for x in session.get_inputs() + session.get_outputs()} == {"batch"}
    act, sizes = compiled("m")
    rng, seen = np.random.default_rng(0), set()
    observations.seed(1)
    state = None
    # An episode's start must clear whatever the state holds.
    onnx_state, c_state = np.full((2, BATCH, sizes.get("state", 0)), np.nan, np.float32)
    for step in range(STEPS):
        values = [observations.sample() for _ in range(BATCH)]
        batch = concatenate(observations, values, create_empty_array(observations, BATCH))
        starts = (np.arange(BATCH) == step - 2) | (step == 0)
        masks = [random_masks(actions, rng, BATCH)] if "action_mask" in sizes else []
        action, state = agent.predict(
            batch, state, starts, deterministic=True, action_masks=masks[0] if masks else None
        )
        expected = arrays_in(action)
        seen |= {row.tobytes() for row in flat_rows(expected)}

        fed = arrays_in(batch) + masks + ([] if state is None else [onnx_state, starts])
        found = session.run(None, dict(zip(inputs, fed, strict=True)))
        onnx_state = None if state is None else found.pop()
        for theirs, ours in zip(found, expected, strict=True):
            assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=2e-5)

        rows, c_action = flat_rows(arrays_in(batch)), np.zeros((BATCH, sizes["action"]), np.float32)
        assert rows.shape[1] == sizes["observation"]
        before, c_state = c_state, np.zeros_like(c_state)
        arrays = [rows, *masks, *([c_action] if state is None else [before, starts, c_action, c_state])]
        for i in range(BATCH):
            act(*(array[i : i + 1].ctypes for array in arrays))
        np.testing.assert_allclose(c_action, flat_rows(expected), rtol=0, atol=2e-5)

        for theirs in () if state is None else (onnx_state, c_state):
            np.testing.assert_allclose(theirs, flat_rows([np.moveaxis(state, 2, 0)]), rtol=0, atol=2e-5)
    assert len(seen) > 1, "constant actions would make the comparison meaningless"


CASES = {
    "recurrent masked PPO on pixels and numbers": (
        tachy.PPO,
        Dict(action_mask=MultiBinary(2), image=pixels(36, 37, 3), kind=Discrete(3, start=1), state=FLAT),
        MultiDiscrete([[3, 2], [2, 2]], start=[[1, 0], [-2, 5]], dtype=np.int32),
        dict(recurrent="lstm", lstm_hidden_size=4, n_lstm_layers=2, features_dim=4)
        | dict(action_masks=True, normalize_obs=True),
        "action_mask image kind state action_mask_ state_ episode_start -> action next_state",
    ),
    "IMPALA, a GRU and nested actions": (
        tachy.PPO,
        pixels(2, 5, 6),
        Dict(arm=Box(-0.1, 2, (2, 1)), keys=Tuple([MultiBinary([1, 3]), Discrete(3, start=4)])),
        dict(recurrent="gru", lstm_hidden_size=4, encoder="impala", features_dim=4, layer_norm=True),
        "observation state episode_start -> arm keys.0 keys.1 next_state",
    ),
    "masks beside real actions": (
        tachy.PPO,
        Tuple([MultiDiscrete([2, 2, 3, 2]), FLAT]),
        Tuple([Discrete(4), Box(-9, 9, (2,), np.int16), Box(0.1, 0.7, (), np.float64), CHOICES]),
        dict(action_masks=True),
        "observation.0 observation.1 action_mask -> action.0 action.1 action.2 action.3",
    ),
    "DQN over several choices": (
        tachy.DQN,
        pixels(2, 4, 4, 3),
        Dict(observation=CHOICES, on=MultiBinary(1)),
        dict(action_masks=True, features_dim=4),
        "observation action_mask -> observation_ on",
    ),
    "duelling, quantile DQN": (
        tachy.DQN,
        Box(-9, 9, (3,)),
        MultiDiscrete([3, 2], start=[-1, 7]),
        dict(dueling=True, n_quantiles=3, layer_norm=True),
        "observation -> action",
    ),
    "CrossQ's batch renorm": (tachy.CrossQ, FLAT, FLAT, {}, "observation -> action"),
    "PPO with gSDE": (tachy.PPO, FLAT, FLAT, dict(use_sde=True), "observation -> action"),
    "SAC with gSDE": (tachy.SAC, FLAT, Dict(a=FLAT, b=FLAT), dict(use_sde=True), "observation -> a b"),
}


@pytest.mark.parametrize("case", CASES)
def test_exports_play_the_episodes_of_predict(case):
    algorithm, observations, actions, options, names = CASES[case]
    agent = trained(algorithm, observations, actions, **options)
    agent.export_onnx("m.onnx")
    assert _core.command_line([b"tachy", b"export", b"run", b"--out", b"m.c"]) == 0
    check_episodes(agent, observations, actions, names)


def test_the_spaces_of_cxx_take_choices_as_indices():
    """A one-hot box and a choice feed a network alike, so C++ could have written the edited file."""
    observations = Dict(dice=CHOICES, image=pixels(4, 5, 1), kind=Discrete(3), speed=Box(-1, 1, (2, 2)))
    actions = Dict(a=CHOICES, b=FLAT, c=Discrete(3))
    trained(tachy.PPO, observations, actions, action_masks=True, features_dim=4)
    file = tachy.load_safetensors("run/model.safetensors")
    metadata = {key: x for key, x in file.metadata.items() if key != "checksum" and "_parts" not in key}
    leaves = json.loads(metadata["observation_space"])
    leaves[0] = {"name": "0", "type": "multi_discrete", "counts": [3, 2]}
    leaves[2] = {"name": "arm.kind", "type": "discrete", "counts": [3]}
    tachy.save_safetensors(
        "m.safetensors", file.tensors, metadata | {"observation_space": json.dumps(leaves)}
    )
    loaded = tachy.load("m.safetensors")
    loaded.export_onnx("m.onnx")
    loaded.export_c("m.c")
    names = "observation.0 image arm.kind speed action_mask -> a b c"
    check_episodes(tachy.load("run"), observations, actions, names)


def test_onnx_refuses_a_mask_that_allows_no_choice():
    trained(tachy.PPO, FLAT, CHOICES, action_masks=True).export_onnx("m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")

    def run(*masks):
        return session.run(None, {"observation": np.zeros((2, 3), "f"), "action_mask": np.array(masks, bool)})

    assert run([0, 0, 1, 1, 0], [1, 0, 0, 0, 1])[0].tolist() == [[2, 0], [0, 1]]
    for blocked in ([1, 1, 1, 0, 0], [0, 0, 0, 1, 1]):
        with pytest.raises(Exception, match="out of data bounds"):
            run([1, 1, 1, 1, 1], blocked)
