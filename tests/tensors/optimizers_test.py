"""Optimisers, clipping and schedules against NumPy."""

import numpy as np
import pytest
import tachy
from numpy.testing import assert_allclose, assert_array_equal
from tachy import nn

START = np.array([1.0, -2.0, 3.0])
GRADIENTS = np.random.default_rng(0).normal(size=(5, 3))


def sgd(learning_rate=1e-3, momentum=0, nesterov=False, weight_decay=0):
    x, velocity = START, 0
    for gradient in GRADIENTS:
        gradient = gradient + weight_decay * x
        velocity = momentum * velocity + gradient
        x = x - learning_rate * (gradient + momentum * velocity if nesterov else velocity)
    return x


def adam(learning_rate=1e-3, beta1=0.9, beta2=0.999, epsilon=1e-8, weight_decay=0, decoupled_decay=0):
    x, mean, square = START, 0, 0
    for step, gradient in enumerate(GRADIENTS, 1):
        gradient = gradient + weight_decay * x
        mean, square = beta1 * mean + (1 - beta1) * gradient, beta2 * square + (1 - beta2) * gradient**2
        change = mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + epsilon)
        x = x - learning_rate * (change + decoupled_decay * x)
    return x


def adamw(weight_decay=1e-2, **options):
    return adam(decoupled_decay=weight_decay, **options)


def rmsprop(learning_rate=1e-2, alpha=0.99, epsilon=1e-8, weight_decay=0, momentum=0):
    x, square, velocity = START, 0, 0
    for gradient in GRADIENTS:
        gradient = gradient + weight_decay * x
        square = alpha * square + (1 - alpha) * gradient**2
        velocity = momentum * velocity + gradient / (np.sqrt(square) + epsilon)
        x = x - learning_rate * velocity
    return x


class Momentum(nn.Optimizer):
    def __init__(self, parameters, learning_rate, momentum):
        super().__init__(parameters, learning_rate)
        self.momentum = momentum
        self.velocities = self.add_moments("velocity")

    def update(self, gradients):
        for parameter, velocity, gradient in zip(self.parameters(), self.velocities, gradients, strict=True):
            velocity.assign(self.momentum * velocity + gradient)
            parameter.assign(parameter - self.rate_tensor().to(parameter.dtype) * velocity)


ADAM_OPTIONS = {"learning_rate": 0.1, "beta1": 0.5, "beta2": 0.7, "epsilon": 0.01, "weight_decay": 0.2}
CASES = [
    (nn.Sgd, sgd, {}),
    (nn.Sgd, sgd, {"learning_rate": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.2}),
    (nn.Adam, adam, {}),
    (nn.Adam, adam, ADAM_OPTIONS),
    (nn.AdamW, adamw, {}),
    (nn.AdamW, adamw, ADAM_OPTIONS),
    (nn.RmsProp, rmsprop, {}),
    (
        nn.RmsProp,
        rmsprop,
        {"learning_rate": 0.1, "alpha": 0.7, "epsilon": 0.01, "weight_decay": 0.2, "momentum": 0.5},
    ),
    (Momentum, sgd, {"learning_rate": 0.1, "momentum": 0.8}),
]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("kind", "formula", "options"), CASES)
def test_rules_hold_across_a_saved_state(kind, formula, options, compiled):
    x, state = tachy.tensor(START), None
    for gradients in (GRADIENTS[:2], GRADIENTS[2:]):
        optimizer = kind([x], **options)
        if state:
            optimizer.load_state(state)
        step = tachy.compile(optimizer.step) if compiled else optimizer.step
        for gradient in gradients:
            step([tachy.tensor(gradient)])
        state = {name: value.numpy() for name, value in optimizer.state().items()}
    assert_allclose(x, formula(**options), rtol=1e-12)
    assert state["steps"] == 5


def test_dicts_are_matched_by_name():
    a, b = nn.Parameter([1.0]), nn.Parameter([1.0])
    optimizer = nn.Sgd({"b": b, "a": a}, learning_rate=1)
    optimizer.step({"a": np.array([1.0]), "b": np.array([2.0])})
    assert (a.item(), b.item()) == (0, -1)
    optimizer.step(tachy.grad(tachy.sum(3 * a + 5 * b), optimizer.parameters()))
    assert (a.item(), b.item(), a.dtype) == (-3, -6, tachy.float32)
    for step, message in [
        (lambda: optimizer.step({"a": a}), "'b' is missing"),
        (lambda: optimizer.step({"a": a, "b": b, "c": a}), "'c' is unexpected"),
        (lambda: optimizer.step([a]), "2 parameters but 1 gradients"),
        (lambda: nn.Sgd([a]).step({"a": a}), "have no names"),
        (lambda: optimizer.minimize(tachy.ones([])), "depends on none"),
    ]:
        with pytest.raises(tachy.InputError, match=message):
            step()
    assert (a.item(), b.item()) == (-3, -6)


