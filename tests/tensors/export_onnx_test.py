"""Exported functions in ONNX Runtime: the free batch axis, special values, writes, weights and errors."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import tachy
from tachy import nn

B = "batch"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


W = tachy.tensor(normal(4, 4, seed=9))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


def exported(function, examples, path, **options):
    tachy.export_onnx(function, examples, path, **options)
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    return onnxruntime.InferenceSession(path, settings)


def run(session, inputs):
    return session.run(None, dict(zip((x.name for x in session.get_inputs()), inputs, strict=True)))


def check(session, function, inputs, atol=2e-5):
    expected = function(*map(tachy.tensor, inputs))
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for i, (found, wanted) in enumerate(zip(run(session, inputs), expected, strict=True)):
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted.numpy(), 2e-5, atol, err_msg=f"output {i}", strict=True)
        else:
            np.testing.assert_array_equal(found, wanted.numpy(), f"output {i}", strict=True)


def check_any_batch(function, shapes, declared, path):
    session = exported(function, [normal(*shape) for shape in shapes], path)
    assert [x.shape for x in session.get_inputs()] == declared
    for batch in (1, 2, 4, 7, 300):
        sizes = [[batch if n == B else n for n in shape] for shape in declared]
        check(session, function, [normal(*shape, seed=i) for i, shape in enumerate(sizes)])


def written_in_a_loop(x):
    out = tachy.zeros([3, x.shape[0], 4])
    last = out[2]
    for t in range(3):
        x = tachy.tanh(x @ W)
        out[t] = x
    out[1, :, ::2] = 5
    return out, last


def put_by_index(x):
    out = tachy.clone(x)
    tachy.put(out, np.array([3, 0, 3]), 2 * x[:, :3], axis=1)
    return out, x


def gradient_of_many_slices(x):
    wide = tachy.concatenate([x, x * x], 1)
    return tachy.grad(sum(tachy.sum(tachy.sin(wide[:, t]) * t) for t in range(8)), x)


FREE = {
    "mean over the batch": lambda x: x - tachy.mean(x, 0),
    "size as a divisor": lambda x: tachy.sum(x, 0) / x.shape[0],
    "reciprocal of the size": lambda x: x * (1 / (x.shape[0] + 1)),
    "root of the size": lambda x: x * x.shape[0] ** -0.5,
    "arange": lambda x: x + tachy.arange(x.shape[0])[:, None],
    "last row": lambda x: x[-1] + x,
    "differences": lambda x: x[1:] - x[:-1],
    "count of differences": lambda x: tachy.sum(x[1:] > x[:-1], 0),
    "every other row": lambda x: (x[::2], tachy.reshape(x[1::3] @ W, [-1, 2]), tachy.mean(x[::4], 0)),
    "halves": lambda x: (x[: x.shape[0] // 2], tachy.softmax(x[x.shape[0] // 2 :])),
    "einsum of three": lambda x: tachy.einsum("bi,ij,jk->bk", x, W, W),
    "flip": lambda x: tachy.flip(x, 0),
    "flatten": lambda x: tachy.reshape(tachy.transpose(x), [-1]),
    "doubled": lambda x: tachy.concatenate([x, x]) @ W,
    "pairs": lambda x: tachy.softmax(x @ tachy.transpose(x)) @ x,
    "zeros": lambda x: tachy.zeros([x.shape[0], 2]),
    "itself": lambda x: (x, x, W),
    "gradient of a mean": lambda x: tachy.grad(tachy.mean(tachy.tanh(x @ W + W[0]) ** 2), [x, W]),
    "gradient of a mean of rows": lambda x: tachy.grad(tachy.mean(tachy.sum(x * x, 1)), x),
    "gradient of pairs": lambda x: tachy.grad(tachy.sum(tachy.sin(x @ tachy.transpose(x))), x),
    "gradient of many slices": gradient_of_many_slices,
    "writes in a loop": written_in_a_loop,
    "put": put_by_index,
}

FIXED = {
    "a branch at 1": lambda x: x if x.shape[0] > 1 else -x,
    "a branch at a large size": lambda x: x if x.shape[0] < 5000 else -x,
    "a branch on a multiple": lambda x: x * (x.shape[0] % 7 == 0),
    "a branch on parity": lambda x: x * (x.shape[0] % 2),
    "a slice that 1 row cannot fill": lambda x: tachy.mean(x[:2], 0),
    "a slice that limits the size": lambda x: x[:500],
    "a loop over rows": lambda x: sum(x[i] * i for i in range(x.shape[0])),
    "a constant of that size": lambda x: x * np.arange(x.shape[0], dtype=np.float32)[:, None],
    "a logarithm of the size": lambda x: x * float(np.log(x.shape[0])),
    "an exception": lambda x: x * {1: 2, 4: 3}[x.shape[0]],
}


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("name", FREE)
def test_the_batch_may_have_any_size(name, batch, path):
    check_any_batch(FREE[name], [(batch, 4)], [[B, 4]], path)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("name", FIXED)
def test_a_function_that_depends_on_the_size_keeps_the_examples(name, batch, path):
    check_any_batch(FIXED[name], [(batch, 4)], [[batch, 4]], path)


@pytest.mark.parametrize(
    ("function", "shapes", "declared"),
    [
        (lambda x, y: x * y, [(1, 4), (1, 4)], [[B, 4], [B, 4]]),
        (lambda x, w: x @ w, [(4, 4), (4, 4)], [[B, 4], [4, 4]]),
        (lambda x, w: x @ w, [(1, 4), (4, 1)], [[B, 4], [4, 1]]),
        (lambda x, h: x + h[0], [(1, 4), (2, 1, 4)], [[B, 4], [2, B, 4]]),
        (lambda w, x: x @ w, [(4, 3), (5, 4)], [[4, 3], [B, 4]]),
        (lambda s, x: s * x, [(), (2, 3)], [[], [B, 3]]),
        (lambda x, mask: x + mask, [(3, 3, 3), (3, 3)], [[B, 3, 3], [3, 3]]),
        (lambda x, h: (x + h[0], h * x), [(3, 4), (2, 3, 4)], [[B, 4], [2, B, 4]]),
        (lambda x, h: (x + h[0], h * x), [(2, 4), (2, 2, 4)], [[B, 4], [2, B, 4]]),
        (lambda x: W @ x, [(4, 3)], [[4, 3]]),
    ],
)
def test_only_some_inputs_have_the_batch(function, shapes, declared, path):
    check_any_batch(function, shapes, declared, path)


def test_inputs_that_disagree_on_the_batch_fail(path):
    session = exported(lambda x, y: x / y.shape[0], [normal(3, 2), normal(3, 2)], path)
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, [normal(5, 2), normal(3, 2)])


def test_a_batch_that_the_function_refuses_fails(path):
    def function(x):
        return tachy.variance(x, 0), x / tachy.stddev(x)

    session = exported(function, [normal(3, 4)], path)
    for batch in (2, 50):
        check(session, function, [normal(batch, 4)])
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, [normal(1, 4)])


def test_an_input_that_the_function_broadcasts_may_keep_its_size_of_1(path):
    def function(mask, x):
        return tachy.attention(x[:, None], x[:, None], x[:, None], mask=mask[:, None] > -1)

    session = exported(function, [normal(1, 3, 3), normal(1, 3, 4)], path)
    for masks, batch in ((1, 1), (1, 5), (5, 5)):
        check(session, function, [normal(masks, 3, 3), normal(batch, 3, 4)])
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, [normal(2, 3, 3), normal(5, 3, 4)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x + tachy.sum(y, 0),
        lambda x, y: x + y / y.shape[0],
        lambda x, y: x + tachy.cumsum(y, 0),
        lambda x, y: x @ (tachy.transpose(y) @ y),
        lambda x, y: ((x @ tachy.transpose(y)) @ (y @ tachy.transpose(x)))[:, :1],
        lambda x, y: tachy.concatenate([y, x])[: x.shape[0]],
        lambda x, y: tachy.transpose(x) + tachy.reshape(y, [4, -1]),
        lambda x, y: tachy.grad(tachy.sum(x * y), y),
    ],
)
def test_one_sample_is_not_repeated_where_that_changes_the_result(function, path):
    session = exported(function, [normal(1, 4), normal(1, 4)], path)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(session, [normal(5, 4), normal(1, 4)])


UNARY = "abs sign floor ceil round square sqrt exp expm1 log log1p tanh sigmoid softplus elu silu isfinite"
SPECIAL = [np.nan, -np.inf, -1e30, -20, -2.5, -1, -1e-9, 0, 1e-9, 0.5, 1, 3, 1e30, np.inf]


def arithmetic(a, b):
    binary = [tachy.minimum, tachy.maximum, tachy.floor_divide, tachy.remainder]
    results = [f(a, b) for f in binary] + [a + b, a - b, a * b, a / b, a == b, a != b, a < b, a >= b]
    return [*results, tachy.where(a, a, b), tachy.clamp(a, b, tachy.ones_like(b)), tachy.relu(a)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementwise_ops_on_special_values(dtype, path):
    def function(a, b):
        results = [getattr(tachy, name)(a) for name in UNARY.split()] + arithmetic(a, b)
        results += [a**b, tachy.lerp(a, b, 0), tachy.lerp(a, b, 0.25), tachy.lerp(a, b, 1)]
        results += [a.to(to) for to in (tachy.int64, tachy.uint8)]
        return results + tachy.grad(tachy.sum(tachy.maximum(a, b) + tachy.relu(a)), [a, b])

    inputs = list(np.array(list(itertools.product(SPECIAL, SPECIAL)), dtype).T.copy())
    check(exported(function, inputs, path), function, inputs, atol=1e-30)


@pytest.mark.parametrize(
    "values",
    [
        np.array([-(2**63), -(2**53) - 1, -7, -1, 0, 1, 3, 2**31, 2**32 - 1, 2**53 + 1, 2**63 - 1]),
        np.array([0, 1, 7, 200, 255], np.uint8),
        np.array([False, True]),
    ],
    ids=lambda values: values.dtype.name,
)
def test_ops_on_integers_and_bools(values, path):
    def function(a, b):
        rows = tachy.stack([a, b, b, a, b, b, b, b, a], 1)
        reductions = [tachy.sum, tachy.max, tachy.min, tachy.argmax, tachy.cumsum, tachy.sort, tachy.argsort]
        others = [a**5, a ** tachy.remainder(b, 50), a + (2**60 + 1), tachy.abs(a), tachy.sign(a)]
        return arithmetic(a, b) + [f(rows, 1) for f in reductions] + others

    inputs = list(np.array(list(itertools.product(values, values))).T.copy())
    check(exported(function, inputs, path), function, inputs)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_reductions_with_ties_nan_and_infinities(dtype, path):
    def function(x):
        names = "max min argmax argmin sort argsort softmax log_softmax logsumexp sum"
        pooled = tachy.max_pool2d(tachy.reshape(x, [-1, 1, 2, 2]), 2, stride=1, padding=1)
        results = [getattr(tachy, name)(x, 1) for name in names.split()]
        return [*results, *tachy.topk(x, 2), pooled, tachy.grad(tachy.sum(pooled), x)]

    x = np.array(list(itertools.product([np.nan, -np.inf, -2, 1, np.inf], repeat=4)), dtype)
    check(exported(function, [x], path), function, [x])


def test_bfloat16_rounds_between_ops(path):
    def function(x):
        half = x.to(tachy.bfloat16)
        return tachy.concatenate([half * half + 1, tachy.zeros_like(half)])[:, ::2].to(tachy.float32)

    x = normal(3, 4)
    check(exported(function, [x], path), function, [x])


@pytest.mark.parametrize("options", [{"stride": (2, 3), "padding": (1, 0)}, {"dilation": 2, "groups": 2}])
def test_the_gradients_of_a_convolution(options, path):
    weight = tachy.tensor(normal(6, 4 // options.get("groups", 1), 3, 2))

    def function(x):
        return tachy.grad(tachy.mean(tachy.conv2d(x, weight, **options) ** 2), [x, weight])

    check_any_batch(function, [(2, 4, 8, 7)], [[B, 4, 8, 7]], path)


@pytest.mark.parametrize("index", [-1, 4])
def test_an_index_out_of_range_fails(index, path):
    session = exported(lambda i: tachy.take(W, i), [np.array([0, 1])], path)
    with pytest.raises(Exception, match="out of data bounds"):
        run(session, [np.array([index])])


def test_a_weight_is_stored_once(path):
    table = tachy.tensor(normal(300, 40))
    views = tachy.transpose(table), tachy.broadcast_to(table, [3, 300, 40]), tachy.reshape(table, [-1])

    def function(tokens):
        x = tachy.take(table, tokens)
        return x @ tachy.transpose(table), x @ views[0], tachy.sum(views[1], 0), views[2][:5]

    session = exported(function, [np.array([[1, 2]])], path)
    check(session, function, [np.array([[7, 299], [0, 5], [3, 3]])])
    assert path.stat().st_size < 1.1 * table.numpy().nbytes


def test_networks_use_the_layers_of_onnx(path):
    conv, norm = nn.Conv2d(3, 4, 3, tachy.Rng(0)), nn.BatchNorm(4)
    norm.eval()

    def function(x):
        y = tachy.flatten(tachy.max_pool2d(tachy.relu(norm(conv(x))), 2), 2)
        return tachy.attention(y, y, tachy.layer_norm(y, W[0], W[1]), causal=True)

    check_any_batch(function, [(1, 3, 6, 6)], [[B, 3, 6, 6]], path)
    ops = {node.op_type for node in onnx.load(path).graph.node}
    assert {"Conv", "BatchNormalization", "MaxPool", "LayerNormalization", "Softmax"} <= ops
    assert not {"Expand", "GatherElements"} & ops


@pytest.mark.parametrize("batch", [1, 3])
def test_a_recurrent_layer_with_its_state(batch, path):
    lstm = nn.Lstm(4, 5, tachy.Rng(0))

    def function(x, h, c):
        y, state = lstm(tachy.transpose(x, 0, 1), (h, c))
        return y, *state

    _, (h, _) = lstm(normal(3, 7, 4))
    state = [B if size == 7 else size for size in h.shape]
    example = [batch if size == B else size for size in state]
    check_any_batch(function, [(batch, 3, 4), example, example], [[B, 3, 4], state, state], path)


@pytest.mark.parametrize(("length", "batch"), [(1, 1), (3, 1), (3, 3)])
def test_a_recurrent_layer_has_its_batch_on_the_second_axis(length, batch, path):
    shapes = [(length, batch, 4), (1, batch, 5)]
    check_any_batch(nn.Gru(4, 5, tachy.Rng(0)), shapes, [[length, B, 4], [1, B, 5]], path)


@pytest.mark.parametrize("batch", [1, 3])
def test_one_recurrent_step_with_episode_starts(batch, path):
    lstm, gru = nn.Lstm(4, 5, tachy.Rng(0)), nn.Gru(4, 5, tachy.Rng(0))

    def function(x, h, c, starts):
        return *lstm(x[None], (h, c), starts[None] > 0)[1], gru(x[None], h, starts[None] > 0)[1]

    shapes = [(batch, 4), (batch, 5), (batch, 5), (batch,)]
    check_any_batch(function, shapes, [[B, 4], [B, 5], [B, 5], [B]], path)


def test_names_and_metadata(path):
    options = {"input_names": ["Add_2", "é"], "output_names": ["sum"], "metadata": {"a": "b"}}
    session = exported(lambda x, y: x + y, [normal(), normal()], path, **options)
    assert [x.name for x in session.get_inputs() + session.get_outputs()] == ["Add_2", "é", "sum"]
    assert session.get_modelmeta().custom_metadata_map == {"a": "b"}


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (nn.BatchNorm(4), {}, r"call eval\(\)"),
        (nn.Dropout(0.5, tachy.Rng(0)), {}, r"call eval\(\)"),
        (lambda x: [x.assign(0), x][1], {}, "writes to an input"),
        (lambda x: tachy.erf(x.to(tachy.float64)), {}, "no erf for float64"),
        (lambda x: [], {}, "returns no tensor"),
        (lambda x: x, {"input_names": ["a", "b"]}, "2 names"),
        (lambda x: x, {"input_names": ["a"], "output_names": ["a"]}, "'a' is used twice"),
    ],
)
def test_a_refusal_keeps_the_old_file(function, options, message, path):
    path.write_text("old")
    with pytest.raises(tachy.InputError, match=message):
        tachy.export_onnx(function, [normal(3, 4)], path, **options)
    assert path.read_text() == "old"


@pytest.mark.parametrize(("export", "name"), [(tachy.export_onnx, "f.onnx"), (tachy.export_c, "f.c")])
@pytest.mark.parametrize("size", [None, 4])
def test_a_draw_from_numpy_is_refused(export, name, size, tmp_path):
    noise = np.random.default_rng(0)
    with pytest.raises(tachy.InputError, match="something else at each call"):
        export(lambda x: x + noise.normal(size=size), [normal(3, 4)], tmp_path / name)


def test_an_interrupt_at_another_size_ends_the_export(path):
    def function(x):
        if x.shape[0] != 3:
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt):
        tachy.export_onnx(function, [normal(3, 4)], path)
    assert not path.exists()


def test_weights_beyond_two_gib_are_refused(path):
    untouched = tachy.zeros([2**29])
    with pytest.raises(tachy.InputError, match="2 GiB"):
        tachy.export_onnx(lambda i: tachy.take(untouched, i), [np.array([0])], path)
    assert not list(path.parent.iterdir())
