"""Tensors as Python objects: conversions, the float64 rule, gradients of trees, generators and files."""

import collections
import copy
import inspect
import pickle

import numpy as np
import pytest
import safetensors.numpy
import tachy
from numpy.testing import assert_allclose, assert_array_equal
from tachy import nn


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        *[(name, name) for name in ["bool", "uint8", "int64", "float32", "float64"]],
        *[(name, "int64") for name in ["int8", "int16", "int32", "uint16", "uint32", "uint64"]],
        ("float16", "float32"),
        (">f4", "float32"),
    ],
)
def test_tensor_copies_and_keeps_the_type(given, kept):
    array = np.arange(24).reshape(2, 3, 4).astype(given)
    for view in [
        array,
        array.T,
        array[::-1, :, ::2],
        array[:0],
        array[1, 1, 1],
        np.broadcast_to(array, (2, 2, 3, 4)),
    ]:
        x = tachy.tensor(view)
        assert (x.dtype.name, x.shape, x.numpy().dtype.name) == (kept, view.shape, kept)
        assert_array_equal(np.asarray(x), view)
    x = tachy.tensor(array)
    array[...] = 0
    x.numpy()[...] = 0
    assert x.any().item() is True


def test_literals():
    assert [tachy.tensor(x).dtype for x in (1.5, [1, 2.5], [], 3, [[True]])] == [
        *[tachy.float32] * 3,
        tachy.int64,
        tachy.bool,
    ]
    assert tachy.tensor([0.1], tachy.float64).tolist() == [0.1]
    assert tachy.tensor(2**62 + 1).item() == 2**62 + 1
    assert tachy.tensor([1, 2], np.float32).dtype is tachy.zeros(2, "float32").dtype
    assert np.zeros(1, tachy.float32).dtype == np.float32


@pytest.mark.parametrize(
    "data", ["text", b"bytes", None, [1, [2]], [1j], 2**64, [2**63], np.zeros((1,) * 9), {1: 2}, [None]]
)
def test_bad_data_is_refused(data):
    with pytest.raises((TypeError, ValueError)):
        tachy.tensor(data)


def test_python_protocols():
    x = tachy.tensor([[1.5, -2.0]])
    assert repr(x) == "[[ 1.5, -2.0]] float32[1, 2]"
    assert (len(x), x.ndim, x.numel(), x.size(-1), x.device) == (1, 2, 2, 2, "cpu")
    assert (f"{x.sum():.2f}", float(x.max()), int(x.min()), bool(x.sum())) == ("-0.50", 1.5, -2, True)
    assert "abc"[tachy.tensor(1)] == "b"
    assert (x == None) is False  # noqa: E711
    with pytest.raises(tachy.InputError, match=r"one element, not of shape \[1, 2\]"):
        bool(x)
    for same in [
        copy.deepcopy(x),
        pickle.loads(pickle.dumps(x)),
        pickle.loads(pickle.dumps(x.to("bfloat16"))),
    ]:
        same.assign(same + 1)
        assert (same.tolist(), x.tolist()) == ([[2.5, -1.0]], [[1.5, -2.0]])


def test_a_write_to_a_temporary_copy_is_refused():
    x = tachy.zeros(3)
    with pytest.raises(tachy.InputError, match="would be lost"):
        tachy.take(x, [0]).assign(1)
    tachy.slice(x, 0, 1).assign(np.array([1, 2]))
    assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize("wrap", [lambda function: function, tachy.compile])
def test_operators_in_place(wrap):
    def polynomial(x):
        total = alias = tachy.zeros(2)
        total += x
        total *= x
        total -= 3 * x
        total[1:] /= x[1:]
        return alias, tachy.grad(total.sum(), x)

    values, slopes = wrap(polynomial)(tachy.tensor([2.0, 5.0]))
    assert_allclose(values, [-2, 2])
    assert_allclose(slopes, [1, 1], rtol=1e-6)

    layer, count = nn.Linear(2, 1, tachy.Rng(0)), tachy.tensor(0)

    def shrink():
        nonlocal count
        count += 1
        for parameter in layer.parameters():
            parameter *= 0.5

    before, step = layer.parameters()[0].numpy(), wrap(shrink)
    for _ in range(5):
        step()
    assert count.item() == 5
    assert_array_equal(layer.parameters()[0], before / 32)
    for wrong in [0.5, np.ones(2, int)]:
        with pytest.raises(tachy.InputError, match="does not fit"):
            count += wrong


