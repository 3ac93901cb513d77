"""tachy.compile: arguments, results, options, threads and memory."""

import collections
import copy
import ctypes
import dataclasses
import gc
import inspect
import json
import os
import pickle
import subprocess
import sys
import threading
import weakref
from typing import NamedTuple

import numpy as np
import pytest
import tachy
from tachy import nn

X = np.arange(6, dtype=np.float32).reshape(2, 3)


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True, slots=True)
class Scale:
    factor: object


def recordings_in(action, function):
    """How often `action` runs the Python code of a compiled function."""
    code, calls = inspect.unwrap(function).__code__, []
    sys.setprofile(lambda frame, event, _: calls.append(event == "call" and frame.f_code is code))
    try:
        action()
    finally:
        sys.setprofile(None)
    return sum(calls)


def heap_bytes():
    """The bytes that malloc has handed out."""

    class Info(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in (*"abcd", "mapped", *"ef", "used", *"gh")]

    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Info
    info = mallinfo2()
    return info.used + info.mapped + 64 * sys.getallocatedblocks()


def run_script(text, **environment):
    command = [sys.executable, "-c", "import numpy as np, tachy\n" + text]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=120)


@tachy.compile
def doubled(x):
    """Twice x."""
    return 2 * x


def test_a_training_step_gives_the_bits_of_eager_code():
    def losses(wrap):
        rng = tachy.Rng(0)
        net = nn.Mlp([3, 16, 1], "tanh", rng)
        adam = nn.Adam(net.parameters(), learning_rate=1e-2)

        @wrap
        def step(x, y):
            loss = nn.mse_loss(net(x + 0.01 * rng.normal(x.shape)), y)
            adam.step(tachy.grad(loss, net.parameters()))
            return loss

        return [step(X, X[:, :1]).item() for _ in range(20)]

    compiled = losses(tachy.compile)
    assert compiled == losses(lambda function: function)
    assert compiled[-1] < compiled[0] / 2


def test_python_runs_only_to_record_and_to_recheck():
    for recheck, expected in [(True, 7), (False, 1)]:
        function = tachy.compile(lambda x: x + 1, recheck=recheck)
        assert recordings_in(lambda f=function: [f(X) for _ in range(100)], function) == expected


def test_it_looks_like_the_function():
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice x.")
    assert list(inspect.signature(doubled).parameters) == ["x"]
    assert repr(doubled) == "<compiled doubled>"
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    with pytest.raises(TypeError, match="expected a function or a module, not int"):
        tachy.compile(3)
    with pytest.raises(tachy.InputError, match="no_such_pass"):
        tachy.compile(abs, disabled_passes=["no_such_pass"])


def test_trees_go_in_and_out():
    @tachy.compile
    def function(pair, items, *, named):
        ordered = collections.OrderedDict(b=named["x"] * pair.second, a=None)
        return Pair(pair.first + items[1][0], [ordered, "text", np.ones(2, np.float32)]), {3: len(items)}

    for k in range(4):
        pair, lengths = function(Pair(X + k, np.float32(k)), [None, (tachy.tensor(X),)], named={"x": X})
        assert type(pair) is Pair and lengths == {3: 2}
        np.testing.assert_array_equal(pair.first, 2 * X + k)
        ordered, text, ones = pair.second
        assert type(ordered) is collections.OrderedDict and list(ordered) == ["b", "a"]
        np.testing.assert_array_equal(ordered["b"], X * k)
        assert (ordered["a"], text, ones.numpy().tolist()) == (None, "text", [1, 1])


def test_keys_and_keywords_are_part_of_the_signature():
    by_key = tachy.compile(lambda given: given["a"] - given["b"])
    by_keyword = tachy.compile(lambda a, b: a - b)
    for given in [{"a": X, "b": 0 * X}, {"b": 0 * X, "a": X}] * 2:
        np.testing.assert_array_equal(by_key(given), X)
        np.testing.assert_array_equal(by_keyword(**given), X)


def test_results_that_are_not_tensors_belong_to_their_program():
    function = tachy.compile(lambda x: (x.shape, [x] * len(x)))
    for rows in (1, 2, 1, 2, 1, 2):
        shape, copies = function(X[:rows])
        assert (shape, len(copies)) == ((rows, 3), rows)


def test_a_new_object_as_a_result_is_a_constant():
    function = tachy.compile(lambda x: object(), check=True)
    assert function(X) is function(X)


@pytest.mark.filterwarnings("error")
def test_static_arguments_go_by_type_and_value():
    function = tachy.compile(lambda x, value: (x, repr(value)), recheck=False)

    def call_with_each():
        numbers = [1, 1.0, True, 0.0, -0.0, float("nan"), int("1000"), 1j, None, "1", slice(1), slice(1.0)]
        for value in [*numbers, *map(Scale, numbers), tachy.float32, {1}, range(3)]:
            assert function(X, value)[1] == repr(value)

    assert recordings_in(call_with_each, function) == 27
    assert recordings_in(call_with_each, function) == 0


