"""A compiled function sees each Python value that it reads, and is not recorded again for any other."""

import argparse
import array
import collections
import contextlib
import contextvars
import copy
import dataclasses
import functools
import gc
import itertools
import logging
import multiprocessing
import operator
import os
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import tachy
from tachy import nn

pytestmark = pytest.mark.filterwarnings("error")
ONE = np.float32(1)
RATE = 1.0
STEP = 0
CASES = []


def case(make):
    """Registers a function that returns (f, change), where f(x) is x * value after change(value)."""
    CASES.append(make)
    return make


def setter(owner, name):
    return lambda value: setattr(owner, name, value)


def item_setter(owner, key):
    return lambda value: operator.setitem(owner, key, value)


class Config:
    def __init__(self):
        self.rate, self.step = 1.0, 0

    @property
    def as_property(self):
        return self.rate

    def itself(self):
        return self


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float = 1.0


class AttributeDict(dict):
    __getattr__ = dict.__getitem__
    __setattr__ = dict.__setitem__


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.rate = 1.0

    def forward(self, x):
        return x * self.rate


def times_rate(x):
    return x * RATE


def scaled_by(x, config):
    return x * config.rate


@case
def closure():
    def change(value):
        nonlocal rate
        rate = value

    rate = 1.0
    return lambda x: sum(x * rate for _ in range(1)), change


for read_global in [
    lambda x: x * RATE,
    lambda x: times_rate(x),
    tachy.compile(times_rate),
    tachy.no_grad()(times_rate),
    lambda x: x * eval("RATE"),
    lambda x: x * globals()["RATE"],
    lambda x: x * sys.modules[__name__].RATE,
]:
    case(lambda f=read_global: (f, item_setter(globals(), "RATE")))

for make_config in [
    Config,
    Slotted,
    AttributeDict,
    types.SimpleNamespace,
    argparse.Namespace,
    threading.local,
    lambda: types.ModuleType("settings"),
    lambda: type("Settings", (), {}),
    lambda: lambda: None,
]:

    @case
    def attribute(make=make_config):
        config = make()
        return lambda x: x * config.rate, setter(config, "rate")


def matched(config):
    match config:
        case Config(rate=rate):
            return rate


def aliased(config):
    # fmt: off
    alias = config; return alias.rate  # noqa: E702
    # fmt: on


for read_rate in [
    lambda c: c.as_property,
    lambda c: c.itself().rate,
    lambda c: (c if c.step == 0 else None).rate,
    lambda c: [each.rate for each in [c]][0],
    lambda c: next(map(lambda each: each.rate, (c,))),
    lambda c: max([c], key=id).rate,
    lambda c: getattr(c, "rate", 0),
    lambda c: getattr(c, "".join(["ra", "te"])),
    lambda c: getattr(c.itself(), "rate", 0),
    lambda c: vars(c)["rate"],
    lambda c: c.__dict__["rate"],
    lambda c: operator.attrgetter("rate")(c),
    lambda c: copy.copy(c).rate,
    lambda c: copy.deepcopy(c).rate,
    lambda c: float(f"{c.rate}"),
    matched,
    aliased,
]:

    @case
    def indirect_attribute(read=read_rate):
        config = Config()
        return lambda x: x * read(config), setter(config, "rate")


for make_container, key, read_item in [
    (dict, "a", lambda d: d["a"]),
    (dict, "a", lambda d: d.get("a", 0)),
    (dict, "a", lambda d: d.get("A".lower())),
    (dict, "a", lambda d: sum(d.values())),
    (dict, "a", lambda d: (lambda a: a)(**d)),
    (dict, (1, 2), lambda d: d[1, 2]),
    (collections.OrderedDict, "a", lambda d: [*d.values()][0]),
    (collections.defaultdict, "a", lambda d: d["a"]),
    (collections.UserDict, "a", lambda d: d["a"]),
    (collections.ChainMap, "a", lambda d: d["a"]),
    (lambda: [0, 0], 1, lambda xs: xs[1]),
    (lambda: [0, 0], 1, lambda xs: xs[-1]),
    (lambda: [0, 0], 1, lambda xs: xs[len(xs) - 1]),
    (lambda: [0, 0], 1, sum),
    (lambda: collections.deque([0]), 0, max),
    (lambda: multiprocessing.RawArray("d", 2), 1, lambda shared: shared[1]),
    (lambda: np.zeros(2, np.float32), 1, lambda array: array[1]),
    (lambda: np.zeros(2, np.float32), 1, tachy.sum),
    (lambda: np.zeros(2, np.float32), 1, lambda array: tachy.sum(tachy.tensor(array))),
    (lambda: np.zeros(4)[::2], 1, lambda array: float(array.sum())),
]:

    @case
    def item(make=make_container, key=key, read=read_item):
        container = make()
        return lambda x: x * read(container), item_setter(container, key)


