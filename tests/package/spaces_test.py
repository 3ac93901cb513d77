"""Gymnasium's spaces, through training, predict(), ONNX and C."""

import enum

import numpy as np
import onnx
import onnxruntime
import pytest
import tachy
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from tachy import _core
from toys import SMALL, Spaced, c_function

FLAT = Box(-1, 1, (3,))


class Joint(enum.Enum):
    HIP = 1
    KNEE = 2


class Side(str, enum.Enum):
    LEFT = "l"


def trained(observations, actions, **options):
    env = Spaced(observations, actions)
    return tachy.PPO(env, n_steps=16, n_epochs=1, learning_rate=0.05, threads=1, **SMALL, **options).learn(32)


def samples(space, count=20):
    space.seed(0)
    return concatenate(space, [space.sample() for _ in range(count)], create_empty_array(space, count))


def inputs_of(value, name):
    if not isinstance(value, dict | tuple):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    names = (
        (key if name == "observation" and isinstance(key, str) else f"{name}.{key}", x) for key, x in parts
    )
    return {inner: x for outer, part in names for inner, x in inputs_of(part, outer).items()}


@pytest.mark.parametrize(
    "actions",
    [
        Box(0.1, 0.1, (2,), np.float64),
        Box(np.array([0.7, -np.inf]), np.array([0.7 + 1e-12, 0.3]), dtype=np.float64),
        Box(2**24 + 1, 2**24 + 1, (1,), np.int32),
        Box(2**63 - 9, 2**63 - 1, (1,), np.int64),
    ],
    ids=str,
)
def test_every_action_is_in_its_space(actions):
    agent = trained(FLAT, actions)  # the environment checks each action too
    agent.save("m.safetensors")
    agent.export_onnx("m.onnx")
    (exported,) = onnxruntime.InferenceSession("m.onnx").run(None, {"observation": samples(FLAT)})
    found = [*agent.predict(samples(FLAT))[0], *tachy.load("m.safetensors").predict(samples(FLAT))[0]]
    assert all(actions.contains(action) for action in [*found, *exported])


@pytest.mark.parametrize(
    "keys",
    [
        list(Joint),
        [("arm", 0), ("arm", (1, Joint.HIP))],
        [np.int64(3), b"raw", frozenset("abc"), Side.LEFT, None],
    ],
    ids=["enum", "tuple", "others"],
)
def test_keys_need_not_be_strings(keys):
    space = Dict([(key, Box(-1, 1, (2,))) for key in keys])
    agent, batch = trained(space, FLAT), samples(space)
    agent.save("m.safetensors")
    plain = Dict({str(i): Box(-1, 1, (2,)) for i in range(len(keys))})
    expected = trained(plain, FLAT).predict(samples(plain), deterministic=True)[0]
    for each in (agent, tachy.load("m.safetensors"), tachy.load("m.safetensors", Spaced(space, FLAT))):
        actions = each.predict(dict(reversed(batch.items())), deterministic=True)[0]
        np.testing.assert_array_equal(actions, expected)


def test_keys_that_would_be_stored_alike_are_refused():
    with pytest.raises(tachy.InputError, match="Joint.HIP"):
        trained(Dict([(Joint.HIP, FLAT), ("Joint.HIP", FLAT)]), FLAT)


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (Discrete(5, start=2), Box(-1, 1, (2, 3))),
        (Discrete(5, start=-1), Discrete(4, start=7)),
        (MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [-2, 5]]), Box(-1, 1, (), np.float64)),
        (MultiBinary([2, 3]), Box(-9, 9, (3,), np.int16)),
        (Box(0, 9, (2, 3, 1), np.uint8), Box(-1, 1, (2,), np.float16)),
        (Box(-1, 1, (), np.float64), FLAT),
        (Dict(action=FLAT, action_low=Discrete(3), arm=Dict(z=MultiBinary(2), a=FLAT)), FLAT),
        (Tuple([Discrete(3), Box(-1, 1, (2, 2)), Dict(a=MultiDiscrete([2, 3]))]), FLAT),
    ],
    ids=lambda space: type(space).__name__,
)
def test_exports_have_the_inputs_and_outputs_of_predict(observations, actions):
    agent = trained(observations, actions, out="run", normalize_obs=not isinstance(observations, Discrete))
    agent.export_onnx("live.onnx")
    tachy.load("run").export_onnx("loaded.onnx")
    assert _core.command_line([b"tachy", b"export", b"run"]) == 0
    batch = samples(observations)
    expected = agent.predict(batch, deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1, "constant actions would make the comparison meaningless"
    tolerance = 1e-3 if expected.dtype == np.float16 else 2e-5
    for file in ("live.onnx", "loaded.onnx", "run/model.onnx"):
        onnx.checker.check_model(file, full_check=True)
        (found,) = onnxruntime.InferenceSession(file).run(None, inputs_of(batch, "observation"))
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(found, expected, atol=tolerance)

    agent.export_c("live.c")
    assert _core.command_line([b"tachy", b"export", b"run", b"--out", b"stored.c"]) == 0
    arrays = inputs_of(batch, "observation").values()
    rows = np.concatenate([array.reshape(len(expected), -1) for array in arrays], axis=1)
    for stem in ("live", "stored"):
        act = c_function(stem, "act", expected.shape[1:])
        np.testing.assert_allclose([act(row) for row in rows], expected, atol=tolerance)


@pytest.mark.parametrize(("space", "value"), [(Discrete(3, start=1), [0]), (MultiDiscrete([2, 3]), [[2, 0]])])
def test_onnx_refuses_a_choice_outside_its_space(space, value):
    trained(space, FLAT).export_onnx("m.onnx")
    with pytest.raises(Exception, match="out of data bounds"):
        onnxruntime.InferenceSession("m.onnx").run(None, {"observation": np.array(value)})