def test_modules_and_generators_as_arguments_go_by_identity():
    function = tachy.compile(lambda net, rng, x: net(x) + rng.normal([1]), recheck=False)
    nets = [nn.Linear(3, 2, tachy.Rng(seed)) for seed in (0, 1)]
    rngs, twins = ([tachy.Rng(seed) for seed in (2, 3)] for _ in range(2))

    def alternate():
        for i in (0, 1, 0, 1):
            np.testing.assert_array_equal(function(nets[i], rngs[i], X), nets[i](X) + twins[i].normal([1]))

    assert recordings_in(alternate, function) == 2


@pytest.mark.parametrize("array", [X.T, X[::-1], X[:, ::2], X[:0], X.astype(np.int32), X > 2, np.float32(3)])
def test_arrays_of_any_layout(array):
    function = tachy.compile(lambda x: (x, x * 2))
    for _ in range(3):
        same, twice = function(array)
        np.testing.assert_array_equal(same, array)
        np.testing.assert_array_equal(twice, array * 2)


def test_an_array_is_borrowed_for_the_call_only():
    array, function = X.copy(), tachy.compile(lambda x: x)
    references = sys.getrefcount(array)
    results = [function(array) for _ in range(3)]
    assert sys.getrefcount(array) == references
    array[:] = -1
    np.testing.assert_array_equal(tachy.stack(results), [X] * 3)


def test_a_write_to_an_array_arrives_or_is_an_error():
    function = tachy.compile(lambda x: x.assign(x + 1))
    array = X.copy()
    for _ in range(3):
        function(array)
    np.testing.assert_array_equal(array, X + 3)
    array.flags.writeable = False
    with pytest.raises(tachy.InputError, match="got a copy of that array"):
        function(array)


def test_a_float64_array_stays_weakly_typed():
    weight = tachy.ones([3])
    function = tachy.compile(lambda x: (x * weight, x + 1))
    for _ in range(3):
        product, alone = function(np.ones(3))
        assert (product.dtype, alone.dtype, (alone * weight).dtype) == (
            tachy.float32,
            tachy.float64,
            tachy.float32,
        )
        product, alone = function(tachy.tensor(np.ones(3)))
        assert (product.dtype, (alone * weight).dtype) == (tachy.float64, tachy.float64)


def test_nested_and_recursive_calls_join_the_recording():
    @tachy.compile
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    slope = tachy.compile(lambda x: tachy.grad(tachy.sum(power(doubled(x), 3)), x))
    for _ in range(3):
        np.testing.assert_array_equal(slope(X), 24 * X**2)


def test_a_module_is_compiled_for_each_mode():
    net = nn.Sequential(nn.Dropout(0.5, tachy.Rng(0)), tachy.relu)
    function, ones = tachy.compile(net), np.ones(100, np.float32)
    for training in (True, False, True, False):
        net.train(training)
        assert set(function(ones).numpy()) == ({0, 2} if training else {1})


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    @tachy.compile
    def apply(self, x):
        return x * self.factor


class Shifter(Scaler):
    @tachy.compile
    def apply(self, x):
        return super().apply(x) + 1


