"""Reading and writing by index, against NumPy."""

import numpy as np
import pytest
import tachy
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from properties import LAYOUTS, TYPES, exact, laid_out, seeded

thorough = settings(seeded, max_examples=120)
SHAPES = st.lists(st.sampled_from([3, 2, 4, 1, 2, 3, 0]), max_size=4).map(tuple)


@st.composite
def mixed_indices(draw, shape):
    """Integers, slices, None, an ellipsis, arrays and masks in any order."""
    common = draw(hnp.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=3))
    items, axis = [], 0
    ellipsis_at = draw(st.integers(0, len(shape) + 1))
    while axis < len(shape):
        if axis == ellipsis_at:
            items.append(...)
            axis, ellipsis_at = axis + draw(st.integers(0, len(shape) - axis)), None
            continue
        size = shape[axis]
        kind = draw(st.sampled_from(["array", "slice", "int", "array", "slice", "mask", "none", "bool"]))
        if kind in ("none", "bool") and len(items) < 3:
            items.append(None if kind == "none" else draw(st.booleans()))
            continue
        if kind == "mask":
            items.append(draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += items[-1].ndim
            continue
        if kind == "int" and size:
            items.append(draw(st.integers(-size, size - 1)))
        elif kind == "array" and size:
            own = tuple(draw(st.sampled_from([n, n, 1])) for n in common[draw(st.integers(0, 1)) :])
            items.append(draw(hnp.arrays("int64", own, elements=st.integers(-size, size - 1))))
        else:
            ends = st.none() | st.integers(-size - 2, size + 2)
            items.append(slice(draw(ends), draw(ends), draw(st.sampled_from([None, -1, 2, -2, 9, -9]))))
        axis += 1
    return tuple(items[: len(items) - draw(st.integers(0, 1))])


@st.composite
def cases(draw, types=TYPES):
    """A tensor of any strides, its values, and a tuple of indices that NumPy accepts."""
    shape = draw(SHAPES)
    basic = hnp.basic_indices(shape, allow_newaxis=True, max_dims=6)
    index = draw(st.one_of(mixed_indices(shape), mixed_indices(shape), basic))
    index = index if isinstance(index, tuple) else (index,)
    values = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape) % 101
    try:
        assume(values[index].ndim <= 8)
    except IndexError:
        assume(False)
    dtype = draw(st.sampled_from(types))
    x = laid_out(values % 2 if dtype == "bool" else values, dtype, draw(st.sampled_from(LAYOUTS)))
    return x, exact(x), index


@st.composite
def values_for(draw, shape):
    own = tuple(draw(st.sampled_from([n, n, 1])) for n in shape[draw(st.integers(0, len(shape))) :])
    return np.arange(102.0, 102 + np.prod(own)).reshape(own) % 128


def is_mask(item):
    return isinstance(item, bool) or (isinstance(item, np.ndarray) and item.dtype == bool)


def with_tensors(index):
    return tuple(tachy.tensor(item) if isinstance(item, np.ndarray) else item for item in index)


def compiled(function, index, *tensors):
    """Calls function(index, *tensors) compiled, with the arrays among the indices as arguments."""

    def with_arrays(arrays, *given):
        rest = iter(arrays)
        return function(tuple(next(rest) if isinstance(i, np.ndarray) else i for i in index), *given)

    return tachy.compile(with_arrays)([tachy.tensor(i) for i in index if isinstance(i, np.ndarray)], *tensors)


def assert_same(tensor, expected):
    assert tensor.shape == np.shape(expected)
    np.testing.assert_array_equal(exact(tensor), expected)


@thorough
@given(cases())
def test_reading(case):
    x, values, index = case
    assert x[index].dtype == x.dtype
    assert_same(x[index], values[index])
    assert_same(x[with_tensors(index)], values[index])
    if not any(map(is_mask, index)):
        assert_same(compiled(lambda i, y: y[i], index, x), values[index])