def test_what_would_train_nothing_is_refused():
    for call in (lambda: nn.Adam([np.ones(2)]), lambda: nn.polyak_update([np.ones(2)], [np.ones(2)], 0.5)):
        with pytest.raises(TypeError, match="a tensor to write into"):
            call()
    with pytest.raises(TypeError, match="must define update"):
        nn.Optimizer([tachy.ones([1])], 0.1)
    with pytest.raises(AttributeError):
        nn.Adam([tachy.ones([1])]).lr = 0.1


def test_a_compiled_step_follows_the_learning_rate():
    x = nn.Parameter(0.0)
    optimizer = nn.Sgd([x])
    step = tachy.compile(lambda: optimizer.minimize(-x))
    for rate in range(10):
        optimizer.learning_rate = rate
        step()
    assert (x.item(), optimizer.learning_rate) == (45, 9)

    tachy.compile(lambda rate: optimizer.set_learning_rate(rate))(tachy.tensor(0.5))
    step()
    assert x.item() == 45.5
    with pytest.raises(tachy.InputError, match="at least 0"):
        optimizer.set_learning_rate(np.float32(-1))
    with pytest.raises(tachy.InputError, match="would be frozen"):
        tachy.compile(lambda: optimizer.set_learning_rate(0.1))()


def test_clipping_keeps_the_container():
    named = {"b": tachy.tensor([3.0, 0.0]), "a": tachy.tensor([-4.0])}
    assert nn.global_norm(named).item() == nn.global_norm(named.values()).item() == 5
    clipped = nn.clip_by_norm(named, 1)
    assert list(clipped) == ["b", "a"]
    assert_allclose(np.concatenate([each.numpy() for each in clipped.values()]), [0.6, 0, -0.8], rtol=1e-6)
    assert [each.tolist() for each in nn.clip_by_norm(list(named.values()), 6)] == [[3, 0], [-4]]
    assert [each.tolist() for each in nn.clip_by_value(list(named.values()), 3.5)] == [[3, 0], [-3.5]]


def test_polyak_update():
    targets = {"a": tachy.tensor([4.0]), "b": tachy.tensor([8.0])}
    nn.polyak_update(targets, {"b": tachy.tensor([0.0]), "a": tachy.tensor([8.0])}, 0.25)
    assert [each.item() for each in targets.values()] == [5, 6]
    nn.polyak_update(list(targets.values()), [np.ones(1), np.zeros(1)], tau=0.5)
    assert [each.item() for each in targets.values()] == [3, 3]


def test_schedules():
    steps = np.arange(12)
    done = np.minimum(steps / 8, 1)

    def values(schedule):
        return [schedule(step) for step in range(12)]

    assert_allclose(values(nn.linear_schedule(3, 1, 8)), 3 - 2 * done)
    assert_allclose(values(nn.cosine_schedule(3, 1, 8)), 2 + np.cos(np.pi * done))
    assert_array_equal(values(nn.step_schedule(4, [2, 5], 0.5)), [4] * 2 + [2] * 3 + [1] * 7)
    assert_allclose(values(nn.with_warmup(lambda step: step, 4)), steps * np.minimum((steps + 1) / 4, 1))
    with pytest.raises(tachy.InputError, match="at least 1 step"):
        nn.with_warmup(nn.linear_schedule(1, 0, 5), -1)


@pytest.mark.parametrize("wrap", [lambda function: function, tachy.compile])
def test_minimize_calls_an_overridden_step(wrap):
    class Clipped(nn.Sgd):
        def step(self, gradients):
            super().step(nn.clip_by_value(gradients, 1))

    x = nn.Parameter([0.0])
    sgd = Clipped({"x": x}, 0.5)
    step = wrap(lambda: sgd.minimize(100 * x.sum()))
    for _ in range(3):
        step()
    assert x.tolist() == [-1.5]