def test_a_method_is_compiled_for_each_instance():
    first, second = Scaler(2), Shifter(3)
    first.apply(X)
    copies = [copy.copy(first), copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    for factor, each in enumerate(copies):
        each.factor = factor
    for _ in range(3):
        np.testing.assert_array_equal(second.apply(X), 3 * X + 1)
        for each in [first, *copies]:
            np.testing.assert_array_equal(each.apply(X), each.factor * X)
    assert "mul" in first.apply.listing()
    references = [weakref.ref(x) for x in (first, second, *copies)]
    del first, second, copies, each
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


class Stepper(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(tachy.ones([3]))
        self.step = tachy.compile(self.forward)

    def forward(self, x):
        (y,) = tachy.host_kernel("copy", [x], [(x.shape, x.dtype)], self.kernel)
        return y * self.weight

    def kernel(self, inputs, outputs):
        outputs[0][...] = inputs[0]


def test_a_module_that_keeps_its_compiled_step_is_copied_and_freed():
    module = Stepper()
    module.step(X)
    twin = copy.deepcopy(module)
    twin.weight.assign(2)
    np.testing.assert_array_equal(twin.step(X), 2 * X)
    np.testing.assert_array_equal(module.step(X), X)
    reference = weakref.ref(module)
    del module
    gc.collect()
    assert reference() is None


def test_listing_profile_and_passes():
    def function(x):
        return tachy.relu(x @ x.T)

    profiled = tachy.compile(function, profile=True)
    with pytest.raises(tachy.InputError, match="no program"):
        profiled.listing()
    profiled(X)
    (op,) = profiled.profile()
    assert (op.name, op.flops, op.description + "\n") == ("matmul", 24, profiled.listing())
    assert op.seconds > 0 and "matmul+relu" in str(profiled.profile())
    assert op.sources == ["matmul", "relu"]
    assert op.location == f"{__file__}:{function.__code__.co_firstlineno + 1}"
    (event,) = json.loads(profiled.profile().chrome_trace())["traceEvents"]
    assert event["dur"] == pytest.approx(op.seconds * 1e6)
    plain = tachy.compile(disabled_passes=tachy.compiler_passes())(function)
    np.testing.assert_array_equal(plain(X), profiled(X))
    assert "matmul+relu" not in plain.listing()


def test_a_replay_sets_a_switch():
    odd = tachy.Switch()

    @tachy.compile
    def step(x):
        odd.set(not odd.on())
        return x + 1 if odd else x

    assert [step(np.float32(0)).item() for _ in range(7)] == [1, 0, 1, 0, 1, 0, 1]


def test_the_environment_turns_it_off_or_profiles_it():
    script = "f = tachy.compile(lambda x, k: {'y': x * k * %s})\nprint(f(np.float32(3), 2)['y'].item())"
    assert run_script(script % "x.item()", TACHY_COMPILE="off").stdout == "18.0\n"
    assert "mul" in run_script(script % "x", TACHY_COMPILE="profile").stderr
    script = "import time\nf = tachy.compile(lambda x: x * time.time_ns())\nf(np.int64(1)), f(np.int64(1))"
    assert "has changed since it was recorded" in run_script(script, TACHY_COMPILE="check").stderr


def test_the_users_own_trace_hook_sees_the_recording():
    factor, lines = 2, []

    def function(x):
        y = x * factor
        return y

    def hook(frame, event, _):
        if frame.f_code is function.__code__ and event == "line":
            lines.append(frame.f_lineno - function.__code__.co_firstlineno)
        return hook

    compiled, before = tachy.compile(function, recheck=False), sys.gettrace()
    sys.settrace(hook)
    try:
        compiled(X), compiled(X)
        assert sys.gettrace() is hook
    finally:
        sys.settrace(before)
    assert lines == [1, 2]
    factor = 3
    np.testing.assert_array_equal(compiled(X), 3 * X)


def test_threads_take_turns():
    total = tachy.zeros([])

    @tachy.compile
    def add(x):
        total.assign(total + tachy.sum(x))
        return x + 0

    def work(size):
        x = np.ones(size, np.float32)
        shapes[size] = {add(x).shape for _ in range(200)}

    shapes = {}
    threads = [threading.Thread(target=work, args=[size]) for size in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert shapes == {1: {(1,)}, 2: {(2,)}, 3: {(3,)}}
    assert total.item() == 1200


def test_daemon_threads_may_be_inside_at_exit():
    script = """
import threading
started = threading.Barrier(3)
def loop(check):
    f = tachy.compile(lambda x: x @ x, check=check)
    started.wait()
    while True:
        f(np.ones((8, 8), np.float32))
for check in (False, True):
    threading.Thread(target=loop, args=[check], daemon=True).start()
started.wait()
threading.Event().wait(0.05)
"""
    result = run_script(script)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_process_that_is_forked_during_another_threads_call_can_call_too():
    script = """
import os, signal, threading
parent, inside, done = os.getpid(), threading.Event(), threading.Event()
def kernel(inputs, outputs):
    if os.getpid() == parent:
        inside.set(), done.wait()
    outputs[0][...] = inputs[0]
f = tachy.compile(lambda x: tachy.host_kernel("wait", [x], [((), x.dtype)], kernel)[0])
threading.Thread(target=f, args=[np.float32(1)]).start()
inside.wait()
if os.fork() == 0:
    signal.alarm(20)
    print(f(np.float32(2)).item(), flush=True)
    os._exit(0)
os.wait(), done.set()
"""
    assert run_script(script).stdout == "2.0\n"


def growth_in(action, warm_up, rounds):
    for i in range(warm_up):
        action(i)
    before = heap_bytes()
    for i in range(warm_up, warm_up + rounds):
        action(i)
    return heap_bytes() - before


def test_calls_leave_memory_flat():
    function = tachy.compile(lambda x, given: ([x + given["y"]], None))
    assert growth_in(lambda _: function(X, {"y": X, "k": 1.5}), 100, 20_000) < 20_000


def test_dropped_functions_leave_memory_flat():
    def make_and_drop(_):
        module = Stepper()
        module.step(X), module.step(X)

    assert growth_in(make_and_drop, 20, 200) < 100_000


def test_a_number_that_always_changes_warns_once_and_leaves_memory_flat():
    function = tachy.compile(lambda x, k: x * k)
    with pytest.warns(RuntimeWarning, match="an argument that is not a tensor keeps changing") as caught:
        assert growth_in(lambda k: np.testing.assert_array_equal(function(X, k), X * k), 100, 300) < 50_000
    assert [warning.filename for warning in caught] == [__file__]


def test_programs_do_not_keep_dropped_modules_and_tensors():
    function = tachy.compile(lambda net, x: net(x) + offset)
    references = []

    def call(_):
        nonlocal offset
        net, offset = nn.Linear(3, 1, tachy.Rng(0)), tachy.ones([2, 100_000])
        function(net, X)
        references.append(weakref.ref(net))

    offset = None
    assert growth_in(call, 3, 10) < 800_000
    assert sum(reference() is not None for reference in references) == 1