@thorough
@given(cases(["float32", "float64"]))
def test_gradients_of_reading(case):
    x, values, index = case
    counts = np.zeros(values.size)
    np.add.at(counts, np.arange(values.size).reshape(values.shape)[index], 1)

    def gradients(i, y):
        first = tachy.grad((y[i] * y[i] * y[i]).sum(), y)
        return first, tachy.grad(first.sum(), y)

    results = [gradients(index, x)]
    if not any(map(is_mask, index)):
        results.append(compiled(gradients, index, x))
    for first, second in results:
        assert_same(first, 3 * values**2 * counts.reshape(values.shape))
        assert_same(second, 6 * values * counts.reshape(values.shape))


def is_compilable_write(index, new):
    arrays = [i for i in index if isinstance(i, bool | np.ndarray)]
    return not any(map(is_mask, index)) or (len(arrays) == 1 and new.size == 1)


def write_to_array(array, index, new):
    """NumPy's assignment, which promises that the last of repeated indices wins only for flat indices."""
    positions = np.arange(array.size).reshape(array.shape)[index]
    flat = array.flatten()
    flat[positions.ravel()] = np.broadcast_to(new, positions.shape).ravel()
    return flat.reshape(array.shape)


@thorough
@given(cases(), st.data())
def test_writing(case, data):
    x, values, index = case
    new = data.draw(values_for(np.shape(values[index])))
    expected = write_to_array(values, index, new != 0 if x.dtype == tachy.bool else new)
    assert_same(tachy.index_put(x, index, new), expected)
    assert_same(x, values)
    view = x[...]
    if is_compilable_write(index, new):
        compiled(lambda i, v: x.__setitem__(i, v), index, tachy.tensor(new))
        assert_same(view, expected)
        x.assign(values)
    x[index] = new
    assert_same(view, expected)


@thorough
@given(cases(["float64"]), st.data())
def test_gradients_of_writing(case, data):
    x, values, index = case
    new = data.draw(values_for(np.shape(values[index])))
    # For each element of the result, the element of x or of the new values that it is.
    own = np.arange(values.size).reshape(values.shape)
    sources = write_to_array(own, index, values.size + np.arange(new.size).reshape(new.shape))
    counts = np.bincount(sources.ravel(), minlength=values.size + new.size)
    both = np.concatenate([values.ravel(), new.ravel()])

    def gradients(i, base, v):
        y = tachy.index_put(base, i, v)
        first = tachy.grad((y * y * y).sum(), [base, v])
        second = tachy.grad(first[0].sum() + first[1].sum(), [base, v])
        return [tachy.concatenate([g.flatten() for g in order]) for order in (first, second)]

    results = [gradients(index, x, tachy.tensor(new))]
    if is_compilable_write(index, new):
        results.append(compiled(gradients, index, x, tachy.tensor(new)))
    for first, second in results:
        assert_same(first, 3 * both**2 * counts)
        assert_same(second, 6 * both * counts)

    v = tachy.tensor(new)
    x[index] = v  # in place, with the strides of x
    assert_same(tachy.grad((x * x).sum(), v).flatten(), (2 * both * counts)[values.size :])


ROWS = st.integers(-3, 2)
PARTS = ROWS | st.tuples(st.just(slice(None)), ROWS) | st.tuples(st.permutations([0, 1, 2]), ROWS)
HANDLES = st.integers(0, 4)
STEPS = st.tuples(
    st.sampled_from(["set", "add", "scale", "mask", "all", "nested"]), HANDLES, PARTS, HANDLES, PARTS
)


def run_steps(lib, steps, x, w, zeros):
    """Reads and writes among two tensors and their views, in code that NumPy runs too. Returns a loss."""
    a, b = lib.tanh(x), zeros
    handles = [a, b, a.T, b[1:], b[:3].T]
    total = 0
    for kind, target, to, source, part in steps:
        y, read = handles[target][:3], handles[source][:3][part] * 1
        if kind == "set":
            y[to] = lib.sin(read * w)
        elif kind == "add":
            y[to] += read
        elif kind == "scale":
            y[to] *= w
        elif kind == "mask":
            y[y < -0.123] = read[0] * w[0]
        elif kind == "all":
            handles[target][...] = read * w
        else:
            y[1][2] = (read * w).sum()
        total = total + (read * read).sum()
    return total + (a * a * x).sum() + lib.sin(b[1:] * w).sum()


