"""The cases of single_ops.py: each op in tachy and in PyTorch, and its operands for a number of elements."""

from collections.abc import Callable
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
import tachy
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

Operands = Callable[[int], list[NDArray[Any]]]
RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    operands: Operands
    in_tachy: Callable[..., Any]
    in_pytorch: Callable[..., Any]
    is_random: bool = False


def normal(*shape: int) -> NDArray[Any]:
    return RANDOM.standard_normal(shape, np.float32)


def rows(count: int = 1, width: int = 250) -> Operands:
    return lambda n: [normal(n // width, width) for _ in range(count)]


def positive(count: int = 1) -> Operands:
    return lambda n: [np.abs(x) + 0.5 for x in rows(count)(n)]


def rows_and(*vectors: int) -> Operands:
    return lambda n: [*rows()(n), *map(normal, vectors)]


def images(*others: tuple[int, ...], channels: int = 64, side: int = 28) -> Operands:
    return lambda n: [
        normal(round(n / channels / side**2), channels, side, side),
        *(normal(*x) for x in others),
    ]


def indexed(index: Callable[[int], NDArray[Any]], count: int = 1) -> Operands:
    """Matrices, and then `index` of their number of rows."""
    return lambda n: [*rows(count)(n), index(n // 250)]


def both(operands: Operands, function: Callable[..., Any]) -> Case:
    """An op that both libraries spell alike."""
    return Case(operands, function, function)


def named(operands: Operands, name: str, *options: object) -> Case:
    ours = getattr(tachy, name, None) or getattr(tachy.nn, name)
    theirs = getattr(F if hasattr(F, name) else torch, name)
    return Case(operands, lambda *x: ours(*x, *options), lambda *x: theirs(*x, *options))


def conv(operands: Operands, name: str = "conv2d", **options: int) -> Case:
    ours, theirs = getattr(tachy, name), getattr(F, name)
    return Case(operands, lambda x, w: ours(x, w, **options), lambda x, w: theirs(x, w, **options))


def converted(dtype: str, case: Case) -> Case:
    return case._replace(operands=lambda n: [(10 * np.abs(x)).astype(dtype) for x in case.operands(n)])


UNARY = (
    "abs sign floor round square exp expm1 sin cos tanh erf sigmoid softplus relu elu silu gelu leaky_relu"
)
BORDER = [(0, 0), (0, 0), (1, 1), (1, 1)]
DROPOUT = tachy.nn.Dropout(0.1, tachy.Rng(0))
STATISTICS = [np.zeros(64, np.float32), np.ones(64, np.float32)]
OUR_STATISTICS, THEIR_STATISTICS = [*map(tachy.tensor, STATISTICS)], [*map(torch.tensor, STATISTICS)]

ELEMENTWISE = {
    **{name: named(rows(), name) for name in [*UNARY.split(), "clone", "isnan", "isfinite"]},
    **{name: named(positive(), name) for name in ["sqrt", "rsqrt", "log", "log1p"]},
    **{name: named(rows(2), name) for name in ["minimum", "maximum"]},
    **{name: named(positive(2), name) for name in ["pow", "remainder"]},
    "atanh": named(lambda n: [0.9 * np.tanh(x) for x in rows()(n)], "atanh"),
    "clamp": named(rows(), "clamp", -1, 1),
    "lerp": named(rows(2), "lerp", 0.25),
    "where": named(lambda n: [rows()(n)[0] > 0, *rows(2)(n)], "where"),
    "a + b": both(rows(2), lambda a, b: a + b),
    "a * b": both(rows(2), lambda a, b: a * b),
    "a / b": both(positive(2), lambda a, b: a / b),
    "a < b": both(rows(2), lambda a, b: a < b),
    "a * 2": both(rows(), lambda a: a * 2),
    "a ** 3": both(rows(), lambda a: a**3),
    "a + row": both(rows_and(250), lambda a, b: a + b),
    "a * column": both(lambda n: [*rows()(n), normal(n // 250, 1)], lambda a, b: a * b),
    "images * channels": both(images((64, 1, 1)), lambda a, b: a * b),
    "a + b, float64": converted("float64", both(rows(2), lambda a, b: a + b)),
    "exp, float64": converted("float64", named(rows(), "exp")),
    "a + b, int64": converted("int64", both(rows(2), lambda a, b: a + b)),
    "bytes to float32": converted("uint8", Case(rows(), lambda x: x.to("float32"), lambda x: x.float())),
    "dropout": Case(rows(), DROPOUT, lambda x: F.dropout(x, 0.1), is_random=True),
}

REDUCTIONS = {
    **{
        f"{name}, axis {axis}": Case(
            rows(),
            lambda x, name=name, axis=axis: getattr(tachy, name)(x, axis),
            lambda x, peer=peer, axis=axis: peer(x, axis),
        )
        for name, peer in {
            "sum": torch.sum,
            "mean": torch.mean,
            "max": torch.amax,
            "argmax": torch.argmax,
            "variance": torch.var,
            "logsumexp": torch.logsumexp,
            "norm": lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
            "cumsum": torch.cumsum,
            "softmax": torch.softmax,
            "log_softmax": torch.log_softmax,
        }.items()
        for axis in (0, 1)
    },
    **{name: named(rows(), name) for name in ["sum", "mean", "max"]},
    **{name: named(rows(2), name) for name in ["mse_loss", "l1_loss", "huber_loss"]},
    "binary_cross_entropy_with_logits": named(rows(2), "binary_cross_entropy_with_logits"),
    "cross_entropy": named(indexed(lambda m: RANDOM.integers(250, size=m)), "cross_entropy"),
    "softmax, rows of 10": named(rows(width=10), "softmax", 1),
    "sum, rows of 10": named(rows(width=10), "sum", 1),
    "layer_norm": Case(rows_and(250, 250), tachy.layer_norm, lambda x, w, b: F.layer_norm(x, [250], w, b)),
    "rms_norm": Case(rows_and(250), tachy.rms_norm, lambda x, w: F.rms_norm(x, [250], w, 1e-6)),
}

INDEXING = {
    "transposed copy": Case(rows(), lambda x: x.transpose().clone(), lambda x: x.t().contiguous()),
    "permuted copy": Case(
        images(),
        lambda x: x.permute(0, 2, 3, 1).clone(),
        lambda x: x.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format),
    ),
    "strided slice": both(rows(), lambda x: x[:, ::2].clone()),
    "concatenate": Case(rows(2), lambda *x: tachy.concatenate(x, 1), lambda *x: torch.cat(x, 1)),
    "stack, last axis": Case(rows(2), lambda *x: tachy.stack(x, 2), lambda *x: torch.stack(x, 2)),
    "flip": Case(rows(), lambda x: tachy.flip(x, 1), lambda x: x.flip(1)),
    "pad": Case(images(), lambda x: tachy.pad(x, BORDER), lambda x: F.pad(x, [1] * 4)),
    "pad, reflected": Case(
        images(), lambda x: tachy.pad(x, BORDER, "reflect"), lambda x: F.pad(x, [1] * 4, "reflect")
    ),
    "embedding": Case(
        indexed(lambda m: RANDOM.integers(m, size=m)), tachy.take, lambda x, i: F.embedding(i, x)
    ),
    "take, columns": Case(
        indexed(lambda _: RANDOM.integers(250, size=250)),
        lambda x, i: tachy.take(x, i, 1),
        lambda x, i: x.index_select(1, i),
    ),
    "gather": both(indexed(lambda m: RANDOM.integers(250, size=(m, 250))), lambda x, i: x.gather(1, i)),
    "scatter_add": both(
        indexed(lambda m: RANDOM.integers(250, size=(m, 250)), 2), lambda x, y, i: x.scatter_add(1, i, y)
    ),
    "x[mask]": both(indexed(lambda m: normal(m, 250) > 0), lambda x, mask: x[mask]),
    "one_hot": Case(
        lambda n: [RANDOM.integers(250, size=n // 250)],
        lambda i: tachy.one_hot(i, 250),
        lambda i: F.one_hot(i, 250).float(),
    ),
    "sort": Case(rows(), tachy.sort, lambda x: x.sort(stable=True).values),
    "argsort, one row": Case(lambda n: [normal(n)], tachy.argsort, lambda x: x.argsort(stable=True)),
    "topk": both(rows(), lambda x: x.topk(5)[0]),
}

PRODUCTS = {
    "matrix times vector": both(lambda n: [normal(isqrt(n), isqrt(n)), normal(isqrt(n))], lambda a, b: a @ b),
    "vector times matrix": both(lambda n: [normal(isqrt(n)), normal(isqrt(n), isqrt(n))], lambda a, b: a @ b),
    "linear": both(lambda n: [*rows()(n), normal(300, 250)], lambda x, w: x @ w.transpose(0, 1)),
    "batched matmul": both(lambda n: [normal(n // 1024, 32, 32) for _ in "ab"], lambda a, b: a @ b),
    "attention": Case(
        lambda n: [normal(round(n / 4 / 200 / 64), 4, 200, 64) for _ in "qkv"],
        lambda q, k, v: tachy.attention(q, k, v, causal=True),
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=True),
    ),
}

IMAGES = {
    "max pool 2x2": named(images(), "max_pool2d", 2),
    "max pool 3x3, stride 2": named(images(), "max_pool2d", 3, 2, 1),
    "average pool 2x2": named(images(), "avg_pool2d", 2),
    "average pool 3x3, stride 1": named(images(), "avg_pool2d", 3, 1, 1),
    "global average pool": Case(images(), tachy.global_avg_pool2d, lambda x: x.mean((2, 3))),
    "batch_norm": Case(
        images((64,), (64,)),
        lambda *x: tachy.batch_norm(*x, *OUR_STATISTICS),
        lambda x, w, b: F.batch_norm(x, *THEIR_STATISTICS, w, b, True),
    ),
    "group_norm": Case(
        images((64,), (64,)),
        lambda x, w, b: tachy.group_norm(x, 8, w, b),
        lambda x, w, b: F.group_norm(x, 8, w, b),
    ),
    "conv 1x1": conv(images((96, 64, 1, 1))),
    "conv 3x3": conv(images((64, 64, 3, 3)), padding=1),
    "conv 3x3, stride 2": conv(images((128, 64, 3, 3)), stride=2, padding=1),
    "conv 3x3, dilated": conv(images((64, 64, 3, 3)), dilation=2, padding=2),
    "conv 3x3, 8 groups": conv(images((64, 8, 3, 3)), padding=1, groups=8),
    "conv 7x7, stride 2, RGB": conv(images((64, 3, 7, 7), channels=3, side=128), stride=2, padding=3),
    "depthwise 3x3": conv(images((64, 1, 3, 3)), padding=1, groups=64),
    "depthwise 3x3, stride 2": conv(images((64, 1, 3, 3)), stride=2, padding=1, groups=64),
    "depthwise 7x7": conv(images((64, 1, 7, 7)), padding=3, groups=64),
    "transposed conv 2x2": conv(images((64, 32, 2, 2)), "conv_transpose2d", stride=2),
    "transposed conv 4x4": conv(images((64, 32, 4, 4)), "conv_transpose2d", stride=2, padding=1),
    "conv1d": conv(lambda n: [normal(n // 25_000, 50, 500), normal(50, 50, 5)], "conv1d", padding=2),
}

CASES = ELEMENTWISE | REDUCTIONS | INDEXING | PRODUCTS | IMAGES