def test_numpy_keeps_the_gradient():
    x, array = tachy.tensor([1.0, 2.0]), np.array([3.0, 4.0])
    y = array * x + np.float32(2) * np.exp(x) - (array - x) + array @ x + tachy.sum([x, x])
    assert y.dtype == tachy.float32
    assert_allclose(tachy.grad(y.sum(), x), array + 2 * np.exp([1, 2]) + 1 + 2 * array + 4, rtol=1e-6)
    assert (np.mean(x), np.allclose(x, [1, 2]), (array > x).tolist()) == (1.5, True, [True, True])
    array += x
    assert array.tolist() == [4, 6]
    with pytest.raises(ValueError, match="read-only"):
        np.copyto(x, 0)


@pytest.mark.parametrize("wrap", [lambda function: function, tachy.compile])
def test_float64_does_not_promote_a_network(wrap):
    net = nn.Mlp([3, 4, 1], "tanh", tachy.Rng(0))
    weight, x = net.parameters()[0], np.ones((2, 3))
    for function in [
        net,
        lambda x: net(tachy.exp(2 * x)),
        lambda x: x @ weight.T,
        lambda x: nn.mse_loss(net(x), x[:, :1]),
    ]:
        assert wrap(function)(x).dtype == tachy.float32
    for function in [net, lambda x: x @ weight.T, lambda x: net(x.to("float32") + x)]:
        with pytest.raises(tachy.InputError, match="float64.*float32"):
            wrap(function)(tachy.tensor(x))
    assert wrap(lambda x: tachy.exp(x))(x).dtype == tachy.float64
    assert wrap(lambda x: x.to("float32") + x)(tachy.tensor(x)).dtype == tachy.float64


def test_grad_gives_the_structure_of_wrt():
    a, b, unused = tachy.tensor(2.0), tachy.tensor(5.0), tachy.ones(2)
    Pair = collections.namedtuple("Pair", "first second")
    found = tachy.grad(a * b, {"a": a, "rest": [Pair(b, unused)]})
    assert (found["a"].item(), found["rest"][0].first.item(), found["rest"][0].second.tolist()) == (
        5,
        2,
        [0, 0],
    )
    assert [g.item() for g in tachy.grad(a * b, {"a": a, "b": b}.values())] == [5, 2]
    assert tachy.vjp({"x": a * b, "y": a}, {"y": 1.0, "x": 10.0}, a).item() == 51
    with pytest.raises(TypeError, match="ndarray"):
        tachy.grad(a * b, [np.ones(2)])


def test_no_grad():
    x = tachy.tensor(3.0)
    with pytest.raises(KeyError), tachy.no_grad():
        constant = x * x
        raise KeyError
    assert tachy.grad(constant * x, x).item() == 9


@pytest.mark.filterwarnings("error:.*_before")
@pytest.mark.parametrize("wrap", [lambda function: function, tachy.compile])
def test_no_grad_can_be_entered_again_and_decorates_generators(wrap):
    block = tachy.no_grad()

    @block
    def squares(x):
        while True:
            x = yield x * x

    @wrap
    def slope(x):
        with block, block:
            first = x * x
        generator = squares(x)
        constants = first + next(generator) + generator.send(2 * x) + block(lambda: x * x)()
        return tachy.grad(constants * x, x)

    assert [slope(tachy.tensor(3.0)).item() for _ in range(3)] == [63] * 3


def test_generators():
    first, second = tachy.Rng(7), tachy.Rng(7)
    draw = tachy.compile(lambda: second.normal([1000]))
    for _ in range(3):
        assert_array_equal(first.normal(1000), draw())
    assert abs(first.uniform([10000], 2, 4).mean().item() - 3) < 0.03
    assert first.uniform([2], tachy.float64).dtype == tachy.float64
    assert set(first.integers([100], 3).tolist()) == {0, 1, 2}
    assert abs(first.bernoulli([10000], 0.2).mean().item() - 0.2) < 0.02
    second.state().assign(first.state())
    assert_array_equal(first.split().normal([3]), second.split().normal([3]))


