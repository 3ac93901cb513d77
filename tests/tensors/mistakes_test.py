"""Mistakes in and around compiled functions get an error that names the user's line."""

import contextlib
import dataclasses
import functools
import linecache
import os
import re
import traceback
import types

import numpy as np
import pytest
import tachy
from tachy import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*changed only while")
X = np.ones(2, np.float32)


@contextlib.contextmanager
def error_at(source, match):
    """Expects an InputError that names a line of this file that contains `source`."""
    with pytest.raises(tachy.InputError, match=match) as caught:
        yield
    lines = re.findall(re.escape(__file__) + r":(\d+)", str(caught.value))
    assert any(source in linecache.getline(__file__, int(line)) for line in lines), caught.value


@pytest.mark.parametrize(
    ("function", "source"),
    [
        (lambda x: x if x[0] > 0 else -x, "if x[0] > 0"),
        (lambda x: x[0].item(), "item()"),
        (lambda x: float(x[0]), "float("),
        (lambda x: np.asarray(x), "asarray"),
        (lambda x: x.numpy(), "numpy()"),
        (lambda x: max(x[0], x[1]), "max("),
    ],
)
def test_reading_a_value_while_recording(function, source):
    with error_at(source, "needs the values of a tensor"):
        tachy.compile(function)(X)


def test_a_wrong_shape_names_the_innermost_line():
    net = nn.Mlp([3, 1], "relu", tachy.Rng(0))

    @tachy.compile
    def inner(x):
        return net(x)

    with error_at("return net(x)", r"\[2\]"):
        tachy.compile(lambda x: inner(x))(X)


def test_a_tracer_that_escapes_cannot_be_used():
    kept = []

    @tachy.compile
    def function(x):
        kept.append(x * 2)
        return x

    function(X)
    for use in [
        lambda: kept[0] + 1,
        lambda: kept[0].numpy(),
        lambda: tachy.compile(lambda x: x)(kept[0]),
        lambda: tachy.compile(lambda x: x + kept[0])(X),
        lambda: tachy.compile(lambda: kept[0])(),
    ]:
        with error_at("kept.append(x * 2)", "kept outside"):
            use()
    np.testing.assert_array_equal(function(X), X)


def test_a_tracer_from_an_earlier_call_cannot_be_used():
    history = []

    @tachy.compile
    def function(x):
        history.append(x * 2)
        return history[0]

    function(X)
    with error_at("history.append(x * 2)", "kept outside"):
        function(X)


def test_rebinding_state_is_refused_at_once_and_undone():
    state = start = tachy.zeros([2])
    holder, items, named = types.SimpleNamespace(h=start, total=0, pair=None), [start], {"h": start}

    def variable(x):
        nonlocal state
        state = state + x

    def attribute(x):
        holder.h = holder.h + x

    def running_total(x):
        holder.total += x

    def first_use(x):
        if holder.pair is None:
            holder.pair = (x, x)

    def item(x):
        for i, each in enumerate(items):
            items[i] = each + x

    def update(x):
        named.update(h=sum(named.values()) + x)

    for function, source in [
        (variable, "state = state + x"),
        (attribute, "holder.h = "),
        (running_total, "holder.total +="),
        (first_use, "holder.pair = "),
        (item, "items[i] = "),
        (update, "named.update"),
    ]:
        with error_at(source, "kept outside"):
            tachy.compile(function)(X)
    assert state is holder.h is items[0] is named["h"] is start
    assert (holder.total, holder.pair) == (0, None)


def test_adding_in_place_to_a_captured_tensor_is_replayed():
    holder = types.SimpleNamespace()

    @tachy.compile
    def add(x):
        x += 1
        holder.total += x

    for _ in range(2):
        holder.total = tachy.zeros([])
        for _ in range(7):
            add(np.float32(1))
        assert holder.total.item() == 14


def test_a_modules_recurrent_state_is_refused_at_once(tmp_path):
    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.h = tachy.zeros([2])

        def forward(self, x):
            self.h = tachy.tanh(self.h + x)
            return self.h

    cell = Cell()
    with error_at("self.h = tachy.tanh", "`self.h`"):
        tachy.compile(cell)(X)
    with error_at("self.h = tachy.tanh", "`self.h`"):
        tachy.export_c(cell, [X], tmp_path / "cell.c")
    np.testing.assert_allclose(cell(X), np.tanh(X), 1e-6)


def test_a_tensor_that_is_cached_while_recording():
    @functools.cache
    def mask(size):
        return tachy.ones([size])

    function = tachy.compile(lambda x: x * mask(2))
    with error_at("mask(2)", "kept outside"):
        function(X)
    mask(2)
    np.testing.assert_array_equal(function(X), X)


def test_tensors_in_a_result_that_is_not_a_tree():
    output = dataclasses.make_dataclass("Output", ["values"])
    with error_at("lambda x: output([x])", "returns tensors inside an object of type Output"):
        tachy.compile(lambda x: output([x]))(X)


