"""BatchRenorm and the quantile Huber loss against NumPy."""

import copy

import numpy as np
import tachy
from numpy.testing import assert_allclose
from tachy import nn


def test_batch_renorm_follows_the_paper():
    norm = nn.BatchRenorm(3, epsilon=0.1, momentum=0.2, warmup_steps=1)
    step = tachy.compile(norm)
    mean, variance = np.zeros(3), np.ones(3)
    for i, x in enumerate(np.random.default_rng(0).normal([0, 1, 9], [1, 20, 0.01], (4, 8, 3))):
        spread, running_spread = np.sqrt(x.var(0, ddof=1) + 0.1), np.sqrt(variance + 0.1)
        r = np.clip(spread / running_spread, 1 / 3, 3) if i > 1 else 1
        d = np.clip((x.mean(0) - mean) / running_spread, -5, 5) if i > 1 else 0
        assert_allclose(step(x), (x - x.mean(0)) / spread * r + d, atol=1e-4)
        mean, variance = 0.8 * mean + 0.2 * x.mean(0), 0.8 * variance + 0.2 * x.var(0, ddof=1)
    other = copy.deepcopy(norm)
    other.eval()
    assert_allclose(other(x), (x - mean) / np.sqrt(variance + 0.1), atol=1e-4)


def test_quantile_huber_loss_is_the_mean_over_pairs():
    rng = np.random.default_rng(0)
    quantiles, targets = rng.normal(size=(4, 2, 25)), rng.normal(size=(4, 46))
    u = targets[:, None, None] - quantiles[..., None]
    weights = np.abs((np.arange(25)[:, None] + 0.5) / 25 - (u < 0))
    expected = (weights * np.where(np.abs(u) < 1, u**2 / 2, np.abs(u) - 0.5)).mean((1, 2, 3))
    loss = nn.quantile_huber_loss(tachy.tensor(quantiles).to(tachy.float32), targets)
    assert loss.dtype == tachy.float32
    assert_allclose(loss, expected, 1e-5)