for wrap_value, unwrap in [
    (lambda v: (v,), lambda held: held[0]),
    (lambda v: [{"a": v}], lambda held: held[0]["a"]),
    (str, float),
    (Slotted, lambda held: dataclasses.asdict(held)["rate"]),
    (lambda v: v == 2, lambda held: 2 if held else 1),
    (lambda v: None if v == 1 else 0, lambda held: 1 if held is None else 2),
    (lambda v: tachy.full([], v), lambda held: held),
    (lambda v: np.full([], v, np.float32), lambda held: held),
    (np.float32, lambda held: held),
    (lambda v: lambda: v, lambda held: held()),
]:

    @case
    def rebound(wrap=wrap_value, read=unwrap):
        config = Config()
        return lambda x: x * read(config.rate), lambda value: setattr(config, "rate", wrap(value))


for bind in [
    lambda c: functools.partial(scaled_by, config=c),
    lambda c: lambda x, config=c: scaled_by(x, config),
    lambda c: lambda x, *, config=c: scaled_by(x, config),
    lambda c: (lambda get: lambda x: x * get().rate)(functools.cache(lambda: c)),
    lambda c: (lambda get: lambda x: x * get().rate)(weakref.ref(c)),
    lambda c: (lambda proxy: lambda x: x * proxy.rate)(weakref.proxy(c)),
    lambda c: (lambda proxy: lambda x: x * [each.rate for each in [proxy]][0])(weakref.proxy(c)),
    lambda c: (lambda view: lambda x: x * view["rate"])(types.MappingProxyType(vars(c))),
    lambda c: lambda x: tachy.CustomOp("scale", lambda xs: xs[0] * c.rate)([x])[0],
    lambda c: lambda x: tachy.grad(tachy.CustomOp("id", list, lambda x, y, g: g[0] * c.rate)([x])[0], x),
]:

    @case
    def bound_config(bind=bind):
        config = Config()
        return bind(config), setter(config, "rate")


@case
def defaults():
    def function(x, rate=1.0):
        return x * rate

    return function, lambda value: setattr(function, "__defaults__", (value,))


@case
def class_body():
    def function(x):
        class Inner:
            rate = config.rate

        return x * Inner.rate

    config = Config()
    return function, setter(config, "rate")


@case
def reloaded_code():
    def function(x):
        return x

    codes = {1: (lambda x: x).__code__, 2: (lambda x: x * 2).__code__}
    return function, lambda value: setattr(function, "__code__", codes[value])


@case
def inherited_class_attribute():
    base = type("Base", (), {"rate": 1.0})
    config = type("Derived", (base,), {})()
    return lambda x: x * config.rate, setter(base, "rate")


@case
def attribute_that_hides_the_class():
    config = type("Settings", (), {"rate": 1.0})()
    return (
        lambda x: x * config.rate,
        lambda value: vars(config).update(rate=2) if value == 2 else vars(config).clear(),
    )


@case
def replaced_dict():
    config = Config()
    return lambda x: x * config.rate, lambda value: setattr(config, "__dict__", {"rate": value})


@case
def replaced_class():
    kinds = {value: type("Settings", (), {"rate": value}) for value in (1.0, 2.0)}
    config = kinds[1]()
    return lambda x: x * config.rate, lambda value: setattr(config, "__class__", kinds[value])


@case
def growing_collections():
    items, members = [], set()

    def change(value):
        items[:] = [0] * int(value)
        members.clear() if value == 1 else members.add("a")

    return lambda x: x * (len(items) + ("a" in members) + 1) / 2, change


for make_sized in [list, collections.deque, lambda: array.array("b")]:

    @case
    def length(make=make_sized):
        def change(value):
            items.append(0) if len(items) < value else items.pop()

        items = make()
        return lambda x: x * len(items), change


@case
def size_of_an_array_like():
    buffer = type("Buffer", (), {"__array__": lambda self: np.zeros(3)})()
    return lambda x: x * buffer.size, setter(buffer, "size")


@case
def shared_between_processes():
    shared = multiprocessing.Value("d")
    return lambda x: x * shared.value, setter(shared, "value")


@case
def context_variable():
    variable = contextvars.ContextVar("rate")
    return lambda x: x * variable.get(), variable.set


@case
def hidden_class_attribute():
    class Child(type("Base", (), {})):
        rate = 7.0

        def scale(self, x):
            return x * super().rate

    return Child().scale, setter(Child.__base__, "rate")


