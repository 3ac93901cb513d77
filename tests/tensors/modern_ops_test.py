"""Sorting, einsum, attention, padding and the other convolutions against NumPy, as in ops_test.py."""

import operator

import numpy as np
import pytest
import tachy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from properties import NUMBERS, TYPES, axis_of, broadcastable, check, seeded, shapes, tensors

precise_types = st.sampled_from([["float32"], ["float64"]])
batches = st.sampled_from([2, 1, 3, 0])
exact_dtypes = st.sampled_from([np.dtype(name) for name in ("int64", "uint8", "float32", "float64")])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def any_values(dtype, shape):
    """Arrays with the extremes of their type, infinities and NaN."""
    elements = {"allow_subnormal": False} if dtype.kind == "f" else {}
    return hnp.arrays(dtype, shape, elements=elements)


@seeded
@given(st.data(), broadcastable(2), st.sampled_from([["float64"], ["int64"]]))
def test_floor_division_and_remainder(data, sizes, types):
    a, b = data.draw(tensors(sizes[0], types, -9, 7)), data.draw(tensors(sizes[1], types))
    for function in operator.floordiv, operator.mod:
        check(function, function, a, b)
        check(lambda b, f=function: f(7, b), lambda b, f=function: f(7, b), b)
    check(tachy.floor_divide, np.floor_divide, a, b)
    check(tachy.remainder, np.remainder, a, b)


@seeded
@given(st.data(), exact_dtypes)
def test_floor_division_and_remainder_of_extremes(data, dtype):
    a, b = data.draw(any_values(dtype, (12, 1))), data.draw(any_values(dtype, 12))
    tiny = np.finfo(dtype).tiny if dtype.kind == "f" else 0
    for function in operator.floordiv, operator.mod:
        with np.errstate(all="ignore"):
            expected = function(a, b)
            # tachy counts a subnormal remainder as zero.
            compared = (np.fmod(a, b) == 0) | ~(np.abs(np.fmod(a, b)) < tiny)
        actual = function(a, tachy.tensor(b)).numpy()
        assert actual.dtype == dtype
        np.testing.assert_allclose(actual[compared], expected[compared], rtol=0, atol=tiny)


def greatest_first(x, axis):
    """The stable descending order, as the stable ascending order of the reversed axis, reversed."""
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


@seeded
@given(st.data(), tensors(shapes(min_dims=1), TYPES))
def test_sorting(data, x):
    axis = data.draw(axis_of(x))
    k = data.draw(st.integers(0, x.shape[axis]))

    def top(x):
        indices = np.take(greatest_first(x, axis), np.arange(k), axis)
        return np.take_along_axis(x, indices, axis), indices

    assert check(lambda x: tachy.sort(x, axis), lambda x: np.sort(x, axis), x).dtype == x.dtype
    check(lambda x: x.argsort(axis=axis), lambda x: np.argsort(x, axis, kind="stable"), x)
    check(lambda x: tachy.topk(x, k, axis), top, x)


@seeded
@given(exact_dtypes.flatmap(lambda dtype: any_values(dtype, (3, 30))))
def test_sorting_of_extremes(x):
    np.testing.assert_array_equal(tachy.argsort(x), np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(tachy.topk(x, 9)[1], greatest_first(x, 1)[:, :9])


@st.composite
def einsums(draw):
    """An equation and its operands' shapes."""
    sizes = {letter: draw(st.sampled_from([2, 3, 4, 2, 3, 1, 0])) for letter in "ijkA"}
    count = draw(st.integers(1, 4))
    leading = draw(hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=2, max_side=3)).input_shapes
    terms, operands = [], []
    for dots in leading:
        before, after = draw(st.text("ijkA", max_size=2)), draw(st.text("ijkA", max_size=2))
        own = {**sizes, draw(st.sampled_from("xyzijkA")): 1}
        terms.append(before + ("..." if dots else "") + after)
        operands.append((*(own[c] for c in before), *dots, *(own[c] for c in after)))
    equation = ",".join(terms)
    if draw(st.booleans()):
        kept = [letter for letter in sizes if letter in equation and draw(st.booleans())]
        equation += "->" + "".join(draw(st.permutations([*kept, "..."])))
    return equation, operands


@seeded
@given(st.data(), einsums(), st.sampled_from([["float32"], ["float64"], ["int64", "uint8"], NUMBERS]))
def test_einsum(data, case, types):
    equation, sizes = case
    operands = [data.draw(tensors(shape, types)) for shape in sizes]
    check(lambda *x: tachy.einsum(equation, *x), lambda *x: np.einsum(equation, *x), *operands)


@seeded
@given(any_values(np.dtype("int64"), (2, 3, 4)), any_values(np.dtype("int64"), (4, 5)))
def test_products_of_integers_are_exact(a, b):
    np.testing.assert_array_equal(tachy.tensor(a) @ b, a @ b)
    np.testing.assert_array_equal(tachy.einsum("nij,jk->ki", a, b), np.einsum("nij,jk->ki", a, b))


def naive_attention(q, k, v, bias):
    weights = np.exp(q @ np.swapaxes(k, -1, -2) / np.sqrt(q.shape[-1]) + bias)
    total = weights.sum(-1, keepdims=True)
    return weights / np.where(total == 0, 1, total) @ v