def test_safetensors_agree_with_their_own_library(tmp_path):
    arrays = {"weight": np.arange(6.0, dtype=np.float32).reshape(2, 3), "é": np.array([True, False])}
    safetensors.numpy.save_file(arrays, tmp_path / "theirs", {"author": "me"})
    file = tachy.load_safetensors(tmp_path / "theirs")
    assert file.metadata == {"author": "me"}
    tachy.save_safetensors(tmp_path / "ours", {**file, "turned": file["weight"].T, "array": arrays["é"]})
    read = safetensors.numpy.load_file(tmp_path / "ours")
    for name, values in {**arrays, "turned": arrays["weight"].T, "array": arrays["é"]}.items():
        assert_array_equal(read[name], values, strict=True)
    with pytest.raises(tachy.InputError, match="missing"):
        tachy.load_safetensors(tmp_path / "missing")


def test_assign_all_swaps():
    a, b = tachy.tensor(1.0), tachy.tensor(2.0)
    tachy.assign_all({"a": a, "b": b}, {"a": b, "b": a})
    assert (a.item(), b.item()) == (2, 1)


def public_callables():
    """Those of tachy, tachy.nn and a tensor, except the ones that affect the process or files."""
    skipped = ("set_", "save_", "export_", "join_ranks", "load", "resume")
    for owner in [tachy, nn, tachy.ones([2, 2])]:
        for name in dir(owner):
            value = getattr(owner, name)
            is_trainer = inspect.isclass(value) and issubclass(value, tachy.Agent | tachy.WideResNet)
            is_imported = not (getattr(value, "__module__", None) or "tachy").startswith("tachy")
            if (
                callable(value)
                and not name.startswith(("_", *skipped))
                and not is_trainer
                and not is_imported
            ):
                yield name, value


def test_every_public_name_is_documented():
    for name, value in public_callables():
        lines = [
            line for line in (value.__doc__ or "").splitlines() if line and not line.startswith(f"{name}(")
        ]
        assert lines, name


@pytest.mark.filterwarnings("ignore")
def test_wrong_arguments_never_crash():
    values = [
        None,
        -1,
        0,
        2,
        1.5,
        "x",
        [],
        [None],
        (2, -3),
        {"a": None},
        tachy.ones([2, 2]),
        tachy.zeros([0], "int64"),
        np.ones(2),
        tachy.Rng(0),
        tachy.Tensor.__new__(tachy.Tensor),
    ]
    random = np.random.default_rng(0)
    errors = collections.Counter()
    for _, function in public_callables():
        for _ in range(150):
            try:
                function(*(values[i] for i in random.integers(len(values), size=random.integers(1, 5))))
            except Exception as error:
                errors[type(error)] += 1
    assert errors[TypeError] > 0 and errors[tachy.InputError] > 0
    assert MemoryError not in errors and SystemError not in errors


def test_any_sequence_is_data():
    assert tachy.tensor(range(3)).tolist() == [0, 1, 2]
    x = tachy.tensor(2.0)
    assert tachy.grad(tachy.sum(collections.deque([x, x * x])), x).item() == 5


def test_python_floats_in_a_list_never_make_it_float64():
    narrow, wide = tachy.tensor(1.0), tachy.tensor(1.0, tachy.float64)
    for other, dtype in [
        (narrow, "float32"),
        (tachy.tensor(1), "float32"),
        (wide, "float64"),
        (np.float64(1), "float64"),
    ]:
        assert tachy.tensor([other, 0.5]).dtype.name == tachy.tensor([0.5, other]).dtype.name == dtype
    assert (narrow * [narrow, 0.5]).dtype == tachy.float32


def test_the_gradient_against_a_result_of_arrays_is_typed_like_it():
    layer = nn.Linear(2, 1, tachy.Rng(0))
    x = tachy.lerp(np.zeros(2), np.ones(2), 0.5)
    for slope in (tachy.grad(layer(x), x), tachy.vjp(layer(x), [1.0], x)):
        assert_allclose(slope, layer.weight[0])
        assert layer(x + slope).dtype == tachy.float32


def test_a_size_may_be_a_tensor_or_an_array_without_axes():
    assert tachy.zeros(tachy.tensor(3)).shape == tachy.zeros(np.array(3)).shape == (3,)
    assert tachy.zeros(tachy.tensor([3, 2])).shape == tachy.zeros(np.array([3, 2])).shape == (3, 2)


def test_to_knows_a_missing_type_from_a_device():
    with pytest.raises(tachy.InputError, match="there is no type float16"):
        tachy.ones([1]).to("float16")
