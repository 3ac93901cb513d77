"""What export_c and export_onnx take from Python: modules, compiled functions and trees."""

import ctypes
import subprocess
from typing import NamedTuple

import numpy as np
import pytest
import tachy
from tachy import nn

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Pair(NamedTuple):
    first: object
    second: object


def test_export_c_takes_a_compiled_function_with_trees(tmp_path):
    net = nn.Mlp([3, 8, 2], "tanh", tachy.Rng(0))

    @tachy.compile
    def function(pair, gain):
        y = net(pair.first)
        return {"scaled": gain * y + pair.second, "total": tachy.sum(y)}

    tachy.export_c(
        function, [Pair(X, np.float32(0)), 3], tmp_path / "model.c", metadata={"made by": "a test"}
    )
    assert "a test" in (tmp_path / "model.c").read_text()
    subprocess.run(["cc", "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"], cwd=tmp_path, check=True)
    arrays = [X / 7, np.full((), 5, np.float32), np.zeros((2, 2), np.float32), np.zeros((), np.float32)]
    ctypes.CDLL(tmp_path / "model.so").model_forward(*(array.ctypes for array in arrays))
    np.testing.assert_allclose(arrays[2], 3 * net(X / 7) + 5, 1e-5)
    np.testing.assert_allclose(arrays[3], tachy.sum(net(X / 7)), 1e-5)


def test_export_c_takes_a_recurrent_step_with_episode_starts(tmp_path):
    lstm = nn.Lstm(3, 3, tachy.Rng(0))
    starts = np.array([1, 0], np.float32)

    def step(x, hidden, cell, starts):
        return lstm(x[None], (hidden, cell), starts[None])[1]

    tachy.export_c(step, [X, X, X, 1 - starts], tmp_path / "model.c")
    subprocess.run(["cc", "-shared", "-fPIC", "model.c", "-o", "model.so", "-lm"], cwd=tmp_path, check=True)
    arrays = [X / 7, X / 5, X / 3, starts, np.zeros_like(X), np.zeros_like(X)]
    ctypes.CDLL(tmp_path / "model.so").model_forward(*(array.ctypes for array in arrays))
    kept = 1 - starts[:, None]
    _, expected = lstm(X[None] / 7, (kept * X / 5, kept * X / 3))
    np.testing.assert_allclose(arrays[4:], expected, atol=1e-6)


def test_export_onnx_takes_a_module(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    net = nn.Mlp([3, 8, 2], "tanh", tachy.Rng(0))
    tachy.export_onnx(net, [X], tmp_path / "net.onnx", input_names=["x"], output_names=["y"])
    batch = np.linspace(-1, 1, 15, dtype=np.float32).reshape(5, 3)
    (y,) = runtime.InferenceSession(tmp_path / "net.onnx").run(["y"], {"x": batch})
    np.testing.assert_allclose(y, net(batch), atol=1e-6)
    with pytest.raises(TypeError, match="example_inputs must be a list"):
        tachy.export_onnx(net, X, tmp_path / "net.onnx")