@seeded
@given(st.data(), precise_types, batches, pairs(0, 5), pairs(1, 4), st.booleans())
def test_attention(data, types, batch, lengths, sizes, causal):
    def perhaps_broadcast(*shape):
        return tuple(data.draw(st.sampled_from([size, 1])) for size in shape)

    q = data.draw(tensors((batch, 2, lengths[0], sizes[0]), types))
    k, v = (data.draw(tensors((*perhaps_broadcast(batch, 2), lengths[1], size), types)) for size in sizes)
    shape = perhaps_broadcast(batch, 2, *lengths)[data.draw(st.integers(0, 4)) :]
    allowed, bias = data.draw(tensors(shape, ["bool"])), data.draw(tensors(shape, types))
    future = np.where(np.tri(*lengths) + (not causal), 0, -np.inf)

    check(lambda *x: tachy.attention(*x, causal=causal), lambda *x: naive_attention(*x, future), q, k, v)
    for mask, as_bias in (allowed, lambda m: np.where(m, 0, -np.inf)), (bias, lambda m: m):
        check(
            lambda q, k, v, m: tachy.attention(q, k, v, causal, m),
            lambda q, k, v, m, as_bias=as_bias: naive_attention(q, k, v, future + as_bias(m)),
            *(q, k, v, mask),
        )


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@seeded
@given(data=st.data())
def test_pad(mode, data):
    x = data.draw(tensors(shapes(1, 3, min_side=0 if mode == "constant" else 1), TYPES))
    widths = [data.draw(pairs(0, 7)) for _ in x.shape]
    options = {"constant_values": 1} if mode == "constant" else {}
    padded = check(lambda x: tachy.pad(x, widths, mode, 1), lambda x: np.pad(x, widths, mode, **options), x)
    assert padded.dtype == x.dtype


@seeded
@given(st.data(), tensors(shapes(min_dims=1), TYPES))
def test_unbind(data, x):
    axis = data.draw(axis_of(x))
    check(lambda x: [x, *tachy.unbind(x, axis)], lambda x: [x, *np.moveaxis(x, axis, 0)], x)


@seeded
@given(st.data(), precise_types, batches, pairs(1, 3), pairs(1, 3), st.integers(0, 3), pairs(1, 2))
def test_conv1d(data, types, batch, channels, kernel_and_stride, padding, dilation_and_groups):
    (kernel, stride), (dilation, groups) = kernel_and_stride, dilation_and_groups
    x = data.draw(tensors((batch, groups * channels[0], data.draw(st.integers(5, 20))), types))
    weight = data.draw(tensors((groups * channels[1], channels[0], kernel), types))

    def reference(x, weight):
        x = np.pad(x, [(0, 0), (0, 0), (padding, padding)])
        windows = np.lib.stride_tricks.sliding_window_view(x, dilation * (kernel - 1) + 1, 2)
        parts = zip(
            np.split(windows[:, :, ::stride, ::dilation], groups, 1), np.split(weight, groups), strict=True
        )
        return np.concatenate([np.einsum("bcli,oci->bol", *part) for part in parts], 1)

    check(lambda x, w: tachy.conv1d(x, w, stride, padding, dilation, groups), reference, x, weight)


@seeded
@given(st.data(), precise_types, batches, pairs(3, 5), pairs(1, 4), pairs(1, 3), pairs(0, 1), pairs(1, 3))
def test_conv_transpose2d(data, types, batch, image, kernel, stride, padding, dilation):
    (inputs, outputs), groups = data.draw(pairs(1, 3)), data.draw(st.integers(1, 2))
    extra = [data.draw(st.integers(0, max(steps) - 1)) for steps in zip(stride, dilation, strict=True)]
    x = data.draw(tensors((batch, groups * inputs, *image), types))
    weight = data.draw(tensors((groups * inputs, outputs, *kernel), types))

    def reference(x, weight):
        height, width = np.subtract(image, 1) * stride + np.subtract(kernel, 1) * dilation + extra + 1
        y = np.zeros((batch, groups * outputs, height, width))
        for channel, i, j in np.ndindex(groups * inputs, *kernel):
            reached = y[
                :, channel // inputs * outputs :, i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]
            ]
            reached[:, :outputs, : image[0], : image[1]] += (
                x[:, [channel]] * weight[channel, :, i, j, None, None]
            )
        return y[:, :, padding[0] : height - padding[0], padding[1] : width - padding[1]]

    check(
        lambda x, w: tachy.conv_transpose2d(x, w, stride, padding, dilation, groups, output_padding=extra),
        reference,
        x,
        weight,
    )


def test_a_float64_array_does_not_widen_a_float32_tensor():
    x, array = tachy.ones([2, 2]), np.ones((2, 2))
    results = [
        tachy.einsum("ij,jk", x, array),
        tachy.attention(x, array, x, mask=array),
        x // array,
        array % x,
    ]
    assert {result.dtype for result in results} == {tachy.float32}


def test_bad_arguments_are_named():
    x = tachy.ones([2, 3])
    with pytest.raises(ValueError, match=r"each width must be \(before, after\)"):
        tachy.pad(x, (1, 2))
    with pytest.raises(ValueError, match="did you mean 'wrap'"):
        tachy.pad(x, [(0, 0), (1, 2)], "warp")
    with pytest.raises(ValueError, match="subscripts for 2 operands, not 0"):
        tachy.einsum("i,j")
    with pytest.raises(ValueError, match="subscripts are letters"):
        tachy.einsum("αβ", x)