@settings(seeded, max_examples=50)
@given(st.lists(STEPS, max_size=10))
def test_any_sequence_of_writes_has_the_gradients_of_finite_differences(steps):
    random = np.random.default_rng(0)
    point, direction, other = ([random.uniform(-1, 1, (3, 3)), random.uniform(-1, 1, 3)] for _ in range(3))

    def loss(along, across=0.0):
        x, w = (p + along * d + across * o for p, d, o in zip(point, direction, other, strict=True))
        return run_steps(np, steps, x, w, np.zeros((4, 3)))

    def derivatives(x, w, zeros):
        value = run_steps(tachy, steps, x, w, zeros)
        slope = sum((g * d).sum() for g, d in zip(tachy.grad(value, [x, w]), direction, strict=True))
        return value, slope, sum((g * o).sum() for g, o in zip(tachy.grad(slope, [x, w]), other, strict=True))

    x, w = map(tachy.tensor, point)
    eager = [y.item() for y in derivatives(x, w, tachy.zeros([4, 3], "float64"))]
    h = 1e-4
    mixed = (loss(h, h) - loss(h, -h) - loss(-h, h) + loss(-h, -h)) / (4 * h * h)
    np.testing.assert_allclose(eager, [loss(0), (loss(h) - loss(-h)) / (2 * h), mixed], rtol=1e-4, atol=1e-4)

    captured = tachy.zeros([4, 3], "float64")
    for step in (
        lambda x, w: derivatives(x, w, tachy.zeros([4, 3], "float64")),
        lambda x, w: derivatives(x, w, captured),
    ):
        assert [y.item() for y in tachy.compile(step)(x, w)] == eager


def test_kinds_of_index():
    values = np.arange(12.0).reshape(3, 4)
    x = tachy.tensor(values)
    for index in [
        np.int32(-1),
        np.array(1),
        np.uint8([2, 0]),
        np.int16([[0], [-1]]),
        np.True_,
        None,
        (),
        [],
        [True, False, True],
        np.zeros(0, bool),
        range(2),
        (0, (1, 2)),
        np.s_[np.int64(1) :, -(10**30) : 10**30],
    ]:
        assert_same(x[index], values[index])
    one = tachy.tensor(1)
    assert_same(x[one, one:], values[1, 1:])
    assert_same(x[[one, one]], values[[1, 1]])
    assert [row.tolist() for row in x] == values.tolist()
    assert [row.tolist() for row in reversed(x)] == values[::-1].tolist()
    with pytest.raises(TypeError, match="no axes"):
        iter(one)


@pytest.mark.parametrize(
    "index",
    [3, -4, 10**30, [0, 3], (0, 0, 0), ([0], [4]), ([0, 1], [0, 1, 2]), [True], 1.0, [1.0], "a", (..., ...)],
)
def test_bad_indices(index):
    x = tachy.zeros([3, 4])
    for attempt in (lambda: x[index], lambda: x.__setitem__(index, 1)):
        with pytest.raises(IndexError) as raised:
            attempt()
        assert isinstance(raised.value, tachy.InputError)
    assert not x.any()


def test_bad_writes():
    x = tachy.zeros([3, 4])
    with pytest.raises(tachy.InputError, match="the write would be lost"):
        x[::-1][0] = 1
    with pytest.raises(tachy.InputError, match=r"\[3\] do not broadcast to \[4\]"):
        x[0] = [1, 2, 3]
    with pytest.raises(tachy.InputError, match="where"):
        tachy.compile(lambda y: y[y > 0])(x)
    with pytest.raises(IndexError, match="index -4 is out of range"):
        tachy.compile(lambda i: x[i])(tachy.tensor(-4))


def test_a_write_may_overlap_its_values():
    x = tachy.arange(5, "float32")
    y = x * x
    y[1:] = y[:-1]
    assert y.tolist() == [0, 0, 1, 4, 9]
    assert tachy.grad(y.sum(), x).tolist() == [0, 2, 4, 6, 0]
    order = tachy.tensor([1, 2, 0])
    order[order] = order * 10
    assert order.tolist() == [0, 10, 20]


