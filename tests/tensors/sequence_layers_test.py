"""Embedding, the recurrent layers, Conv1d, ConvTranspose2d and GroupNorm."""

import copy
import pickle

import numpy as np
import pytest
import tachy
from hypothesis import given
from hypothesis import strategies as st
from properties import check, seeded, tensors
from tachy import nn


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(from_input, from_state, h, c):
    i, f, g, o = np.split(from_input + from_state, 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(from_input, from_state, h):
    (xr, xz, xn), (hr, hz, hn) = np.split(from_input, 3, -1), np.split(from_state, 3, -1)
    z = sigmoid(xz + hz)
    return ((1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * h,)


def naive_recurrence(step, weights, layers, directions, x, *first):
    last = []
    for layer in range(layers):
        outputs = np.zeros((*x.shape[:2], directions, first[0].shape[-1]))
        for direction, suffix in enumerate([f"_l{layer}", f"_l{layer}_reverse"][:directions]):
            state = [part[len(last)] for part in first]
            for t in range(len(x))[:: -1 if direction else 1]:
                from_input = x[t] @ weights["weight_ih" + suffix].T + weights["bias_ih" + suffix]
                from_state = state[0] @ weights["weight_hh" + suffix].T + weights["bias_hh" + suffix]
                state = step(from_input, from_state, *state)
                outputs[t, :, direction] = state[0]
            last.append(state)
        x = np.concatenate(np.moveaxis(outputs, 2, 0), -1)
    return [x, *map(np.stack, zip(*last, strict=True))]


@pytest.mark.parametrize("kind", [nn.Lstm, nn.Gru])
@seeded
@given(
    data=st.data(),
    length=st.integers(0, 6),
    batch=st.integers(0, 3),
    layers=st.integers(1, 2),
    directions=st.integers(1, 2),
)
def test_recurrent_layers(kind, data, length, batch, layers, directions):
    net = kind(3, 5, tachy.Rng(0), layers=layers, bidirectional=directions == 2)
    weights = {name: value.numpy() for name, value in net.state().items()}
    x = data.draw(tensors((length, batch, 3), ["float32"]))
    state = [
        data.draw(tensors((layers * directions, batch, 5), ["float32"]))
        for _ in range(2 if kind is nn.Lstm else 1)
    ]

    def run(x, *state):
        outputs, last = net(x, state if kind is nn.Lstm else state[0])
        return [outputs, *(last if kind is nn.Lstm else [last])]

    step = lstm_step if kind is nn.Lstm else gru_step
    check(run, lambda *given: naive_recurrence(step, weights, layers, directions, *given), x, *state)


def test_a_compiled_step_carries_the_state():
    lstm = nn.Lstm(2, 4, tachy.Rng(0))
    x = np.random.default_rng(0).normal(size=(5, 3, 2))
    whole, _ = lstm(x)
    assert whole.dtype == tachy.float32
    step = tachy.compile(lambda x, state: lstm(x, state))
    state = None
    for t in range(5):
        outputs, state = step(x[t : t + 1], state)
        np.testing.assert_allclose(outputs.numpy()[0], whole.numpy()[t], atol=1e-6)
    with pytest.raises(ValueError, match=r"a pair, \(hidden, cell\)"):
        lstm(x, [state[0]])


@pytest.mark.parametrize("kind", [nn.Lstm, nn.Gru])
@pytest.mark.parametrize("dtype", [bool, np.float32, np.float64])
def test_an_episode_starts_from_zeros(kind, dtype):
    net = kind(2, 4, tachy.Rng(0))
    x = np.random.default_rng(0).normal(size=(5, 2, 2))
    starts = np.zeros((5, 2), dtype)
    starts[3, 1] = 1
    expected = net(x)[0].numpy().copy()
    expected[3:, 1] = net(x[3:])[0].numpy()[:, 1]
    outputs, _ = net(x, starts=starts)
    assert outputs.dtype == tachy.float32
    np.testing.assert_allclose(outputs, expected, atol=1e-6)


def test_layers_apply_their_ops():
    rng = tachy.Rng(0)
    embedding = nn.Embedding(5, 3, rng)
    np.testing.assert_array_equal(embedding([[4, 0]]), embedding.weight.numpy()[np.array([[4, 0]])])
    options = {"stride": 3, "padding": 1, "dilation": 2, "groups": 2}
    conv, x = nn.Conv1d(4, 6, 3, rng, **options), rng.normal([2, 4, 11])
    np.testing.assert_array_equal(conv(x), tachy.conv1d(x, conv.weight, **options) + conv.bias.reshape(6, 1))
    options["output_padding"] = (2, 0)
    up, x = nn.ConvTranspose2d(4, 6, (2, 3), rng, **options), rng.normal([2, 4, 3, 3])
    np.testing.assert_array_equal(
        up(x), tachy.conv_transpose2d(x, up.weight, **options) + up.bias.reshape(6, 1, 1)
    )
    norm = nn.GroupNorm(2, 4, epsilon=0.5)
    norm.load_state({"weight": rng.normal([4]), "bias": rng.normal([4])})
    np.testing.assert_array_equal(norm(x), tachy.group_norm(x, 2, norm.weight, norm.bias, 0.5))


def test_copies_of_a_recurrent_layer_have_its_weights():
    gru = nn.Gru(2, 3, tachy.Rng(1), layers=2)
    x = tachy.ones([4, 1, 2])
    expected = gru(x)[0].numpy()
    copies = copy.deepcopy(gru), pickle.loads(pickle.dumps(gru))
    gru.weight_hh_l1.assign(0)
    assert not np.array_equal(gru(x)[0], expected)
    for other in copies:
        np.testing.assert_array_equal(other(x)[0], expected)
