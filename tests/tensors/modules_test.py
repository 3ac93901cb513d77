import copy
import gc
import pickle
import resource
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
import tachy
from numpy.testing import assert_allclose, assert_array_equal
from tachy import nn


class Residual(nn.Module):
    def __init__(self, width, rng):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.body = nn.Mlp([width, 4 * width, width], "silu", rng)
        self.scale = nn.Parameter(tachy.ones([width]))

    def forward(self, x):
        return x + self.scale * self.body(self.norm(x))


class Doubled(nn.Linear):
    def __init__(self, rng):
        self.label = "set before the layer exists"
        super().__init__(3, 3, rng)
        self.shift = nn.Parameter(np.ones(3))

    def forward(self, x):
        return 2 * super().forward(x) + self.shift


class Everything(nn.Module):
    """Has tied weights, buffers, a generator, a subclass of a layer, and a reference cycle."""

    def __init__(self, rng):
        super().__init__()
        self.layers = [nn.Linear(3, 3, rng, bias=False), nn.BatchNorm(3), nn.Dropout(0.5, rng), Doubled(rng)]
        self.layers[3].weight = self.layers[0].weight
        self.head = nn.Sequential(nn.Mlp([3, 4, 2], "tanh", rng), np.negative)
        self.mean = self.layers[1].running_mean
        self.run = self.forward

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


@pytest.fixture
def rng():
    return tachy.Rng(0)


def arrays(tensors):
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def test_a_compiled_step_trains_a_module_like_an_eager_one():
    x, y = np.random.default_rng(0).normal(size=(2, 32, 8)).astype(np.float32)

    def train(wrap):
        net = Residual(8, tachy.Rng(0))
        adam = nn.Adam(net.parameters(), learning_rate=1e-2)

        @wrap
        def train_step(x, y):
            loss = nn.mse_loss(net(x), y)
            adam.step(tachy.grad(loss, net.parameters()))
            return loss

        return [train_step(x, y).item() for _ in range(30)]

    losses = train(tachy.compile)
    assert losses[-1] < losses[0] / 2
    assert_allclose(losses, train(lambda function: function), rtol=1e-4)


def test_members_are_listed_in_the_order_of_assignment(rng):
    net = Residual(2, rng)
    body = [f"body.layers.{i}.{name}" for i in (0, 1) for name in ("weight", "bias")]
    assert list(net.named_parameters()) == ["norm.weight", "norm.bias", *body, "scale"]
    assert all(a is b for a, b in zip(net.parameters(), net.named_parameters().values(), strict=True))
    assert net.parameters()[-1] is net.scale and net.parameters()[2] is net.body.layers[0].weight
    assert all(isinstance(each, nn.Parameter) for each in net.parameters())
    assert net.parameter_count() == 4 + (16 + 8) + (16 + 2) + 2
    assert net.children() == [net.norm, net.body]
    assert list(net.named_children()) == ["norm", "body"]
    assert list(net.named_modules()) == ["", "norm", "body", "body.layers.0", "body.layers.1"]
    assert net.modules()[-1] is net.body.layers[1]


def test_members_can_be_replaced_and_removed(rng):
    net = Residual(2, rng)
    old = weakref.ref(net.body)
    net.body = nn.Linear(2, 2, rng, bias=False)
    net.scale = nn.Buffer([1.0, 2.0])
    del net.norm
    assert old() is None
    assert list(net.named_parameters()) == ["body.weight"]
    assert list(net.state()) == ["body.weight", "scale"]
    net.scale = net.body = None
    assert net.state() == {}
    with pytest.raises(AttributeError):
        del net.norm