@case
def imported_inside():
    def function(x):
        from staleness_settings import rate

        return x * rate

    module = sys.modules["staleness_settings"] = types.ModuleType("staleness_settings")
    return function, setter(module, "rate")


@case
def environment_variable():
    return lambda x: x * float(os.environ["STALENESS_RATE"]), lambda v: os.environ.update(
        STALENESS_RATE=str(v)
    )


@case
def context_manager():
    @contextlib.contextmanager
    def current_rate():
        yield config.rate

    def function(x):
        with current_rate() as rate:
            return x * rate

    config = Config()
    return function, setter(config, "rate")


@case
def attribute_of_a_sub_module():
    net = nn.Sequential(nn.Sequential(Scaled()), tachy.relu)
    return net, setter(net[0][0], "rate")


@case
def parent_class():
    class Child(Scaled):
        def forward(self, x):
            return super().forward(x)

    net = Child()
    return net, setter(net, "rate")


@case
def replaced_forward():
    kind = type("Net", (nn.Module,), {})
    return kind(), lambda value: setattr(kind, "forward", lambda self, x: x * value)


@case
def replaced_weight():
    net = nn.Mlp([1, 1], "relu", tachy.Rng(0))
    net.layers[0].bias.assign(0)
    return lambda x: net(x[None])[0], lambda v: setattr(net.layers[0], "weight", nn.Parameter([[v]]))


@case
def replaced_or_added_parameters():
    net = nn.Module()
    net.blocks = [nn.Module()]

    def change(value):
        net.blocks[0].weight = nn.Parameter(1.0)
        net.blocks[1:] = [nn.Parameter(1.0)] * int(value - 1)

    return lambda x: x * sum(net.parameters()), change


@pytest.mark.parametrize("make", CASES)
def test_a_change_is_seen_on_the_next_call(make):
    function, change = make()
    compiled = tachy.compile(function, recheck=False)
    for value in (1.0, 2.0, 1.0, 2.0):
        change(value)
        assert compiled(ONE).item() == value
        assert python_calls_in(compiled, ONE) == [] or python_calls_in(compiled, ONE) == []
        assert compiled(ONE).item() == value


def python_calls_in(function, *arguments):
    calls = []
    gc_was_on = gc.isenabled()
    gc.disable()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
        gc.enable() if gc_was_on else None
    return calls


def test_an_arguments_attributes_count_as_captured():
    function, config = tachy.compile(scaled_by, recheck=False), Slotted()
    for config.rate in (1.0, 2.0, 3.0):
        assert function(ONE, config).item() == config.rate
    assert function(ONE, Slotted(1.0)).item() == 1


def test_an_earlier_value_gets_its_program_back():
    function, config = tachy.compile(scaled_by, recheck=False), Config()
    for config.rate in (1.0, 2.0, 3.0):
        function(ONE, config)
    for text in "123":
        config.rate = float(text)
        assert python_calls_in(function, ONE, config) == []
        assert function(ONE, config).item() == float(text)


