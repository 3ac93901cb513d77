"""Hypothesis strategies for tensors, and the check of an op against NumPy."""

import numpy as np
import tachy
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

FLOATS = ["float32", "float64", "bfloat16"]
NUMBERS = [*FLOATS, "int64", "uint8"]
TYPES = [*NUMBERS, "bool"]
TOLERANCES = {"bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-11}
LAYOUTS = ["contiguous", "transposed", "stepped", "offset"]

seeded = settings(
    max_examples=25, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def shapes(min_dims=0, max_dims=4, min_side=0):
    """Mostly small sizes, and some that leave a tail after whole SIMD vectors."""
    sizes = st.sampled_from([size for size in (2, 3, 1, 4, 5, 0, 2, 3, 19) if size >= min_side])
    return (
        st.lists(sizes, min_size=min_dims, max_size=max_dims).map(tuple).filter(lambda s: np.prod(s) < 2000)
    )


def broadcastable(count):
    return hnp.mutually_broadcastable_shapes(num_shapes=count, min_side=0, max_side=4, max_dims=4).map(
        lambda shapes: shapes.input_shapes
    )


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


def laid_out(values, dtype, layout):
    """A tensor with these values, as a view with the strides of that layout."""
    if layout == "contiguous" or values.ndim == 0:
        return tachy.tensor(values, dtype)
    if layout == "transposed":
        return tachy.detach(tachy.tensor(values.T, dtype).T)
    if layout == "stepped":
        return tachy.detach(tachy.slice(tachy.tensor(np.repeat(values, 2, -1), dtype), -1, 0, None, 2))
    padded = np.concatenate([np.zeros((*values.shape[:-1], 1), values.dtype), values], -1)
    return tachy.detach(tachy.slice(tachy.tensor(padded, dtype), -1, 1))


@st.composite
def tensors(draw, shape, types=FLOATS, low=-3.0, high=3.0):
    """A tensor of any of the types and layouts. Floats are continuous draws, so they miss every kink."""
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    dtype = draw(st.sampled_from(types))
    random = np.random.default_rng([draw(st.integers(0, 2**16)), *shape])
    if dtype in FLOATS:
        values = random.uniform(low, high, shape)
    elif dtype == "bool":
        values = random.integers(0, 2, shape)
    else:
        first = max(int(np.ceil(low)), 0 if dtype == "uint8" else -(2**62))
        values = random.integers(first, int(np.floor(high)) + 1, shape)
    return laid_out(np.asarray(values), dtype, draw(st.sampled_from(LAYOUTS)))


def exact(tensor):
    """The values in a type that NumPy computes with precisely."""
    return tensor.numpy().astype("float64" if tensor.dtype.is_floating else "int64")


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def check_values(results, expected, inputs):
    for result, values in zip(results, expected, strict=True):
        assert result.shape == np.shape(values)
        if not result.dtype.is_floating:
            np.testing.assert_array_equal(result.numpy(), np.asarray(values).astype(result.dtype.name))
            continue
        tolerance = max(TOLERANCES.get(x.dtype.name, 0) for x in [result, *inputs])
        scale = np.max(np.abs(values), initial=1, where=np.isfinite(values))
        np.testing.assert_allclose(exact(result), values, rtol=tolerance, atol=tolerance * scale)


def check(function, reference, *inputs):
    """Checks `function` on the tensors against `reference` on arrays, and returns its first result.

    The gradients are compared with central differences of the reference, along a random direction for each
    input. Compiled, the values and the gradients must have the same bits.
    """
    arrays = [exact(x) for x in inputs]
    with np.errstate(all="ignore"):
        expected = as_list(reference(*arrays))
    random = np.random.default_rng(0)
    weights = [random.uniform(-1, 1, np.shape(values)) for values in expected]
    floats = [i for i, x in enumerate(inputs) if x.dtype.is_floating]

    def values_and_gradients(*given):
        results = as_list(function(*given))
        pairs = [(y, tachy.tensor(w)) for y, w in zip(results, weights, strict=True) if y.dtype.is_floating]
        if not pairs or not floats:
            return results, []
        return results, tachy.vjp([y for y, _ in pairs], [w for _, w in pairs], [given[i] for i in floats])

    results, gradients = values_and_gradients(*inputs)
    check_values(results, expected, inputs)

    # Values of bfloat16 are so few that they tie, and lie on kinks.
    types = {x.dtype.name for x in [*inputs, *results]}
    if "bfloat16" not in types and all(np.isfinite(values).all() for values in expected):
        for i, gradient in zip(floats, gradients, strict=False):
            assert (gradient.shape, gradient.dtype) == (inputs[i].shape, inputs[i].dtype)
            direction = random.uniform(-1, 1, inputs[i].shape)

            def loss(step, i=i, direction=direction):
                moved = as_list(reference(*arrays[:i], arrays[i] + step * direction, *arrays[i + 1 :]))
                terms = zip(results, moved, weights, strict=True)
                return sum(np.sum(w * values) for y, values, w in terms if y.dtype.is_floating)

            terms = exact(gradient) * direction
            tolerance = (2e-4 if "float32" in types else 2e-6) * (1 + np.abs(terms).sum())
            assert abs(terms.sum() - (loss(1e-7) - loss(-1e-7)) / 2e-7) <= tolerance

    compiled_results, compiled_gradients = tachy.compile(values_and_gradients)(*inputs)
    for eager, compiled in zip(results + gradients, compiled_results + compiled_gradients, strict=True):
        assert compiled.dtype == eager.dtype
        np.testing.assert_array_equal(compiled.numpy(), eager.numpy())
    return results[0] if results else None