def test_a_compiled_function_follows_replaced_members(rng):
    net = Residual(2, rng)
    compiled = tachy.compile(lambda x: net(x))
    x = np.array([[1, 3]], np.float32)
    changes = [
        lambda: setattr(net, "scale", nn.Parameter([2.0, 3.0])),
        lambda: setattr(net.body.layers[0], "bias", nn.Parameter(np.arange(8.0))),
        lambda: net.body.layers.__setitem__(1, nn.Linear(8, 2, rng)),
        lambda: net.body.layers.append(nn.Linear(2, 2, rng)),
        lambda: setattr(net, "body", nn.Sequential(tachy.tanh)),
        lambda: net.body.append(nn.Linear(2, 2, rng)),
    ]
    for change in changes:
        before = [compiled(x).numpy() for _ in range(5)][-1]
        change()
        assert_allclose(compiled(x), net(x), rtol=1e-5)
        assert not np.allclose(compiled(x), before)


def test_a_compiled_subclass_of_a_layer_follows_its_weight(rng):
    layer = Doubled(rng)
    x = np.ones(3, np.float32)
    for compiled in (tachy.compile(layer), tachy.compile(layer.forward), tachy.compile(lambda x: layer(x))):
        for _ in range(5):
            compiled(x)
        layer.weight = nn.Parameter(layer.weight + 1)
        assert_allclose(compiled(x), layer(x), rtol=1e-5)


