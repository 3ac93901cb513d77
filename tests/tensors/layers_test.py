"""Layers, initialisers and losses against NumPy."""

import math

import numpy as np
import pytest
import tachy
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from tachy import nn

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "tanh": np.tanh,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def randomised(layer):
    """Gives the layer random parameters, and returns them as arrays."""
    for seed, parameter in enumerate(layer.parameters(), 1):
        parameter.assign(normal(*parameter.shape, seed=seed))
    return [parameter.numpy() for parameter in layer.parameters()]


def check(actual, expected):
    assert actual.shape == np.shape(expected)
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_mlp(activation):
    net, x = nn.Mlp([3, 5, 2], activation, tachy.Rng(0)), normal(2, 4, 3)
    w0, b0, w1, b1 = randomised(net)
    check(net(x), ACTIVATIONS[activation](x @ w0.T + b0) @ w1.T + b1)


def test_norms():
    x = normal(4, 6)
    layer = nn.LayerNorm(6, epsilon=0.5)
    weight, bias = randomised(layer)
    check(layer(x), (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5) * weight + bias)
    layer = nn.RmsNorm(6, epsilon=0.25)
    (weight,) = randomised(layer)
    check(layer(x), x / np.sqrt((x**2).mean(1, keepdims=True) + 0.25) * weight)


def test_batch_norm():
    layer, x = nn.BatchNorm(3, epsilon=0.1, momentum=0.25), normal(8, 3)
    weight, bias = randomised(layer)
    check(layer(x), (x - x.mean(0)) / np.sqrt(x.var(0) + 0.1) * weight + bias)
    mean, variance = 0.25 * x.mean(0), 0.75 + 0.25 * x.var(0, ddof=1)
    check(layer.running_mean, mean)
    check(layer.eval()(x), (x - mean) / np.sqrt(variance + 0.1) * weight + bias)
    assert layer.num_batches_tracked.item() == 1


def test_conv2d():
    layer = nn.Conv2d(4, 6, (3, 2), tachy.Rng(0), stride=(2, 1), padding=(1, 0), dilation=(1, 2), groups=2)
    weight, bias = randomised(layer)
    x = normal(2, 4, 7, 6)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)]).reshape(2, 2, 2, 9, 6)
    windows = sliding_window_view(padded, (3, 3), (3, 4))[..., ::2, :, :, ::2]
    expected = np.einsum("ngchwij,gocij->ngohw", windows, weight.reshape(2, 3, 2, 3, 2))
    check(layer(x), expected.reshape(2, 6, 4, 4) + bias[:, None, None])


def test_dropout():
    layer, x = nn.Dropout(0.25, tachy.Rng(0)), np.ones(10_000, np.float32)
    saved = tachy.snapshot(layer.state())
    first = layer(x).numpy()
    assert_allclose(np.unique(first), [0, 4 / 3])
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.02)
    assert not np.array_equal(layer(x), first)
    layer.load_state(saved)
    assert_array_equal(layer(x), first)
    assert_array_equal(layer.eval()(x), x)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: nn.Linear(3, 3, rng),
        lambda rng: nn.Mlp([3, 3], "relu", rng),
        lambda rng: nn.LayerNorm(3),
        lambda rng: nn.RmsNorm(3),
        lambda rng: nn.BatchNorm(3),
        lambda rng: nn.Conv2d(3, 3, 1, rng),
        lambda rng: nn.Sequential(nn.Dropout(0.5, rng), nn.Linear(3, 3, rng)),
    ],
)
def test_float64_does_not_promote_a_layer(make):
    layer, x = make(tachy.Rng(0)), normal(2, 3, 3, 3)
    assert layer(x).dtype == tachy.float32
    with pytest.raises(tachy.InputError, match="float64 tensor meets a float32 parameter"):
        layer(tachy.tensor(x))
    assert layer.to(tachy.float64)(x).dtype == tachy.float64


def test_bad_arguments_are_named():
    rng = tachy.Rng(0)
    for call, message in [
        (lambda: nn.Linear(0, 2, rng), "sizes must be at least 1"),
        (lambda: nn.Linear(2, 2, rng)(np.ones(3)), r"last size of the input must be 2: input \[3\]"),
        (lambda: nn.Linear(2, 2, rng, init="xavier"), "glorot"),
        (lambda: nn.Mlp([2, 2], "swish", rng), "silu"),
        (lambda: nn.mse_loss(np.ones((3, 1)), np.ones(3)), r"\[3, 1\] and \[3\]"),
        (lambda: nn.l1_loss([1.0], [1.0], "average"), "mean"),
    ]:
        with pytest.raises(tachy.InputError, match=message):
            call()


def test_initialisers():
    rng, shape = tachy.Rng(0), (100, 50, 2)
    for init, variance in {"pytorch": 1 / 300, "glorot": 2 / 300, "he": 2 / 100}.items():
        assert nn.initial_weights(shape, init, rng, gain=2).numpy().var() == pytest.approx(
            4 * variance, rel=0.05
        )
    assert 0.09 < np.abs(nn.initial_bias(shape, "pytorch", rng).numpy()).max() <= 0.1
    hidden, last = nn.Mlp([8, 4, 2], "tanh", rng, init="orthogonal").layers
    for layer, square in [(hidden, 2), (last, 1), (nn.Linear(5, 3, rng, init="orthogonal", gain=3), 9)]:
        check(layer.weight @ layer.weight.numpy().T, square * np.eye(layer.weight.shape[0]))
        assert not layer.bias.numpy().any()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_losses(reduction):
    reduce = {"mean": np.mean, "sum": np.sum, "none": np.asarray}[reduction]
    a, b, labels = normal(5, 3), normal(5, 3, seed=1), np.array([0, 2, 1, 1, 0], np.int32)
    prediction, error = tachy.tensor(a, tachy.float32), np.abs(a - b)
    sigmoid, target = ACTIVATIONS["sigmoid"](a), ACTIVATIONS["sigmoid"](b)
    surprise = np.log(np.exp(a).sum(1, keepdims=True)) - a
    for loss, arguments, expected in [
        (nn.mse_loss, [b], error**2),
        (nn.l1_loss, [b], error),
        (nn.huber_loss, [b, 0.5], np.where(error < 0.5, error**2 / 2, 0.5 * (error - 0.25))),
        (nn.cross_entropy, [labels], surprise[range(5), labels]),
        (nn.cross_entropy, [labels, 0.2], 0.8 * surprise[range(5), labels] + 0.2 * surprise.mean(1)),
        (
            nn.binary_cross_entropy_with_logits,
            [target],
            -target * np.log(sigmoid) - (1 - target) * np.log1p(-sigmoid),
        ),
    ]:
        actual = loss(prediction, *arguments, reduction=reduction)
        assert actual.dtype == tachy.float32
        check(actual, reduce(expected))
