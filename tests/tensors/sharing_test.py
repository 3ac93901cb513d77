"""Memory that is shared with another library by DLPack."""

import gc
import weakref

import numpy as np
import pytest
import tachy
from numpy.testing import assert_array_equal


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "float64"])
def test_both_directions_share(dtype):
    array = np.zeros((4, 6), dtype)
    x = tachy.from_dlpack(array[1:, ::2].T)
    x.assign(1)
    assert array.sum() == 9
    array[1, 0] = 0
    assert x.sum().item() == 8

    y = tachy.zeros([2, 3], dtype)
    view, copy = np.from_dlpack(y.T), y.numpy()
    y.assign([1, 0, 1])
    assert_array_equal(view, [[1, 1], [0, 0], [1, 1]])
    assert not copy.any()


def test_what_cannot_be_shared_is_copied():
    frozen = np.arange(3.0)
    frozen.flags.writeable = False
    for array in [frozen, np.arange(3.0)[::-1], np.arange(3, dtype=np.int32), np.zeros((0, 2))]:
        before, x = array.copy(), tachy.from_dlpack(array)
        assert_array_equal(x, array)
        x.assign(9)
        assert_array_equal(array, before)


def test_the_memory_lives_as_long_as_either_side():
    array = np.ones(1000)
    alive, x = weakref.ref(array), tachy.from_dlpack(array)
    del array
    assert x.sum().item() == 1000
    del x
    assert alive() is None

    view = np.from_dlpack(tachy.ones(1000))
    gc.collect()
    others = [tachy.zeros(1000) for _ in range(10)]
    assert (view.sum(), len(others)) == (1000, 10)


def test_a_gradient_keeps_the_values_that_were_used():
    batch = np.array([1.0, 2.0], np.float32)
    x, weight = tachy.from_dlpack(batch), tachy.tensor([3.0, 4.0])
    loss = (x * x * weight).sum()
    batch[:] = 100
    first, second = tachy.grad(loss, [x, weight])
    assert (first.tolist(), second.tolist()) == ([6, 16], [1, 4])
    assert tachy.grad(first.sum(), x).tolist() == [6, 8]


@pytest.mark.parametrize("exported", [0, 1])
def test_a_write_after_an_export_is_noticed(exported):
    x = tachy.tensor([1.0, 2.0])
    y = tachy.exp(x * x)
    loss, view = y.sum(), np.from_dlpack([x, y][exported])
    np.testing.assert_allclose(tachy.grad(loss, x), [2 * np.e, 4 * np.e**4], rtol=1e-6)
    view[0] = 5
    with pytest.raises(tachy.InputError, match="overwritten"):
        tachy.grad(loss, x)


def test_two_imports_of_one_array_overlap():
    array = np.arange(1000.0)
    tachy.from_dlpack(array[1:]).assign(tachy.from_dlpack(array[:-1]))
    assert_array_equal(array[1:], np.arange(999.0))

    first, second = tachy.from_dlpack(array), tachy.from_dlpack(array)

    def write_then_read(source):
        first.assign(0)
        return source + 1

    with pytest.raises(tachy.InputError, match="shares memory"):
        tachy.compile(write_then_read)(array)
    with pytest.raises(tachy.InputError, match="another from_dlpack"):
        tachy.compile(lambda: write_then_read(second))()


def test_a_compiled_function_sees_a_foreign_write():
    array = np.zeros(3, np.float32)
    x = tachy.from_dlpack(array)
    total = tachy.compile(lambda: x.sum())
    for value in range(6):
        array[:] = value
        assert total().item() == 3 * value