def test_a_gradient_against_a_written_tensor_is_for_what_it_holds():
    h = tachy.tensor(5.0)
    out = tachy.ones([3])
    tail = out[1:]
    out[1] = h
    gradients = tachy.grad((tail * tail).sum() + tail[0], [out, tail, h])
    assert [g.tolist() for g in gradients] == [[0, 11, 2], [11, 2], 11]
    assert tachy.grad(out.detach().sum() + h, h).item() == 1


def test_a_view_keeps_the_history_of_writes_alive():
    h = tachy.tensor([1.0, 2.0])
    view = tachy.zeros([3, 2])[1:]
    view[0] = h * h
    assert tachy.grad(view.sum(), h).tolist() == [2, 4]


def test_a_compiled_ring_buffer():
    table, position = tachy.zeros([3, 2]), tachy.tensor(0)

    @tachy.compile
    def add(row):
        table[position] = row
        previous = table[position - 1]
        position.assign(tachy.where(position == 2, 0, position + 1))
        return previous

    assert [add(tachy.full([2], i))[0].item() for i in range(1, 6)] == [0, 1, 2, 3, 4]
    assert table[:, 0].tolist() == [4, 5, 3]


def test_a_parameter_is_written_in_place_and_trains_from_a_buffer_of_its_outputs():
    layer = tachy.nn.Linear(2, 1, tachy.Rng(0))
    sgd = tachy.nn.Sgd(layer.parameters(), learning_rate=0.1)
    layer.weight[0] = tachy.ones([2]) * 2
    assert layer.parameters()[0].tolist() == [[2, 2]]

    x, out = tachy.eye(2), tachy.zeros([2, 1])
    for _ in range(60):
        out[:] = 0
        for t in range(2):
            out[t] = layer(x[t])
        sgd.minimize(tachy.square(out - 1).sum())
    np.testing.assert_allclose(layer(x).numpy(), 1, atol=1e-3)


def test_a_buffer_of_another_networks_outputs_is_a_constant():
    actor, critic = (tachy.nn.Linear(2, 2, tachy.Rng(seed)) for seed in range(2))
    act = tachy.compile(lambda x: actor(x))
    actions = tachy.zeros([4, 2])
    for i in range(4):
        actions[i] = (act if i % 2 else actor)(tachy.ones([2]))
    expected = tachy.grad(critic(actions.detach()).sum(), critic.weight)
    assert_same(tachy.grad(critic(actions).sum(), critic.weight), exact(expected))
    with pytest.raises(tachy.InputError, match="compiled function"):
        tachy.grad(critic(actions).sum(), actor.weight)


class Foreign:
    """Like PyTorch's tensor: not a sequence, and an integer whenever it has one element."""

    def __init__(self, values):
        self.values = np.array(values)
        self.ndim = self.values.ndim

    def __array__(self, dtype=None, copy=None):
        return self.values

    def __index__(self):
        return int(self.values.item())


@pytest.mark.parametrize("index", [1, [1], [[0]], [1, 0], True, [True, False]])
def test_an_index_may_be_the_array_of_another_library(index):
    x = np.arange(6).reshape(2, 3)
    assert tachy.tensor(x)[Foreign(index)].tolist() == x[np.array(index)].tolist()


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_a_large_mask_selects_as_in_numpy(share):
    random = np.random.default_rng(0)
    values, mask = random.random((400, 400), np.float32), random.random((400, 400)) < share
    x = tachy.tensor(values)
    np.testing.assert_array_equal(x[mask].numpy(), values[mask])
    np.testing.assert_array_equal(x.transpose()[mask].numpy(), values.T[mask])


def test_a_bool_tensor_is_a_mask_to_numpy():
    assert np.arange(3)[tachy.tensor(True)].tolist() == [[0, 1, 2]]


def test_in_searches_all_elements():
    x = tachy.arange(6).reshape(2, 3)
    assert [each in x for each in (4, 7, None)] == [True, False, False]
