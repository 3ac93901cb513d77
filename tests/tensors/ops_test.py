"""Every op against NumPy: values and gradients, over shapes, types and strides, eager and compiled."""

import math
import operator

import numpy as np
import pytest
import tachy
from hypothesis import given
from hypothesis import strategies as st
from properties import FLOATS, NUMBERS, TYPES, axis_of, broadcastable, check, seeded, shapes, tensors

erf = np.vectorize(math.erf, otypes=[float])
PROMOTION = ["bool", "uint8", "int64", "bfloat16", "float32", "float64"]
SIGNED = [*FLOATS, "int64"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def logsumexp(x, axis, keepdims):
    with np.errstate(divide="ignore"):  # for an empty axis
        return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def standardised(x, axis, epsilon):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


# For each op: NumPy's version, and the range of its argument.
UNARY = {
    **{name: (getattr(np, name), -3, 3) for name in ["abs", "sign", "floor", "ceil", "round", "square"]},
    **{
        name: (getattr(np, name), -3, 3)
        for name in ["exp", "expm1", "sin", "cos", "tanh", "isnan", "isfinite"]
    },
    **{name: (getattr(np, name), 0.1, 9) for name in ["sqrt", "log", "log1p"]},
    "rsqrt": (lambda x: 1 / np.sqrt(x), 0.1, 9),
    "atanh": (np.arctanh, -0.9, 0.9),
    "erf": (erf, -3, 3),
    "sigmoid": (sigmoid, -9, 9),
    "softplus": (lambda x: np.logaddexp(0, x), -9, 9),
    "relu": (lambda x: np.maximum(x, 0), -3, 3),
    "leaky_relu": (lambda x: np.where(x > 0, x, 0.01 * x), -3, 3),
    "elu": (lambda x: np.where(x > 0, x, np.expm1(x)), -3, 3),
    "silu": (lambda x: x * sigmoid(x), -3, 3),
    "gelu": (lambda x: x * (1 + erf(x / math.sqrt(2))) / 2, -3, 3),
    "clone": (np.copy, -3, 3),
    "zeros_like": (np.zeros_like, -3, 3),
    "ones_like": (np.ones_like, -3, 3),
}


@pytest.mark.parametrize("name", UNARY)
@seeded
@given(data=st.data())
def test_unary(name, data):
    reference, low, high = UNARY[name]
    x = data.draw(tensors(shapes(), SIGNED if name == "softplus" else NUMBERS, low, high))
    result = check(getattr(tachy, name), reference, x)
    if x.dtype.is_floating and not name.startswith("is"):
        assert result.dtype == x.dtype


BINARY = {
    **{name: (getattr(operator, name),) * 2 for name in ["add", "sub", "mul", "truediv", "pow"]},
    **{name: (getattr(operator, name),) * 2 for name in ["eq", "ne", "lt", "le", "gt", "ge"]},
    "minimum": (tachy.minimum, np.minimum),
    "maximum": (tachy.maximum, np.maximum),
}


def distinct(*inputs):
    """Shifts each floating-point tensor by another amount, so that equal draws do not tie."""
    return [tachy.detach(x + 0.013 * i) if i and x.dtype.is_floating else x for i, x in enumerate(inputs)]


@pytest.mark.parametrize("name", BINARY)
@seeded
@given(data=st.data())
def test_binary(name, data):
    low = 0.5 if name in ("truediv", "pow") else -3
    a, b = distinct(*(data.draw(tensors(shape, NUMBERS, low)) for shape in data.draw(broadcastable(2))))
    result = check(*BINARY[name], a, b)
    if name in ("add", "sub", "mul", "minimum", "maximum"):
        assert result.dtype.name == max(a.dtype.name, b.dtype.name, key=PROMOTION.index)


@pytest.mark.parametrize("name", BINARY)
@seeded
@given(x=tensors(shapes(), SIGNED, 0.5), number=st.sampled_from([2, 1.5]), reflected=st.booleans())
def test_binary_with_a_number(name, x, number, reflected):
    function, reference = (lambda x, f=f: f(number, x) if reflected else f(x, number) for f in BINARY[name])
    result = check(function, reference, x)
    assert not x.dtype.is_floating or result.dtype in (x.dtype, tachy.bool)


@seeded
@given(data=st.data(), function=st.sampled_from([operator.and_, operator.or_, operator.xor]))
def test_logic(data, function):
    a, b = (data.draw(tensors(shape, ["bool"])) for shape in data.draw(broadcastable(2)))
    assert check(function, function, a, b).dtype == tachy.bool
    check(operator.invert, np.logical_not, a)


@seeded
@given(x=tensors(shapes(), SIGNED), dtype=st.sampled_from([*SIGNED, "bool"]))
def test_negation_and_conversion(x, dtype):
    check(operator.neg, operator.neg, x)
    assert (
        check(lambda x: x.to(dtype), lambda x: x if dtype in FLOATS else x.astype(dtype), x).dtype.name
        == dtype
    )


@seeded
@given(data=st.data())
def test_ternary(data):
    sizes = data.draw(broadcastable(3))
    a, b, c = distinct(*(data.draw(tensors(shape)) for shape in sizes))
    check(tachy.where, np.where, data.draw(tensors(sizes[0], ["bool"])), b, c)
    check(tachy.lerp, lambda a, b, c: a + c * (b - a), a, b, c)
    check(tachy.clamp, np.clip, a, b, c)
    check(lambda x: tachy.clamp(x, high=1), lambda x: np.minimum(x, 1), a)


# For each op: NumPy's version, and the least size of an axis that it can reduce.
REDUCTIONS = {
    "sum": (np.sum, 0),
    "any": (np.any, 0),
    "all": (np.all, 0),
    "mean": (np.mean, 1),
    "max": (np.max, 1),
    "min": (np.min, 1),
    "variance": (lambda x, axis, keepdims: np.var(x, axis, ddof=1, keepdims=keepdims), 2),
    "stddev": (lambda x, axis, keepdims: np.std(x, axis, ddof=1, keepdims=keepdims), 2),
    "norm": (lambda x, axis, keepdims: np.sqrt(np.sum(x * x, axis, keepdims=keepdims)), 0),
    "logsumexp": (logsumexp, 1),
}


@pytest.mark.parametrize("name", REDUCTIONS)
@seeded
@given(data=st.data(), keepdims=st.booleans())
def test_reduction(name, data, keepdims):
    reference, least = REDUCTIONS[name]
    x = data.draw(tensors(shapes(1, min_side=least), TYPES))
    several = st.lists(st.integers(0, x.ndim - 1), min_size=1, unique=True).map(tuple)
    axis = data.draw(axis_of(x) | several | st.none())
    check(
        lambda x: getattr(tachy, name)(x, axis=axis, keepdims=keepdims),
        lambda x: reference(x, axis, keepdims=keepdims),
        x,
    )


ALONG_AN_AXIS = {
    "argmax": (np.argmax, 1),
    "argmin": (np.argmin, 1),
    "cumsum": (np.cumsum, 0),
    "flip": (np.flip, 0),
    "softmax": (lambda x, axis: np.exp(x - logsumexp(x, axis, True)), 0),
    "log_softmax": (lambda x, axis: x - logsumexp(x, axis, True), 0),
    "unsqueeze": (np.expand_dims, 0),
}


@pytest.mark.parametrize("name", ALONG_AN_AXIS)
@seeded
@given(data=st.data())
def test_along_an_axis(name, data):
    reference, least = ALONG_AN_AXIS[name]
    x = data.draw(tensors(shapes(1, min_side=least), NUMBERS))
    axis = data.draw(axis_of(x))
    check(lambda x: getattr(x, name)(axis=axis), lambda x: reference(x, axis), x)


@seeded
@given(data=st.data(), sizes=shapes(3, 3), vectors=st.tuples(st.booleans(), st.booleans()))
def test_matmul(data, sizes, vectors):
    rows, inner, columns = sizes
    left, right = (shape[-2:] for shape in data.draw(broadcastable(2)))
    a = data.draw(tensors((inner,) if vectors[0] else (*left, rows, inner)))
    b = data.draw(tensors((inner,) if vectors[1] else (*right, inner, columns)))
    check(operator.matmul, np.matmul, a, b)


@seeded
@given(data=st.data(), batch=shapes(0, 2), size=st.sampled_from([3, 8, 19]), dtype=st.sampled_from(FLOATS))
def test_norms(data, batch, size, dtype):
    x, weight, bias = (data.draw(tensors(shape, [dtype])) for shape in [(*batch, size), (size,), (size,)])
    check(tachy.layer_norm, lambda x, w, b: standardised(x, -1, 1e-5) * w + b, x, weight, bias)
    check(tachy.layer_norm, lambda x: standardised(x, -1, 1e-5), x)
    check(tachy.rms_norm, lambda x, w: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w, x, weight)


@seeded
@given(data=st.data(), x=tensors(shapes(1), TYPES))
def test_views(data, x):
    order, first, second = (
        data.draw(st.permutations(range(x.ndim))),
        data.draw(axis_of(x)),
        data.draw(axis_of(x)),
    )
    shape = tuple(x.shape[axis] for axis in order)
    check(lambda x: x.permute(*order), lambda x: x.transpose(order), x)
    check(lambda x: x.transpose(first, second), lambda x: x.swapaxes(first, second), x)
    check(lambda x: x.T, lambda x: x.T, x)
    check(lambda x: x.reshape(shape), lambda x: x.reshape(shape), x)
    check(lambda x: x.flatten(first), lambda x: x.reshape(*x.shape[:first], math.prod(x.shape[first:])), x)
    check(lambda x: x.unsqueeze(first).squeeze(first), np.copy, x)
    check(lambda x: x.broadcast_to((2, *x.shape)), lambda x: np.broadcast_to(x, (2, *x.shape)), x)


@seeded
@given(
    data=st.data(),
    x=tensors(shapes(1), TYPES),
    bounds=st.tuples(*[st.integers(-6, 6)] * 2),
    step=st.integers(1, 3),
)
def test_slice_and_split(data, x, bounds, step):
    axis = data.draw(axis_of(x))
    entries = np.arange(x.shape[axis])[bounds[0] : bounds[1] : step]
    check(lambda x: tachy.slice(x, axis, *bounds, step), lambda x: np.take(x, entries, axis), x)
    cut = data.draw(st.integers(0, x.shape[axis]))
    check(lambda x: x.split([cut, x.shape[axis] - cut], axis), lambda x: np.split(x, [cut], axis), x)


def resized(shape, axis, size):
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


@seeded
@given(data=st.data(), a=tensors(shapes(1), TYPES), size=st.integers(0, 3))
def test_joining(data, a, size):
    axis = data.draw(axis_of(a))
    b, c = data.draw(tensors(resized(a.shape, axis, size), TYPES)), data.draw(tensors(a.shape, TYPES))
    check(lambda *parts: tachy.concatenate(parts, axis), lambda *parts: np.concatenate(parts, axis), a, b, c)
    check(lambda *parts: tachy.stack(parts, axis), lambda *parts: np.stack(parts, axis), a, c)


@seeded
@given(data=st.data(), x=tensors(shapes(1, 3, min_side=1), SIGNED), size=st.integers(0, 5))
def test_lookups(data, x, size):
    axis = data.draw(axis_of(x))
    count = x.shape[axis]
    index = data.draw(tensors(resized(x.shape, axis, size), ["int64"], 0, count - 1))
    check(lambda x, i: tachy.gather(x, axis, i), lambda x, i: np.take_along_axis(x, i, axis), x, index)

    def scatter_add(x, index, values):
        total, places = x.copy(), list(np.indices(index.shape))
        places[axis] = index
        np.add.at(total, tuple(places), values)
        return total

    values = data.draw(tensors(index.shape, [x.dtype.name]))
    check(lambda x, i, v: tachy.scatter_add(x, axis, i, v), scatter_add, x, index, values)

    entries = data.draw(tensors(shapes(0, 2), ["int64"], 0, count - 1))
    check(lambda x, i: tachy.take(x, i, axis), lambda x, i: np.take(x, i, axis), x, entries)
    check(lambda i: tachy.one_hot(i, count), lambda i: np.eye(count)[i], entries)

    expected = x.numpy()
    np.moveaxis(expected, axis, 0)[entries.numpy()] = 7
    tachy.put(x, entries, 7, axis)
    np.testing.assert_array_equal(x.numpy(), expected)


@seeded
@given(shape=shapes(), dtype=st.sampled_from(NUMBERS), count=st.integers(0, 9))
def test_new_tensors(shape, dtype, count):
    for function, reference in [
        (lambda: tachy.zeros(shape, dtype), lambda: np.zeros(shape)),
        (lambda: tachy.ones(shape, dtype), lambda: np.ones(shape)),
        (lambda: tachy.full(shape, 3, dtype), lambda: np.full(shape, 3)),
        (lambda: tachy.arange(count, dtype), lambda: np.arange(count)),
        (lambda: tachy.eye(count, dtype), lambda: np.eye(count)),
    ]:
        assert check(function, reference).dtype.name == dtype
    check(lambda: tachy.linspace(-1, 2, count), lambda: np.linspace(-1, 2, count))


@seeded
@given(x=tensors(shapes(), ["float64"]))
def test_gradients_of_any_order(x):
    y = tachy.sin(2 * x)
    for order in range(1, 5):
        y = tachy.grad(y.sum(), x)
        np.testing.assert_allclose(y, 2**order * np.sin(2 * x.numpy() + order * np.pi / 2), atol=1e-12)
