"""CustomOp and host_kernel, eager and compiled."""

import functools

import numpy as np
import pytest
import tachy

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def sinh_op():
    def kernel(inputs, outputs):
        return np.sinh(inputs[0], out=outputs[0])

    return tachy.CustomOp(
        "sinh",
        lambda x: tachy.host_kernel("sinh", x, [(x[0].shape, x[0].dtype)], kernel),
        lambda x, y, grads: [grads[0] * tachy.sqrt(1 + y[0] * y[0])],
    )


@pytest.mark.parametrize("wrap", [tachy.compile, functools.partial])
def test_a_custom_op_has_derivatives_of_any_order(wrap):
    sinh = sinh_op()

    @wrap
    def function(x):
        (y,) = sinh([x])
        slope = tachy.grad(tachy.sum(y), x)
        return y, slope, tachy.grad(tachy.sum(slope), x)

    for x in (X / 5, X / 4, X / 3):
        np.testing.assert_allclose(function(tachy.tensor(x)), [np.sinh(x), np.cosh(x), np.sinh(x)], 1e-5)


def test_a_custom_gradient_may_be_none_and_is_checked():
    x, y = tachy.ones([2]), tachy.ones([2])

    def gradients(gradient):
        (z,) = tachy.CustomOp("first", lambda inputs: inputs[0], gradient)([x, y])
        return tachy.grad(tachy.sum(z), [x, y])

    np.testing.assert_array_equal(gradients(lambda x, y, grads: [3 * grads[0], None]), [[3, 3], [0, 0]])
    with pytest.raises(tachy.InputError, match="gave 1 tensors for 2 inputs"):
        gradients(lambda x, y, grads: grads)
    with pytest.raises(tachy.InputError, match="'first' has no gradient"):
        gradients(None)


def test_a_host_kernel_runs_on_every_call_and_may_keep_its_arrays():
    kept = []

    def kernel(inputs, outputs):
        if inputs[0].min() < 0:
            raise KeyError("negative")
        outputs[0][...], outputs[1][...] = inputs[0].sum(), inputs[0] > 1
        kept.append((inputs[0], outputs[0]))

    specs = [((), tachy.float64), ((3, 2), "bool")]
    function = tachy.compile(lambda x: tachy.host_kernel("sum", [x.T], specs, kernel))
    for k in range(5):
        total, large = function(X * k)
        assert total.item() == 15 * k
        np.testing.assert_array_equal(large, X.T * k > 1)
        with pytest.raises(KeyError, match="negative"):
            function(X - 1)
    del function
    assert [(x.tolist(), y.item()) for x, y in kept] == [((X.T * k).tolist(), 15 * k) for k in range(5)]
