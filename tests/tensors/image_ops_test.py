"""The ops on images against NumPy, as in ops_test.py."""

import numpy as np
import tachy
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from properties import check, seeded, tensors

types = st.sampled_from([["float32"], ["float64"]])
batches = st.sampled_from([2, 1, 3, 0])


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


def windows(x, size, stride, padding, dilation=(1, 1), fill=0.0):
    """[batch, channels, rows, columns, window height, window width]"""
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    spans = [d * (k - 1) + 1 for k, d in zip(size, dilation, strict=True)]
    return sliding_window_view(padded, spans, (2, 3))[
        :, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]
    ]


@seeded
@given(
    st.data(),
    types,
    batches,
    pairs(5, 9),
    pairs(1, 3),
    pairs(1, 2),
    pairs(0, 2),
    pairs(1, 2),
    pairs(1, 3),
    st.integers(1, 2),
)
def test_conv2d(data, dtype, batch, image, kernel, stride, padding, dilation, channels, groups):
    x = data.draw(tensors((batch, groups * channels[0], *image), dtype))
    weight = data.draw(tensors((groups * channels[1], channels[0], *kernel), dtype))

    def reference(x, weight):
        parts = zip(
            np.split(windows(x, kernel, stride, padding, dilation), groups, 1),
            np.split(weight, groups),
            strict=True,
        )
        return np.concatenate([np.einsum("bchwij,ocij->bohw", *part) for part in parts], 1)

    check(
        lambda x, w: tachy.conv2d(x, w, stride=stride, padding=padding, dilation=dilation, groups=groups),
        reference,
        x,
        weight,
    )


@seeded
@given(st.data(), types, batches, pairs(3, 9), pairs(2, 3), st.none() | pairs(1, 3), pairs(0, 1))
def test_pooling(data, dtype, batch, image, window, stride, padding):
    x = data.draw(tensors((batch, 3, *image), dtype))
    options = {"stride": stride, "padding": padding}
    check(
        lambda x: tachy.max_pool2d(x, window, **options),
        lambda x: windows(x, window, stride or window, padding, fill=-np.inf).max((4, 5)),
        x,
    )
    check(
        lambda x: tachy.avg_pool2d(x, window, **options),
        lambda x: windows(x, window, stride or window, padding).mean((4, 5)),
        x,
    )
    check(tachy.global_avg_pool2d, lambda x: x.mean((2, 3)), x)


@seeded
@given(st.data(), types, st.integers(1, 3), pairs(2, 5), st.sampled_from([1, 2, 4]))
def test_norms(data, dtype, batch, image, groups):
    x, weight, bias, mean = (data.draw(tensors(shape, dtype)) for shape in [(batch, 4, *image), *[(4,)] * 3])
    variance = data.draw(tensors((4,), dtype, 0.5))

    def normalised(x, weight, bias, mean, variance):
        weight, bias, mean, variance = (v[:, None, None] for v in (weight, bias, mean, variance))
        return (x - mean) / np.sqrt(variance + 1e-5) * weight + bias

    def in_groups(x, weight, bias):
        rows = x.reshape(batch, groups, -1)
        rows = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)
        return rows.reshape(x.shape) * weight[:, None, None] + bias[:, None, None]

    check(lambda x, w, b: tachy.group_norm(x, groups, w, b), in_groups, x, weight, bias)
    check(
        lambda *given: tachy.batch_norm(*given, mean, variance, training=False),
        lambda *given: normalised(*given, mean.numpy(), variance.numpy()),
        x,
        weight,
        bias,
    )
    check(
        lambda *given: tachy.batch_norm(*given, mean.clone(), variance.clone()),
        lambda x, w, b: normalised(x, w, b, x.mean((0, 2, 3)), x.var((0, 2, 3))),
        x,
        weight,
        bias,
    )

    expected = 0.9 * mean.numpy() + 0.1 * x.numpy().mean((0, 2, 3))
    tachy.batch_norm(x, weight, bias, mean, variance)
    np.testing.assert_allclose(mean, expected, atol=1e-5)