def test_changing_an_argument_that_the_caller_would_not_see():
    def lost(state):
        state["h"] = state["h"] + 1

    def returned(state):
        lost(state)
        return state

    with error_at("def lost", "changes a dict among its arguments"):
        tachy.compile(lost)({"h": X})
    np.testing.assert_array_equal(tachy.compile(returned)({"h": X})["h"], X + 1)


def test_arguments_that_cannot_be_taken():
    function, loop = tachy.compile(lambda x: x), []
    loop.append(loop)
    with pytest.raises(tachy.InputError, match="contains itself"):
        function(loop)
    with pytest.raises(TypeError, match="cannot hold values"):
        function(np.array(["text"]))
    with pytest.raises(TypeError, match="positional argument"):
        function(X, X)
    np.testing.assert_array_equal(function(X), X)


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_an_exception_keeps_its_traceback_and_leaves_all_usable(kind):
    start = tachy.zeros([2])
    holder = types.SimpleNamespace(h=start, fails=True)

    @tachy.compile
    def function(x):
        if holder.fails:
            holder.h = holder.h + x
            raise kind("stop")
        return holder.h + x

    with pytest.raises(kind, match="stop") as caught:
        function(X)
    assert traceback.extract_tb(caught.tb)[-1].line == 'raise kind("stop")'
    holder.fails = False
    np.testing.assert_array_equal(function(X), start + X)


def test_printing_a_tracer(capsys):
    tachy.compile(lambda x: print(x, repr(x), f"{x}"))(X)
    assert capsys.readouterr().out.count("no value") == 3


def test_a_value_that_cannot_be_watched_is_found_by_a_recheck(tmp_path):
    path = tmp_path / "rate"

    def function(x):
        return x * os.stat(path).st_size

    following, late, checked = (
        tachy.compile(function),
        tachy.compile(function),
        tachy.compile(function, check=True),
    )
    path.write_text("a")
    following(X), checked(X), [late(X) for _ in range(7)]
    path.write_text("ab")
    np.testing.assert_array_equal(following(X), 2 * X)
    with error_at("def function", "last 3 calls may have used the old value.*cannot watch"):
        late(X)
    with error_at("def function", "has changed since it was recorded"):
        checked(X)


@pytest.mark.parametrize("is_argument", [False, True])
@pytest.mark.parametrize(
    "values", [lambda w, x: (lambda x: w * x, x), lambda w, x: (lambda x: x, w * x), lambda w, x: (abs, w)]
)
def test_a_gradient_through_what_a_function_wrote(is_argument, values):
    @tachy.compile
    def write(x, given=None):
        (table if given is None else given)[0] = compute(x)

    weight, other = nn.Parameter(X), nn.Parameter(X)
    table, (compute, x) = tachy.zeros([2, 2]), values(weight, 3 * X)
    for _ in range(5):
        table = tachy.zeros([2, 2]) if is_argument else table
        write(x, table[:] if is_argument else None)
        with pytest.raises(tachy.InputError, match="or on what it wrote"):
            tachy.grad(tachy.sum(table * weight), weight)
        np.testing.assert_array_equal(tachy.grad(tachy.sum(table * other), other), table[0])


def test_a_function_may_train_from_what_it_writes_if_that_has_no_gradient():
    def losses(wrap):
        @wrap
        def step(x, total):
            table[0], table[1] = x, net(x).detach()
            scratch[:] = 0
            scratch[1] = net(table[0] + table[1])
            loss = tachy.sum(scratch**2)
            sgd.minimize(loss)
            total += loss
            return loss

        net = nn.Linear(2, 2, tachy.Rng(0))
        sgd, table, scratch = nn.Sgd(net.parameters()), tachy.zeros([2, 2]), tachy.zeros([2, 2])
        x, total = tachy.tensor(X), tachy.zeros([])
        return [step(x, total).item() for _ in range(9)], total.item()

    assert losses(tachy.compile) == losses(lambda function: function)


def test_a_gradient_through_a_captured_tensor_that_is_written_between_calls():
    weight, table = nn.Parameter(X), tachy.zeros([2, 2])
    slope = tachy.compile(lambda: tachy.grad(tachy.sum(table[0] * weight), weight), recheck=False)
    slope()
    table[0] = (3 * weight).detach()
    assert slope().tolist() == [3, 3]
    table[0] = 3 * weight
    with pytest.raises(tachy.InputError, match=r"a captured tensor of shape .* detach"):
        slope()


def test_forbid_in_compile():
    def log(x):
        tachy.forbid_in_compile("nothing can be logged")

    log(X)
    with error_at("forbid_in_compile", "nothing can be logged"):
        tachy.compile(log)(X)


def test_host_kernels_that_break_the_rules():
    def run(kernel):
        return tachy.host_kernel("bad", [X], [((2,), tachy.float32)], kernel)

    with pytest.raises(tachy.InputError, match="must fill its outputs"):
        run(lambda inputs, outputs: inputs[0] * 2)
    function = tachy.compile(lambda: run(lambda inputs, outputs: function()))
    with pytest.raises(tachy.InputError, match="its own call runs"):
        function()