def test_a_compiled_function_follows_parameters_and_ignores_other_attributes():
    net = nn.Module()
    net.parts = {"inner": [nn.Sequential(nn.RmsNorm(1))]}
    total = tachy.compile(lambda: sum(tachy.sum(each) for each in net.parameters()))
    changes = [
        lambda: setattr(net, "extra", nn.Parameter(2.0)),
        lambda: net.parts["inner"].append(nn.Parameter(4.0)),
        lambda: net.parts["inner"][0].append(nn.RmsNorm(8)),
        lambda: setattr(net.parts["inner"][0][0], "weight", nn.Parameter([17.0])),
        lambda: delattr(net, "extra"),
    ]
    for change, expected in zip(changes, [3, 7, 15, 31, 29], strict=True):
        for _ in range(5):
            total()
        change()
        assert total().item() == expected

    recordings = []
    counted = tachy.compile(lambda: recordings.append(0) or net.parameters()[0] + 1, recheck=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the append
        for net.steps in range(5):
            counted()
    assert len(recordings) == 1


def test_containers_are_searched_also_after_they_change(rng):
    net = nn.Module()
    net.blocks = []
    net.blocks.append(nn.RmsNorm(2))
    net.heads = {"pi": (nn.RmsNorm(2), tachy.relu), 7: [0.5, nn.Parameter([1.0])]}
    net.history = [[0.0] * 10] * 100_000
    net.history[:2] = [net.history] * 2
    assert list(net.state()) == ["blocks.0.weight", "heads.pi.0.weight", "heads.7.1"]
    net.blocks.insert(0, nn.LayerNorm(2))
    net.heads.clear()
    net.eval()
    assert not net.blocks[0].training
    net.references = net.parameters()
    assert list(net.state()) == ["blocks.0.weight", "blocks.0.bias", "blocks.1.weight"]
    net.heads = {"pi": [nn.RmsNorm(3)]}
    assert net.state()["heads.pi.0.weight"].shape == (3,)


def test_tied_weights_are_one_parameter_with_both_gradients(rng):
    first, second = nn.Linear(2, 2, rng, bias=False), nn.Linear(2, 2, rng, bias=False)
    second.weight = first.weight
    net = nn.Sequential(first, second)
    assert list(net.named_parameters()) == ["0.weight"] and list(net.state()) == ["0.weight", "1.weight"]
    x, w = np.array([[1, 2]], np.float32), first.weight.numpy()
    ones = np.ones_like(x)
    (gradient,) = tachy.grad(tachy.sum(net(x)), net.parameters())
    assert_allclose(gradient, ones.T @ (x @ w.T) + (ones @ w).T @ x, rtol=1e-5)


def test_assignments_that_would_be_lost_are_refused(rng):
    net = Everything(rng)
    linear, norm, dropout, doubled = net.layers
    before = net.state()
    assert linear.bias is None
    for owner, name, value, message in [
        (doubled, "shift", doubled.shift - 1, r"shift.assign\(\)"),
        (doubled, "shift", np.zeros(3), r"shift.assign\(\)"),
        (net, "mean", net.mean + 1, "is a Buffer"),
        (linear, "weight", linear.weight * 2, r"weight.assign\(\)"),
        (linear, "weight", nn.Parameter(np.zeros((2, 3))), r"shape \[3, 3\], not \[2, 3\]"),
        (linear, "weight", nn.RmsNorm(3), "cannot be replaced"),
        (linear, "bias", nn.Parameter(np.zeros(3)), "fixed when the layer is made"),
        (norm, "running_var", nn.Buffer(np.zeros(3)), "cannot be replaced"),
        (norm, "bias", None, "cannot be removed"),
        (dropout, "probability", 0.1, "fixed when the layer is made"),
    ]:
        with pytest.raises(tachy.InputError, match=message):
            setattr(owner, name, value)
    assert all(a is b for a, b in zip(net.state().values(), before.values(), strict=True))

    class Slotted(nn.Module):
        __slots__ = ("layer",)

    with pytest.raises(tachy.InputError, match="__slots__"):
        Slotted().layer = linear


def test_a_parameter_is_a_floating_point_copy():
    source = tachy.ones([2])
    parameter = nn.Parameter(source)
    source.assign(5)
    assert parameter.tolist() == [1, 1]
    assert nn.Parameter(np.ones(2)).dtype == tachy.float32
    assert nn.Parameter(tachy.ones([2], tachy.float64)).dtype == tachy.float64
    assert nn.Buffer(np.arange(2)).dtype == tachy.int64
    with pytest.raises(tachy.InputError, match="floating-point"):
        nn.Parameter(np.arange(2))
    with pytest.raises(tachy.InputError, match="make it outside"):
        tachy.compile(lambda x: x * nn.Parameter(x))(source)


def test_a_forgotten_super_init(rng):
    class Plain(nn.Module):
        def __init__(self):
            self.norm = nn.RmsNorm(2)

    class Layer(nn.Linear):
        def __init__(self):
            self.norm = nn.RmsNorm(2)

    assert list(Plain().state()) == ["norm.weight"]
    for use in (Layer().parameters, lambda: Layer()([1.0]), lambda: nn.Module.__init__(Layer())):
        with pytest.raises(tachy.InputError, match=r"Layer must first call super\(\).__init__"):
            use()
    with pytest.raises(NotImplementedError, match="Plain has no forward"):
        Plain()(1)


def test_a_module_cannot_contain_itself():
    parent, child = nn.Module(), nn.Module()
    parent.child = child
    for owner in (parent, child):
        with pytest.raises(tachy.InputError, match="cannot contain itself"):
            owner.parent = parent
        assert not hasattr(owner, "parent")
    child.parent = weakref.proxy(parent)
    child.others = []
    child.others.append(parent)
    for use in (parent.parameters, parent.eval, child.__repr__):
        with pytest.raises(tachy.InputError, match="cannot contain itself"):
            use()
    del child.others
    assert parent.modules() == [parent, child]


def test_a_very_deep_module_is_refused_and_can_be_dropped():
    root = last = nn.Module()
    for _ in range(30_000):
        last.child = last = nn.Module()
    with pytest.raises(tachy.InputError, match="nested more than"):
        root.parameters()
    last = weakref.ref(last)
    del root
    assert last() is None


def test_a_subclass_of_a_layer_extends_it(rng):
    layer, x = Doubled(rng), np.ones((1, 3), np.float32)
    assert list(layer.state()) == ["weight", "bias", "shift"]
    assert_allclose(layer(x=x), 2 * (x @ layer.weight.numpy().T + layer.bias.numpy()) + 1, rtol=1e-5)


def test_load_state_takes_arrays_and_writes_all_or_nothing(rng):
    net, other = Residual(2, rng), Residual(2, rng)
    before, values = arrays(net.state()), arrays(other.state())
    with pytest.raises(tachy.InputError, match="'scale' has shape"):
        net.load_state(values | {"scale": np.zeros(3)})
    np.testing.assert_equal(arrays(net.state()), before)
    net.load_state({name: value.astype(np.float64) for name, value in values.items()})
    np.testing.assert_equal(arrays(net.state()), values)
    assert net.scale.dtype == tachy.float32


def test_modes(rng):
    net = Everything(rng)
    net.layers[1].eval()
    with pytest.raises(KeyError), nn.InMode(net, False):
        assert not any(each.training for each in net.modules())
        raise KeyError
    assert [each.training for each in net.layers] == [True, False, True, True]
    assert net.train() is net and net.layers[1].training


def test_a_parent_calls_an_overridden_train(rng):
    class FrozenNorm(nn.Sequential):
        def train(self, on=True):
            super().train(on)
            self[0].eval()
            return self

    frozen, pinned = FrozenNorm(nn.BatchNorm(2), nn.Dropout(0.5, rng)), nn.Sequential(nn.BatchNorm(2)).eval()
    pinned.train = lambda on=True: pinned
    net = nn.Sequential(nn.Sequential(frozen), pinned)
    assert not any(each.training for each in net.eval().modules())
    training = [name for name, each in net.train().named_modules().items() if each.training]
    assert training == ["", "0", "0.0", "0.0.1"]


def test_a_state_needs_no_generator_for_dropout(rng):
    net = nn.Sequential(nn.RmsNorm(1), nn.Dropout(0.5, rng))
    before = net.state()["1.rng"].tolist()
    net.load_state({"0.weight": [3.0]})
    assert net[0].weight.tolist() == [3] and net.state()["1.rng"].tolist() == before
    net.load_state({"0.weight": [3.0], "1.rng": [5, 6]})
    assert net.state()["1.rng"].tolist() == [5, 6]
    with pytest.raises(tachy.InputError, match="weight' is missing"):
        net.load_state({})


def test_members_in_a_set_are_refused():
    net = nn.Module()
    net.words = {"a", "b"}
    with pytest.raises(tachy.InputError, match="use a list"):
        net.heads = [frozenset({nn.RmsNorm(1)})]
    assert net.parameters() == []
    net.words.add(nn.Parameter(1.0))
    with pytest.raises(tachy.InputError, match="the set 'words'"):
        net.parameters()


def test_a_wrapper_does_not_show_the_arguments_of_its_layer():
    class Wrapper(nn.Module):
        def __getattr__(self, name):
            return getattr(self.inner, name)

    wrapper = Wrapper()
    wrapper.inner = nn.RmsNorm(1)
    assert wrapper.extra_repr() == ""


def test_to_converts_in_place(rng):
    net = Everything(rng)
    weight = net.layers[0].weight
    assert net.to(tachy.float64).to("cpu") is net
    assert weight.dtype == net.mean.dtype == net(tachy.ones([2, 3], tachy.float64)).dtype == tachy.float64
    assert net.layers[1].num_batches_tracked.dtype == tachy.int64
    with pytest.raises(tachy.InputError, match="floating-point"):
        net.to("int64")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_is_equal_and_independent(rng, clone):
    net = Everything(rng).to(tachy.float64)
    x = np.random.default_rng(0).normal(size=(8, 3))
    net(x)
    net.head.eval()
    other = clone(net)
    assert repr(other) == repr(net) and other.run.__self__ is other
    assert [each.training for each in other.modules()] == [each.training for each in net.modules()]
    assert other.layers[3].weight is other.layers[0].weight and other.mean is other.layers[1].running_mean

    before = arrays(net.state())
    nn.Sgd(other.parameters(), 0.1).minimize(tachy.sum(other(x)))
    np.testing.assert_equal(arrays(net.state()), before)
    nn.Sgd(net.parameters(), 0.1).minimize(tachy.sum(net(x)))
    np.testing.assert_equal(arrays(other.state()), arrays(net.state()))
    assert not np.array_equal(other.mean, before["mean"])
    assert_array_equal(clone(other)(x), net(x))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_may_hold_built_in_functions_and_methods(rng, clone):
    net = nn.Sequential(nn.Linear(2, 2, rng), tachy.relu, tachy.Tensor.exp)
    net.append(net[0].forward)
    other = clone(net)
    assert other[1] is tachy.relu and other[2] is tachy.Tensor.exp and other[3].__self__ is other[0]
    assert_array_equal(other([1.0, 2.0]), net([1.0, 2.0]))


def test_a_deep_copy_has_its_own_generator(rng):
    net = nn.Module()
    net.rng = rng
    other = copy.deepcopy(net)
    assert other.rng.normal([3]).tolist() == net.rng.normal([3]).tolist()


def test_a_shallow_copy_shares_parameters_or_is_refused(rng):
    layer = nn.Linear(2, 2, rng)
    shallow = copy.copy(layer)
    layer.bias.assign(7)
    assert shallow([0.0, 0.0]).tolist() == [7, 7]
    with pytest.raises(tachy.InputError, match="cannot share its 'running_mean'"):
        copy.copy(nn.BatchNorm(2))


def test_repr(rng):
    net = nn.Sequential(nn.Conv2d(1, 2, 3, rng, padding=1, bias=False), tachy.relu, Residual(2, rng))
    assert repr(net).splitlines() == [
        "Sequential(",
        "  (0): Conv2d(inputs=1, outputs=2, kernel=(3, 3), padding=(1, 1), bias=False)",
        "  (1): relu",
        "  (2): Residual(",
        "    (norm): LayerNorm(size=2)",
        "    (body): Mlp(",
        "      activation='silu'",
        "      (layers.0): Linear(inputs=2, outputs=8)",
        "      (layers.1): Linear(inputs=8, outputs=2)",
        "    )",
        "    (scale): Parameter([2])",
        "  )",
        ")",
    ]


def test_sequential_is_a_sequence(rng):
    first, last = nn.Linear(2, 3, rng), nn.Linear(3, 1, rng)
    net = nn.Sequential(first, tachy.tanh, last)
    x = np.ones((1, 2), np.float32)
    assert list(net.state()) == ["0.weight", "0.bias", "2.weight", "2.bias"]
    assert len(net) == 3 and list(net) == [first, tachy.tanh, last] and net[-1] is last
    assert_allclose(net[:2](x), np.tanh(first(x).numpy()), rtol=1e-5)
    net[-1] = tachy.abs
    assert_array_equal(net(x), np.abs(net[:2](x).numpy()))
    assert list(net.state()) == ["0.weight", "0.bias"]
    with pytest.raises(IndexError):
        net[3]
    with pytest.raises(TypeError, match="must be a module or a function"):
        nn.Sequential([first, last])


def test_dropped_networks_leave_memory_flat(rng):
    x = np.ones((2, 32), np.float32)

    def resident_after(count):
        for i in range(count):
            net = Residual(32, rng)
            net.adam = nn.Adam(net.parameters())
            net.adam.minimize(tachy.sum(net(x)))
            if i % 2:
                net.cycles = [net.forward, nn.InMode(net, False), nn.with_warmup(net.forward, 2)]
            if i % 20 == 19:
                gc.collect(1)
        last = weakref.ref(net)
        del net
        gc.collect()
        assert last() is None
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    # A network and its optimiser take 100 kB.
    before = resident_after(200)
    assert resident_after(1000) - before < 10e6


def test_every_name_has_a_docstring():
    assert [name for name in nn.__all__ if not getattr(nn, name).__doc__] == []
