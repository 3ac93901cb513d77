"""Distributions against NumPy."""

import numpy as np
import pytest
import tachy
from numpy.testing import assert_allclose, assert_array_equal
from tachy import nn

MEAN, STDDEV, VALUE = np.array([0.5, -1.0]), np.array([2.0, 0.25]), np.array([[0.1, -0.7], [0.9, 0.3]])


def log_density(x):
    return -(((x - MEAN) / STDDEV) ** 2) / 2 - np.log(STDDEV * np.sqrt(2 * np.pi))


def test_normal():
    for normal in (nn.Normal(MEAN, STDDEV), nn.Normal.with_log_stddev(MEAN, np.log(STDDEV))):
        assert_allclose([normal.mean, normal.stddev, normal.log_stddev], [MEAN, STDDEV, np.log(STDDEV)])
        assert_allclose(normal.log_prob(VALUE), log_density(VALUE))
        assert_allclose(normal.entropy(), np.log(2 * np.pi * np.e * STDDEV**2) / 2)
        expected = np.log(3 / STDDEV) + (STDDEV**2 + (MEAN - 1) ** 2) / 18 - 0.5
        assert_allclose(nn.kl_divergence(normal, nn.Normal(1.0, 3.0)), expected)


def test_a_normal_sample_is_reparameterised():
    mean, stddev = nn.Parameter(MEAN), nn.Parameter(STDDEV)
    sample = nn.Normal(mean, stddev).sample(tachy.Rng(1))
    noise = tachy.Rng(1).normal([2]).numpy()
    assert_allclose(sample, MEAN + STDDEV * noise, rtol=1e-6)
    assert_allclose(tachy.grad(tachy.sum(sample), [mean, stddev]), [[1, 1], noise], rtol=1e-6)


def test_squashed_normal():
    squashed = nn.SquashedNormal(nn.Normal(MEAN, STDDEV))
    assert_allclose(squashed.median, np.tanh(MEAN))
    assert_allclose(squashed.log_prob(VALUE), log_density(np.arctanh(VALUE)) - np.log1p(-(VALUE**2)))
    assert_allclose(squashed.from_noise(VALUE).value, np.tanh(MEAN + STDDEV * VALUE))
    value, log_prob = squashed.sample(tachy.Rng(0))
    assert_allclose(log_prob, log_density(np.arctanh(value.numpy())) - np.log1p(-(value.numpy() ** 2)))


def test_categorical():
    probs = np.array([0.2, 0.5, 0.3])
    categorical = nn.Categorical(np.append(np.log(probs) + 3, -np.inf))
    assert_allclose(categorical.probs, [*probs, 0])
    assert categorical.mode.item() == 1
    assert_allclose(categorical.log_prob(2), np.log(0.3))
    assert_allclose(categorical.entropy(), -probs @ np.log(probs))
    assert_allclose(nn.kl_divergence(categorical, nn.Categorical(np.zeros(4))), probs @ np.log(4 * probs))
    assert_array_equal(categorical.quantile([0.1, 0.6, 0.999]), [0, 1, 2])
    samples = nn.Categorical(np.tile(categorical.log_probs.numpy(), (5000, 1))).sample(tachy.Rng(0))
    assert_allclose(np.bincount(samples.numpy()) / 5000, probs, atol=0.03)
    with pytest.raises(TypeError):
        nn.kl_divergence(categorical, nn.Normal(MEAN, STDDEV))


def test_float64_arrays_do_not_promote_a_network():
    weight, rng = nn.Parameter(MEAN), tachy.Rng(0)
    learned, fixed, choice = nn.Normal(weight, 0.5), nn.Normal(MEAN, STDDEV), nn.Categorical(MEAN)
    results = [
        learned.sample(rng),
        learned.log_prob(VALUE),
        fixed.log_prob(weight),
        weight * fixed.sample(rng) * fixed.stddev * fixed.entropy(),
        weight * choice.probs * choice.log_probs * choice.entropy() * choice.log_prob(0),
        nn.kl_divergence(learned, fixed),
        nn.kl_divergence(fixed, learned),
        nn.kl_divergence(choice, nn.Categorical(weight)),
        nn.SquashedNormal(learned).log_prob(VALUE),
        *nn.SquashedNormal(learned).from_noise(VALUE),
    ]
    assert [each.dtype for each in results] == [tachy.float32] * len(results)


@pytest.mark.parametrize("choice", [1, [[0], [1]], [0.0, 1.0]])
def test_categorical_needs_a_choice_for_each_row(choice):
    with pytest.raises(tachy.InputError, match="one int64 choice for each row"):
        nn.Categorical(VALUE).log_prob(choice)