def test_values_that_are_not_read_force_no_recording():
    def rate_in(options):
        return options["rate"] * options.get("scale", 1)

    class Agent(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Linear(1, 1, tachy.Rng(0))
            self.optimizers = [nn.Sgd(self.parameters())]
            self.step, self.log, self.verbose = 0, [1.0], False
            self.options, self.data = {"rate": 1.0, "step": 0}, np.zeros(3)

        def forward(self, x):
            if self.verbose:
                print(STEP, self.step, self.log)
            logging.getLogger("staleness").debug("recording")
            options = self.options
            loss = tachy.sum(self.net(x)) * rate_in(options) * getattr(self, "gain", 1)
            [each.step(tachy.grad(loss, self.parameters())) for each in self.optimizers]
            return loss * len(self.data) * self.data.shape[0] if self.log is not None else loss

    global STEP
    agent, x = Agent(), np.ones(1, np.float32)
    function = tachy.compile(lambda x: agent(x), recheck=False)
    function(x)
    for STEP in range(3):  # noqa: B007
        agent.step += 1
        agent.options["step"] += 1
        agent.log.append(1.0)
        agent.data += 1
        assert python_calls_in(function, x) == []


def counting_functions():
    """Each changes a value that its ops use."""
    config, state, items, array, numbers = Config(), {"n": 0}, [], np.zeros((), np.float32), itertools.count()
    others, rng, count = [Config()], random.Random(0), 0

    def attribute(x):
        config.step += 1
        return x * config.step

    def read_first(x):
        y = x * state["n"]
        state["n"] = state["n"] + 1
        return y

    def bump():
        nonlocal count
        count += 1

    def shared_cell(x):
        bump()
        return x * count

    def rarely(x):
        config.step += 1
        return -x if config.step % 7 == 0 else x

    def appended(x):
        items.append(len(items))
        return x * items[-1]

    def in_place(x):
        array[...] += 1
        return x * array

    def without_a_path(x):
        max(others, key=id).step += 1
        return x * others[0].step

    def drawn(x):
        return -x if rng.random() < 0.2 else x

    return [
        attribute,
        read_first,
        shared_cell,
        rarely,
        appended,
        in_place,
        without_a_path,
        drawn,
        lambda x: x * next(numbers),
    ]


@pytest.mark.parametrize("index", range(len(counting_functions())))
def test_a_function_that_changes_what_it_reads_gives_eager_results(index):
    eager, compiled = counting_functions()[index], tachy.compile(counting_functions()[index])
    assert [compiled(ONE).item() for _ in range(20)] == [eager(ONE) for _ in range(20)]


def test_such_a_function_is_run_again_when_the_value_returns():
    @tachy.compile
    def function(x):
        config.step += 1
        return x * config.step

    config = Config()
    with pytest.warns(RuntimeWarning, match=r"`config.step` \(.*staleness_test.py:\d+\), which the function"):
        for _ in range(40):
            config.step = 0
            assert [function(ONE).item(), function(ONE).item()] == [1, 2]


def test_state_that_settles_is_replayed():
    def function(x):
        if config.rate is None:
            config.rate = 3.0
        config.scratch = x * config.rate
        return config.scratch

    config = Config()
    config.rate = None
    compiled = tachy.compile(function, recheck=False)
    assert [compiled(ONE).item() for _ in range(2)] == [3, 3]
    assert python_calls_in(compiled, ONE) == []


def test_other_side_effects_happen_only_while_recording_and_are_reported():
    @tachy.compile
    def function(x):
        config.step += 1
        log.append(1)
        return x

    config, log = Config(), []
    with pytest.warns(RuntimeWarning, match="changed only while") as caught:
        for _ in range(10):
            function(ONE)
    assert (config.step, len(log)) == (4, 4)
    first = function.__wrapped__.__code__.co_firstlineno
    assert sorted((each.lineno - first, str(each.message).split()[0]) for each in caught) == [
        (2, "`config.step`"),
        (3, "`log`"),
    ]


def test_an_assignment_that_is_read_back_holds_after_every_call():
    @tachy.compile(recheck=False)
    def function(x):
        config.rate = 2.0
        return x * config.rate

    config = Config()
    for config.rate in (1.0, 2.0, 3.0):
        assert (function(ONE).item(), config.rate) == (2, 2)
    assert python_calls_in(function, ONE) == []


def test_a_length_does_not_depend_on_the_items():
    items = [0, 0]
    function = tachy.compile(lambda x: x * len(items), recheck=False)
    function(ONE)
    items[0] = 1
    assert python_calls_in(function, ONE) == []


def test_the_collector_the_terminal_and_an_update_that_is_skipped_give_no_warning():
    class Terminal:
        def write(self, text):
            self.written = text

    class Garbage:
        def __del__(self):
            config.rate += 1

    def count_collections(phase, info):
        global STEP
        STEP += 1

    @tachy.compile
    def function(x):
        Garbage()
        gc.collect(0)
        print("recording", file=sys.stdout)
        if config is None: config.step += 1  # fmt: skip  # noqa: E701
        return x

    config, before = Config(), STEP
    gc.callbacks.append(count_collections)
    try:
        with contextlib.redirect_stdout(Terminal()):
            function(ONE)
    finally:
        gc.callbacks.remove(count_collections)
    assert before < STEP and config.rate == 2


def test_a_loop_with_a_progress_bar_is_replayed():
    def function(x):
        for layer in tqdm(layers):
            x = layer(x)
        return x

    tqdm, layers = pytest.importorskip("tqdm").tqdm, nn.Sequential(tachy.relu)
    compiled = tachy.compile(function, recheck=False)
    compiled(ONE)
    assert python_calls_in(compiled, ONE) == []
    layers[0] = operator.neg
    assert compiled(ONE).item() == -1


def test_a_large_captured_array_is_reported():
    table = np.zeros(1 << 19, np.float32)
    with pytest.warns(RuntimeWarning, match="compares all of `table`"):
        tachy.compile(lambda x: x + table)(ONE)


@pytest.mark.filterwarnings("ignore:.*recorded again")
def test_a_function_that_replaces_the_trace_hook_is_not_stale():
    def function(x):
        sys.settrace(None)
        return x * config.rate

    config, compiled, hook = Config(), tachy.compile(function, recheck=False), sys.gettrace()
    for config.rate in (1.0, 2.0):
        assert compiled(ONE).item() == config.rate
    sys.settrace(hook)
