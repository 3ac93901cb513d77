# Generated from python/bindings by scripts/write_stubs.py, with Python 3.11.
# mypy: disable-error-code="no-untyped-def, overload-cannot-match, overload-overlap, override, type-arg"

import builtins
from collections.abc import (
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence
)
import enum
import os
import typing
from typing import Annotated, Any, overload

import numpy
import numpy.typing
from numpy.typing import NDArray
from typing_extensions import Self

from tachy._numpy_protocols import (
    _array_function as __array_function__,
    _array_ufunc as __array_ufunc__
)
import tachy.nn
import tachy.typing


class Error(RuntimeError): ...

class InputError(Error, ValueError): ...

class IndexingError(InputError, IndexError): ...

class DType:
    """The type of a tensor's elements, such as tachy.float32."""

    @property
    def name(self) -> str:
        """The name, such as "float32"."""

    @property
    def itemsize(self) -> int:
        """Bytes per element."""

    @property
    def is_floating(self) -> builtins.bool: ...

    @property
    def dtype(self) -> typing.Any:
        """NumPy's type of the same name, by which NumPy accepts this one."""

    def __repr__(self) -> str: ...

    def __reduce__(self) -> str: ...

bool: DType = ...

uint8: DType = ...

int64: DType = ...

bfloat16: DType = ...

float32: DType = ...

float64: DType = ...

boolean: DType = ...

class Tensor:
    """
    An array of numbers, and the history of how it was computed. Operators and indexing are NumPy's.
    """

    def __init__(self, data: object, dtype: tachy.typing.DTypeLike | None = None, device: str | None = None) -> None:
        """The same as tachy.tensor()."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides, in elements."""

    @property
    def ndim(self) -> int:
        """The number of axes."""

    @property
    def dtype(self) -> DType:
        """The type of the elements."""

    @property
    def device(self) -> str:
        """"cpu" or "cuda:N"."""

    def rank(self) -> int:
        """The number of axes."""

    def numel(self) -> int:
        """The number of elements."""

    def size(self, axis: int) -> int:
        """The size of one axis."""

    def is_contiguous(self) -> builtins.bool:
        """Whether the elements are in row-major order, without gaps."""

    def __len__(self) -> int: ...

    def __hash__(self) -> int: ...

    def __repr__(self) -> str: ...

    def to(self, target: tachy.typing.DTypeLike) -> Tensor:
        """
        A copy with another type or on another device, or this tensor if that is unchanged.
        """

    def item(self) -> Any:
        """The value of a tensor with one element, as a Python number."""

    def numpy(self) -> NDArray[Any]:
        """A copy as a NumPy array. bfloat16 becomes float32."""

    def tolist(self) -> Any:
        """The values as nested lists."""

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> NDArray[Any]: ...

    def __dlpack__(self, **kwargs) -> typing.Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __bool__(self) -> builtins.bool: ...

    def __float__(self) -> float: ...

    def __int__(self) -> int: ...

    def __index__(self) -> int: ...

    def __reduce__(self) -> tuple: ...

    def __deepcopy__(self, arg: object, /) -> Tensor: ...

    def assign(self, value: tachy.typing.TensorLike) -> None:
        """
        Overwrites the elements with `value`, broadcast and converted. No gradient flows through it.
        """

    def __add__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __radd__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __iadd__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __sub__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rsub__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __isub__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __mul__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rmul__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __imul__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __truediv__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rtruediv__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __itruediv__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __floordiv__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rfloordiv__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __ifloordiv__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __mod__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rmod__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __imod__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __pow__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rpow__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __ipow__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __matmul__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rmatmul__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __imatmul__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __and__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rand__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __iand__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __or__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __ror__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __ior__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __xor__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __rxor__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __ixor__(self, other: tachy.typing.TensorLike, /) -> Self: ...

    def __eq__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __ne__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __lt__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __le__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __gt__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __ge__(self, other: tachy.typing.TensorLike, /) -> Tensor: ...

    def __neg__(self) -> Tensor: ...

    def __pos__(self) -> Tensor: ...

    def __abs__(self) -> Tensor: ...

    def __invert__(self) -> Tensor: ...

    def __getitem__(self, index: tachy.typing.IndexLike | None) -> Tensor:
        """
        NumPy's indexing. Integers and slices with a positive step give a view.
        """

    def __setitem__(self, index: tachy.typing.IndexLike | None, values: tachy.typing.TensorLike) -> None:
        """
        Writes in place. Gradients flow to `values`, except under no_grad() and into a parameter.
        """

    def __contains__(self, value: object | None) -> builtins.bool:
        """Whether any element equals `value`."""

    def __iter__(self) -> Iterator[Tensor]:
        """A view of each entry of the first axis."""

    def clone(self) -> Tensor:
        """A contiguous copy in new memory. Gradients flow through it."""

    def detach(self) -> Tensor:
        """A view without history: a constant to grad()."""

    def abs(self) -> Tensor:
        """The absolute value. Its gradient at 0 is 0."""

    def sign(self) -> Tensor:
        """-1, 0 or 1, by the sign of each element."""

    def floor(self) -> Tensor:
        """Rounds down."""

    def ceil(self) -> Tensor:
        """Rounds up."""

    def round(self) -> Tensor:
        """Rounds to the nearest integer, and a half to the even one."""

    def square(self) -> Tensor:
        """x * x."""

    def sqrt(self) -> Tensor:
        """The square root."""

    def rsqrt(self) -> Tensor:
        """1 / sqrt(x)."""

    def exp(self) -> Tensor:
        """The exponential."""

    def expm1(self) -> Tensor:
        """exp(x) - 1, precise near 0."""

    def log(self) -> Tensor:
        """The natural logarithm."""

    def log1p(self) -> Tensor:
        """log(1 + x), precise near 0."""

    def sin(self) -> Tensor:
        """The sine."""

    def cos(self) -> Tensor:
        """The cosine."""

    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""

    def atanh(self) -> Tensor:
        """The inverse of tanh."""

    def erf(self) -> Tensor:
        """The error function."""

    def sigmoid(self) -> Tensor:
        """1 / (1 + exp(-x))."""

    def softplus(self) -> Tensor:
        """log(1 + exp(x)), without overflow."""

    def relu(self) -> Tensor:
        """maximum(x, 0). Its gradient at 0 is 0."""

    def elu(self) -> Tensor:
        """x where it is positive, and exp(x) - 1 elsewhere."""

    def silu(self) -> Tensor:
        """x * sigmoid(x)."""

    def gelu(self) -> Tensor:
        """The exact GELU, computed with erf and not the tanh approximation."""

    def isnan(self) -> Tensor:
        """Whether each element is NaN."""

    def isfinite(self) -> Tensor:
        """Whether each element is neither infinite nor NaN."""

    def leaky_relu(self, slope: float = 0.01) -> Tensor:
        """x where it is positive, and slope * x elsewhere."""

    def clamp(self, low: tachy.typing.TensorLike | None = None, high: tachy.typing.TensorLike | None = None) -> Tensor:
        """
        Limits `x` to the bounds. Where it equals one, it gets all of the gradient.
        """

    def pow(self, exponent: tachy.typing.TensorLike) -> Tensor:
        """self ** exponent."""

    def sum(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """
        The sum over the axes, by default all. Integers and bools sum as int64.
        """

    def mean(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """The mean over the axes, by default all."""

    def max(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """
        The maximum over the axes, by default all. Tied elements share the gradient.
        """

    def min(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """
        The minimum over the axes, by default all. Tied elements share the gradient.
        """

    def any(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """Whether any element is nonzero, over the axes, by default all."""

    def all(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """Whether every element is nonzero, over the axes, by default all."""

    def norm(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """The Euclidean norm over the axes, by default all."""

    def logsumexp(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
        """log(sum(exp(x))) over the axes, by default all, without overflow."""

    def variance(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False, correction: int = 1) -> Tensor:
        """
        The variance. It divides by the count minus `correction`, for which 1 is PyTorch's default and 0 NumPy's.
        """

    def stddev(self, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False, correction: int = 1) -> Tensor:
        """The square root of variance()."""

    def argmax(self, axis: int | None = -1, keepdims: builtins.bool = False) -> Tensor:
        """
        The index of the first maximum along an axis, by default the last. None flattens `x` first.
        """

    def argmin(self, axis: int | None = -1, keepdims: builtins.bool = False) -> Tensor:
        """
        The index of the first minimum along an axis, by default the last. None flattens `x` first.
        """

    def cumsum(self, axis: int = -1) -> Tensor:
        """The cumulative sum along an axis, by default the last."""

    def softmax(self, axis: int = -1) -> Tensor:
        """exp(x), scaled to sum to 1 along an axis, by default the last."""

    def log_softmax(self, axis: int = -1) -> Tensor:
        """The logarithm of softmax(), without overflow."""

    def sort(self, axis: int = -1) -> Tensor:
        """
        A sorted copy along an axis, by default the last: ascending, with NaN last.
        """

    def argsort(self, axis: int = -1) -> Tensor:
        """The indices that sort `x`. Equal values keep their order."""

    def topk(self, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
        """
        (values, indices) of the `k` greatest elements along an axis, greatest first. NaN counts as greatest.
        """

    def reshape(self, *args) -> Tensor:
        """
        A view with another shape, or a copy if the strides allow none. One size may be -1.
        """

    def permute(self, *args) -> Tensor:
        """A view whose axis i is axis order[i] of the tensor."""

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""

    @property
    def T(self) -> Tensor:
        """A view with the axes in reverse order."""

    def flatten(self, first_axis: int = 0) -> Tensor:
        """Merges the axes from `first_axis` on."""

    def transpose(self, axis0: int = -2, axis1: int = -1) -> Tensor:
        """A view with two axes swapped, by default the last two."""

    def squeeze(self, axis: int) -> Tensor:
        """A view without an axis of size 1."""

    def unsqueeze(self, axis: int) -> Tensor:
        """A view with a new axis of size 1."""

    def broadcast_to(self, shape: tachy.typing.ShapeLike) -> Tensor:
        """A view that repeats the elements to fill `shape`."""

    def split(self, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
        """
        Views of consecutive pieces of the given sizes, which must cover the axis.
        """

    def unbind(self, axis: int = 0) -> list[Tensor]:
        """
        A view of each entry along `axis`, without that axis: the reverse of stack().
        """

    def gather(self, axis: int, index: tachy.typing.TensorLike) -> Tensor:
        """For axis 1, result[i][j] = x[i][index[i][j]]."""

    def scatter_add(self, axis: int, index: tachy.typing.TensorLike, values: tachy.typing.TensorLike) -> Tensor:
        """
        The reverse of gather(): a copy of `x` with each of `values` added at its index.
        """

    def take(self, index: tachy.typing.TensorLike, axis: int = 0) -> Tensor:
        """Selects entries along `axis`: for axis 0, result[i] = x[index[i]]."""

    def flip(self, axis: int) -> Tensor:
        """A copy with the order along `axis` reversed."""

    def pad(self, widths: Iterable[tachy.typing.ShapeLike], mode: str = 'constant', value: tachy.typing.TensorLike = 0) -> Tensor:
        """
        A copy with padding. `widths` has a (before, after) for each axis, and `mode` is NumPy's "constant", "reflect", "edge" or "wrap".
        """

def tensor(data: object, dtype: tachy.typing.DTypeLike | None = None, device: str | None = None) -> Tensor:
    """
    A copy of an array, a tensor, a number or nested lists, without history.

    It keeps the type of an array, except that float16 becomes float32, and integers other than uint8 become int64. Python's floats become float32.
    """

def from_dlpack(x: object) -> Tensor:
    """
    A tensor that shares the memory of another library's array on the CPU.

    An array that is read-only, has a negative stride or has a type that tachy lacks is copied.
    """

def index_put(x: tachy.typing.TensorLike, indices: tachy.typing.IndexLike | None, values: tachy.typing.TensorLike) -> Tensor:
    """
    A copy of `x` after `x[indices] = values`. Gradients flow to `x` and to `values`.

    `np.s_[1:, 0]` spells indices outside brackets. Of repeated indices the last wins.
    """

def zeros(shape: tachy.typing.ShapeLike, dtype: tachy.typing.DTypeLike = ..., device: str | None = None) -> Tensor:
    """A new tensor of zeros."""

def ones(shape: tachy.typing.ShapeLike, dtype: tachy.typing.DTypeLike = ..., device: str | None = None) -> Tensor:
    """A new tensor of ones."""

def full(shape: tachy.typing.ShapeLike, value: tachy.typing.TensorLike, dtype: tachy.typing.DTypeLike = ..., device: str | None = None) -> Tensor:
    """A new tensor with `value` in every element."""

def zeros_like(x: tachy.typing.TensorLike) -> Tensor:
    """Zeros with the shape, type and device of `x`."""

def ones_like(x: tachy.typing.TensorLike) -> Tensor:
    """Ones with the shape, type and device of `x`."""

def arange(count: int, dtype: tachy.typing.DTypeLike = ..., device: str | None = None) -> Tensor:
    """0, 1, ..., count - 1."""

def linspace(first: float, last: float, count: int, dtype: tachy.typing.DTypeLike = ..., device: str | None = None) -> Tensor:
    """`count` evenly spaced values, both ends included."""

def eye(size: int, dtype: tachy.typing.DTypeLike = ..., device: str | None = None) -> Tensor:
    """The identity matrix."""

def clone(x: tachy.typing.TensorLike) -> Tensor:
    """A contiguous copy in new memory. Gradients flow through it."""

def detach(x: tachy.typing.TensorLike) -> Tensor:
    """A view without history: a constant to grad()."""

def abs(x: tachy.typing.TensorLike) -> Tensor:
    """The absolute value. Its gradient at 0 is 0."""

def sign(x: tachy.typing.TensorLike) -> Tensor:
    """-1, 0 or 1, by the sign of each element."""

def floor(x: tachy.typing.TensorLike) -> Tensor:
    """Rounds down."""

def ceil(x: tachy.typing.TensorLike) -> Tensor:
    """Rounds up."""

def round(x: tachy.typing.TensorLike) -> Tensor:
    """Rounds to the nearest integer, and a half to the even one."""

def square(x: tachy.typing.TensorLike) -> Tensor:
    """x * x."""

def sqrt(x: tachy.typing.TensorLike) -> Tensor:
    """The square root."""

def rsqrt(x: tachy.typing.TensorLike) -> Tensor:
    """1 / sqrt(x)."""

def exp(x: tachy.typing.TensorLike) -> Tensor:
    """The exponential."""

def expm1(x: tachy.typing.TensorLike) -> Tensor:
    """exp(x) - 1, precise near 0."""

def log(x: tachy.typing.TensorLike) -> Tensor:
    """The natural logarithm."""

def log1p(x: tachy.typing.TensorLike) -> Tensor:
    """log(1 + x), precise near 0."""

def sin(x: tachy.typing.TensorLike) -> Tensor:
    """The sine."""

def cos(x: tachy.typing.TensorLike) -> Tensor:
    """The cosine."""

def tanh(x: tachy.typing.TensorLike) -> Tensor:
    """The hyperbolic tangent."""

def atanh(x: tachy.typing.TensorLike) -> Tensor:
    """The inverse of tanh."""

def erf(x: tachy.typing.TensorLike) -> Tensor:
    """The error function."""

def sigmoid(x: tachy.typing.TensorLike) -> Tensor:
    """1 / (1 + exp(-x))."""

def softplus(x: tachy.typing.TensorLike) -> Tensor:
    """log(1 + exp(x)), without overflow."""

def relu(x: tachy.typing.TensorLike) -> Tensor:
    """maximum(x, 0). Its gradient at 0 is 0."""

def elu(x: tachy.typing.TensorLike) -> Tensor:
    """x where it is positive, and exp(x) - 1 elsewhere."""

def silu(x: tachy.typing.TensorLike) -> Tensor:
    """x * sigmoid(x)."""

def gelu(x: tachy.typing.TensorLike) -> Tensor:
    """The exact GELU, computed with erf and not the tanh approximation."""

def isnan(x: tachy.typing.TensorLike) -> Tensor:
    """Whether each element is NaN."""

def isfinite(x: tachy.typing.TensorLike) -> Tensor:
    """Whether each element is neither infinite nor NaN."""

def leaky_relu(x: tachy.typing.TensorLike, slope: float = 0.01) -> Tensor:
    """x where it is positive, and slope * x elsewhere."""

def clamp(x: tachy.typing.TensorLike, low: tachy.typing.TensorLike | None = None, high: tachy.typing.TensorLike | None = None) -> Tensor:
    """
    Limits `x` to the bounds. Where it equals one, it gets all of the gradient.
    """

def pow(base: tachy.typing.TensorLike, exponent: tachy.typing.TensorLike) -> Tensor:
    """base ** exponent."""

def floor_divide(a: tachy.typing.TensorLike, b: tachy.typing.TensorLike) -> Tensor:
    """a // b: the quotient, rounded down. An integer divided by 0 gives 0."""

def remainder(a: tachy.typing.TensorLike, b: tachy.typing.TensorLike) -> Tensor:
    """a % b, which has the sign of `b`."""

def minimum(a: tachy.typing.TensorLike, b: tachy.typing.TensorLike) -> Tensor:
    """The lesser of each pair. At a tie each gets half of the gradient."""

def maximum(a: tachy.typing.TensorLike, b: tachy.typing.TensorLike) -> Tensor:
    """The greater of each pair. At a tie each gets half of the gradient."""

def lerp(start: tachy.typing.TensorLike, end: tachy.typing.TensorLike, weight: tachy.typing.TensorLike) -> Tensor:
    """start + weight * (end - start)."""

def where(condition: tachy.typing.TensorLike, a: tachy.typing.TensorLike, b: tachy.typing.TensorLike) -> Tensor:
    """`a` where the condition holds, else `b`."""

def sum(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """
    The sum over the axes, by default all. Integers and bools sum as int64.
    """

def mean(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The mean over the axes, by default all."""

def max(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """
    The maximum over the axes, by default all. Tied elements share the gradient.
    """

def min(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """
    The minimum over the axes, by default all. Tied elements share the gradient.
    """

def any(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """Whether any element is nonzero, over the axes, by default all."""

def all(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """Whether every element is nonzero, over the axes, by default all."""

def norm(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """The Euclidean norm over the axes, by default all."""

def logsumexp(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False) -> Tensor:
    """log(sum(exp(x))) over the axes, by default all, without overflow."""

def variance(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False, correction: int = 1) -> Tensor:
    """
    The variance. It divides by the count minus `correction`, for which 1 is PyTorch's default and 0 NumPy's.
    """

def stddev(x: tachy.typing.TensorLike, axis: tachy.typing.ShapeLike | None | None = None, keepdims: builtins.bool = False, correction: int = 1) -> Tensor:
    """The square root of variance()."""

def argmax(x: tachy.typing.TensorLike, axis: int | None = -1, keepdims: builtins.bool = False) -> Tensor:
    """
    The index of the first maximum along an axis, by default the last. None flattens `x` first.
    """

def argmin(x: tachy.typing.TensorLike, axis: int | None = -1, keepdims: builtins.bool = False) -> Tensor:
    """
    The index of the first minimum along an axis, by default the last. None flattens `x` first.
    """

def cumsum(x: tachy.typing.TensorLike, axis: int = -1) -> Tensor:
    """The cumulative sum along an axis, by default the last."""

def softmax(x: tachy.typing.TensorLike, axis: int = -1) -> Tensor:
    """exp(x), scaled to sum to 1 along an axis, by default the last."""

def log_softmax(x: tachy.typing.TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of softmax(), without overflow."""

def sort(x: tachy.typing.TensorLike, axis: int = -1) -> Tensor:
    """
    A sorted copy along an axis, by default the last: ascending, with NaN last.
    """

def argsort(x: tachy.typing.TensorLike, axis: int = -1) -> Tensor:
    """The indices that sort `x`. Equal values keep their order."""

def topk(x: tachy.typing.TensorLike, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    """
    (values, indices) of the `k` greatest elements along an axis, greatest first. NaN counts as greatest.
    """

def layer_norm(x: tachy.typing.TensorLike, weight: tachy.typing.TensorLike | None = None, bias: tachy.typing.TensorLike | None = None, epsilon: float = 1e-05) -> Tensor:
    """
    (x - mean) / sqrt(variance + epsilon) * weight + bias, over the last axis.
    """

def rms_norm(x: tachy.typing.TensorLike, weight: tachy.typing.TensorLike | None = None, epsilon: float = 1e-06) -> Tensor:
    """x / sqrt(mean(x * x) + epsilon) * weight, over the last axis."""

def matmul(a: tachy.typing.TensorLike, b: tachy.typing.TensorLike) -> Tensor:
    """
    a @ b. A vector acts as a row or a column, and leading axes are a batch.
    """

def einsum(equation: str, *operands: tachy.typing.TensorLike) -> Tensor:
    """
    A sum of products in NumPy's notation, such as "bij,bjk->bik". Integers give int64.
    """

def attention(q: tachy.typing.TensorLike, k: tachy.typing.TensorLike, v: tachy.typing.TensorLike, causal: builtins.bool = False, mask: tachy.typing.TensorLike | None = None) -> Tensor:
    """
    Scaled dot-product attention on [batch, heads, length, size], as in PyTorch.

    A bool `mask` is true where a query may attend to a key, and a floating-point one is added to the scores. With `causal`, query i sees keys 0 to i. A query that sees no key gives zeros.
    """

def reshape(x: tachy.typing.TensorLike, shape: tachy.typing.ShapeLike) -> Tensor:
    """
    A view with another shape, or a copy if the strides allow none. One size may be -1.
    """

def permute(x: tachy.typing.TensorLike, order: tachy.typing.ShapeLike) -> Tensor:
    """A view whose axis i is axis order[i] of the tensor."""

def flatten(x: tachy.typing.TensorLike, first_axis: int = 0) -> Tensor:
    """Merges the axes from `first_axis` on."""

def transpose(x: tachy.typing.TensorLike, axis0: int = -2, axis1: int = -1) -> Tensor:
    """A view with two axes swapped, by default the last two."""

def squeeze(x: tachy.typing.TensorLike, axis: int) -> Tensor:
    """A view without an axis of size 1."""

def unsqueeze(x: tachy.typing.TensorLike, axis: int) -> Tensor:
    """A view with a new axis of size 1."""

def broadcast_to(x: tachy.typing.TensorLike, shape: tachy.typing.ShapeLike) -> Tensor:
    """A view that repeats the elements to fill `shape`."""

def split(x: tachy.typing.TensorLike, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    """
    Views of consecutive pieces of the given sizes, which must cover the axis.
    """

def unbind(x: tachy.typing.TensorLike, axis: int = 0) -> list[Tensor]:
    """
    A view of each entry along `axis`, without that axis: the reverse of stack().
    """

def slice(x: tachy.typing.TensorLike, axis: int, start: int, stop: int | None = None, step: int = 1) -> Tensor:
    """The view x[start:stop:step] along `axis`, with a positive step."""

def concatenate(parts: Iterable[tachy.typing.TensorLike], axis: int = 0) -> Tensor:
    """Joins tensors along an axis."""

def stack(parts: Iterable[tachy.typing.TensorLike], axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""

def gather(x: tachy.typing.TensorLike, axis: int, index: tachy.typing.TensorLike) -> Tensor:
    """For axis 1, result[i][j] = x[i][index[i][j]]."""

def scatter_add(x: tachy.typing.TensorLike, axis: int, index: tachy.typing.TensorLike, values: tachy.typing.TensorLike) -> Tensor:
    """
    The reverse of gather(): a copy of `x` with each of `values` added at its index.
    """

def take(x: tachy.typing.TensorLike, index: tachy.typing.TensorLike, axis: int = 0) -> Tensor:
    """Selects entries along `axis`: for axis 0, result[i] = x[index[i]]."""

def flip(x: tachy.typing.TensorLike, axis: int) -> Tensor:
    """A copy with the order along `axis` reversed."""

def pad(x: tachy.typing.TensorLike, widths: Iterable[tachy.typing.ShapeLike], mode: str = 'constant', value: tachy.typing.TensorLike = 0) -> Tensor:
    """
    A copy with padding. `widths` has a (before, after) for each axis, and `mode` is NumPy's "constant", "reflect", "edge" or "wrap".
    """

def put(x: Tensor, index: tachy.typing.TensorLike, values: tachy.typing.TensorLike, axis: int = 0) -> None:
    """
    Overwrites the entries of `x` that take() would read. No gradient flows through it.
    """

def one_hot(index: tachy.typing.TensorLike, count: int, dtype: tachy.typing.DTypeLike = ...) -> Tensor:
    """Adds a last axis of size `count`, with 1 at each index."""

def conv2d(x: tachy.typing.TensorLike, weight: tachy.typing.TensorLike, stride: tachy.typing.ShapeLike = (1, 1), padding: tachy.typing.ShapeLike = (0, 0), dilation: tachy.typing.ShapeLike = (1, 1), groups: int = 1, algorithms: str | Sequence[str] = 'auto', layout: str = 'auto') -> Tensor:
    """
    The cross-correlation of [batch, channels, height, width] with [outputs, channels / groups, height, width].
    """

def conv1d(x: tachy.typing.TensorLike, weight: tachy.typing.TensorLike, stride: tachy.typing.ShapeLike = 1, padding: tachy.typing.ShapeLike = 0, dilation: tachy.typing.ShapeLike = 1, groups: int = 1, algorithms: str | Sequence[str] = 'auto', layout: str = 'auto') -> Tensor:
    """
    The cross-correlation of [batch, channels, length] with [outputs, channels / groups, length].
    """

def conv_transpose2d(x: tachy.typing.TensorLike, weight: tachy.typing.TensorLike, stride: tachy.typing.ShapeLike = (1, 1), padding: tachy.typing.ShapeLike = (0, 0), dilation: tachy.typing.ShapeLike = (1, 1), groups: int = 1, algorithms: str | Sequence[str] = 'auto', layout: str = 'auto', output_padding: tachy.typing.ShapeLike = 0) -> Tensor:
    """
    The transpose of conv2d(), with a weight of [channels, outputs / groups, height, width]. `output_padding` adds rows and columns at the end.
    """

def max_pool2d(x: tachy.typing.TensorLike, window: tachy.typing.ShapeLike, stride: tachy.typing.ShapeLike | None = None, padding: tachy.typing.ShapeLike = 0) -> Tensor:
    """
    The maximum of each window. The stride defaults to the size of the window.
    """

def avg_pool2d(x: tachy.typing.TensorLike, window: tachy.typing.ShapeLike, stride: tachy.typing.ShapeLike | None = None, padding: tachy.typing.ShapeLike = 0) -> Tensor:
    """
    The mean of each window, in which padding counts as zeros. The stride defaults to the size of the window.
    """

def global_avg_pool2d(x: tachy.typing.TensorLike) -> Tensor:
    """The mean of each channel: [batch, channels]."""

def batch_norm(x: tachy.typing.TensorLike, weight: tachy.typing.TensorLike, bias: tachy.typing.TensorLike, running_mean: tachy.typing.TensorLike, running_variance: tachy.typing.TensorLike, training: builtins.bool = True, momentum: float = 0.1, epsilon: float = 1e-05, synchronized: builtins.bool = False) -> Tensor:
    """
    Normalises each channel of [batch, channels, ...]. In training it uses the batch's statistics, and updates the running ones.
    """

def group_norm(x: tachy.typing.TensorLike, groups: int, weight: tachy.typing.TensorLike | None = None, bias: tachy.typing.TensorLike | None = None, epsilon: float = 1e-05) -> Tensor:
    """
    Normalises each sample of [batch, channels, ...] over each group of consecutive channels.
    """

class Rng:
    """
    A generator of random tensors. Each number depends only on the seed, the count of earlier draws and its position, so eager and compiled code draw the same.
    """

    def __init__(self, seed: int, device: str | None = None) -> None: ...

    def uniform(self, shape: tachy.typing.ShapeLike, low: float = 0.0, high: float = 1.0, dtype: tachy.typing.DTypeLike = ...) -> Tensor:
        """Uniform on [low, high)."""

    def normal(self, shape: tachy.typing.ShapeLike, dtype: tachy.typing.DTypeLike = ...) -> Tensor:
        """Normal with mean 0 and standard deviation 1."""

    def integers(self, shape: tachy.typing.ShapeLike, count: tachy.typing.TensorLike) -> Tensor:
        """int64, uniform on 0 .. count - 1. `count` may be a tensor."""

    def bernoulli(self, shape: tachy.typing.ShapeLike, probability: tachy.typing.TensorLike) -> Tensor:
        """bool, true with the given probability."""

    def split(self) -> Rng:
        """
        A new generator with an independent stream. It counts as one draw of this one.
        """

    def with_batch_axis(self, axis: int) -> Rng:
        """The same stream, for draws inside a Shard whose batch axis is `axis`."""

    def replicated(self) -> Rng:
        """
        The same stream, for draws that all ranks must get alike inside a Shard.
        """

    def state(self) -> Tensor:
        """
        The key and the count of draws, as two int64. Save it, and assign() to it to restore.
        """

    def __deepcopy__(self, memo: object) -> Rng: ...

class RandomStream:
    """
    Random numbers one at a time, for code on the host such as an environment.
    """

    def __init__(self, seed: int = 0) -> None: ...

    def bits(self) -> int:
        """64 random bits."""

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        """Uniform on [low, high)."""

    def normal(self) -> float:
        """Normal with mean 0 and standard deviation 1."""

    def integer(self, count: int) -> int:
        """Uniform on 0 .. count - 1."""

def split_seed(seed: int, index: int) -> int:
    """
    The seed of child `index` of `seed`, unrelated to its parent and its siblings.
    """

def assign_all(targets: Mapping[str, Tensor], source: Mapping[str, tachy.typing.TensorLike]) -> None:
    """
    Copies each of `source` into the tensor of the same name. Nothing is written unless all names and shapes match.
    """

def check_assignable(targets: Mapping[str, tachy.typing.TensorLike], source: Mapping[str, tachy.typing.TensorLike]) -> None:
    """Raises what assign_all() would, and writes nothing."""

def snapshot(tensors: Mapping[str, tachy.typing.TensorLike]) -> dict[str, Tensor]:
    """
    Deep copies of the tensors, for example to keep the best weights so far.
    """

def with_prefix(prefix: str, tensors: Mapping[str, tachy.typing.TensorLike]) -> dict[str, Tensor]:
    """Puts `prefix` before each name."""

def under_prefix(prefix: str, tensors: Mapping[str, tachy.typing.TensorLike]) -> dict[str, Tensor]:
    """The tensors whose names start with `prefix`, named by the rest."""

def synchronize(device: str) -> None:
    """Waits for all work queued on the device."""

def available_memory(device: str | None = None) -> int:
    """The bytes that can still be allocated on the device."""

class CudaStatus:
    """The GPUs that tachy can use."""

    @property
    def module(self) -> str:
        """The path of the back end; empty if tachy was built without it."""

    @property
    def devices(self) -> list[str]:
        """The name and memory of each GPU, in the order of "cuda:N"."""

    @property
    def versions(self) -> str:
        """The versions of the driver and the libraries."""

    @property
    def problem(self) -> str:
        """Why there is no GPU, if there is none."""

def cuda_status() -> CudaStatus:
    """The GPUs that tachy can use, or why there are none."""

def available_cpus() -> int:
    """The number of CPUs that this process may use."""

def num_threads() -> int:
    """The most threads that run an op of the calling thread."""

def set_num_threads(count: int) -> None:
    """
    Sets num_threads(); 0 restores the default. Results do not depend on it.
    """

def instruction_sets() -> list[str]:
    """
    The instruction sets that both this build and this machine have, best first.
    """

def instruction_set() -> str:
    """The instruction set in use."""

def set_instruction_set(name: str) -> None:
    """Selects an instruction set for the whole process."""

def current_precision() -> str:
    """This thread's precision for products of float32 tensors."""

def set_precision(precision: str) -> None:
    """Sets this thread's precision: "fp32" (the default), "tf32" or "bf16"."""

def is_deterministic() -> builtins.bool:
    """Whether this thread allows only GPU kernels that repeat to the bit."""

def set_deterministic(on: builtins.bool) -> None:
    """Allows only kernels that repeat to the bit. The CPU's always do."""

def conv_picks() -> str:
    """
    The convolution algorithms that tuning has selected on this thread, as text.
    """

def set_conv_picks(picks: str) -> None:
    """Restores what conv_picks() gave, to repeat a tuned result."""

class OpProfile:
    """One kernel of a compiled program."""

    @property
    def description(self) -> str:
        """The op's line in the listing."""

    @property
    def flops(self) -> float:
        """
        Floating-point operations per call of an op that is bound by arithmetic.
        """

    @property
    def seconds(self) -> float:
        """Mean time per call; 0 unless profiling is on."""

    @property
    def name(self) -> str:
        """The op's name, such as 'matmul'."""

    @property
    def algorithm(self) -> str:
        """The op's algorithm, if it has several."""

    @property
    def layer(self) -> str:
        """A convolution's shape."""

    @property
    def bytes(self) -> float:
        """The size of its operands."""

    @property
    def arithmetic_seconds(self) -> float:
        """The time of `flops` at the device's peak rate."""

    @property
    def memory_seconds(self) -> float:
        """The time of `bytes` at the device's bandwidth."""

    @property
    def sources(self) -> list[str]:
        """The names of the recorded ops that the kernel computes."""

    @property
    def location(self) -> str:
        """The file and line that called the first of them."""

    def __repr__(self) -> str: ...

def profile_table(ops: Sequence[OpProfile]) -> str:
    """The kernels as a table, slowest first."""

def chrome_trace(ops: Sequence[OpProfile]) -> str:
    """The kernels as a JSON trace."""

class Switch:
    """
    A bool that is part of a compiled function's signature. Unlike a Python variable, it is also set by each replay of a function that sets it.
    """

    def __init__(self, on: builtins.bool = False) -> None:
        """Makes a switch that is on or off."""

    def on(self) -> builtins.bool:
        """Whether the switch is on."""

    def __bool__(self) -> builtins.bool:
        """Whether the switch is on."""

    def set(self, on: builtins.bool) -> None:
        """Turns the switch on or off."""

    def __repr__(self) -> str: ...

def compiler_passes(device: str = 'cpu') -> list[str]:
    """
    The optimisations of compile() on that device, in the order in which they run.
    """

def forbid_in_compile(what: str) -> None:
    """
    Raises an InputError that ends in `what` if this thread is recording. Call it from code that has a side effect, which a replay would miss.
    """

def host_kernel(name: str, inputs: Iterable[tachy.typing.TensorLike], outputs: Iterable, function: Callable) -> list[Tensor]:
    """
    Runs `function(inputs, outputs)` on NumPy arrays, also on every call of a compiled function. `outputs` has a (shape, dtype) for each result, and the function fills those arrays. It has no derivative: wrap it in a CustomOp to give it one.
    """

def join_ranks() -> None:
    """
    Starts MPI if mpirun started several ranks. Call it first in a program; further calls do nothing.
    """

def this_rank() -> int:
    """This process's rank, from 0."""

def rank_count() -> int:
    """The number of ranks (the world size). It is 1 until join_ranks()."""

class Shard:
    """
    A context manager for this rank's samples of a batch of `total` that all ranks hold. Inside it,
    mean_over_ranks() weighs each rank by its samples, and a random draw is this rank's part of the whole
    batch's draw. `axis` is the batch axis: 1 for [length, batch, ...].
    """

    def __init__(self, total: int, axis: int = 0) -> None: ...

    @property
    def total(self) -> int:
        """The number of samples in the whole batch."""

    @property
    def axis(self) -> int:
        """The batch axis."""

    @property
    def first(self) -> int:
        """The index of this rank's first sample."""

    @property
    def count(self) -> int:
        """The number of this rank's samples."""

    def __enter__(self) -> Shard: ...

    def __exit__(self, *error: object) -> None: ...

    def __call__(self, whole: tachy.typing.TensorLike, axis: int | None = None) -> Tensor:
        """A view of this rank's samples of `whole`."""

def mean_over_ranks(x: _TensorOrTensors) -> _TensorOrTensors:
    """
    An all-reduce of a tensor, or of a list or a dict of them, that gives every rank the same bits. It can be
    compiled and differentiated.
    """

def sum_over_ranks(x: tachy.typing.TensorLike) -> Tensor:
    """An all-reduce for counts and totals. It is not differentiable."""

def copy_from_first_rank(tensors: Iterable[Tensor] | Mapping[str, Tensor]) -> None:
    """A broadcast: overwrites each tensor of a dict or a list with rank 0's."""

__all__ = [
    "Error",
    "InputError",
    "IndexingError",
    "DType",
    "bool",
    "uint8",
    "int64",
    "bfloat16",
    "float32",
    "float64",
    "boolean",
    "Tensor",
    "tensor",
    "from_dlpack",
    "index_put",
    "zeros",
    "ones",
    "full",
    "zeros_like",
    "ones_like",
    "arange",
    "linspace",
    "eye",
    "clone",
    "detach",
    "abs",
    "sign",
    "floor",
    "ceil",
    "round",
    "square",
    "sqrt",
    "rsqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sin",
    "cos",
    "tanh",
    "atanh",
    "erf",
    "sigmoid",
    "softplus",
    "relu",
    "elu",
    "silu",
    "gelu",
    "isnan",
    "isfinite",
    "leaky_relu",
    "clamp",
    "pow",
    "floor_divide",
    "remainder",
    "minimum",
    "maximum",
    "lerp",
    "where",
    "sum",
    "mean",
    "max",
    "min",
    "any",
    "all",
    "norm",
    "logsumexp",
    "variance",
    "stddev",
    "argmax",
    "argmin",
    "cumsum",
    "softmax",
    "log_softmax",
    "sort",
    "argsort",
    "topk",
    "layer_norm",
    "rms_norm",
    "matmul",
    "einsum",
    "attention",
    "reshape",
    "permute",
    "flatten",
    "transpose",
    "squeeze",
    "unsqueeze",
    "broadcast_to",
    "split",
    "unbind",
    "slice",
    "concatenate",
    "stack",
    "gather",
    "scatter_add",
    "take",
    "flip",
    "pad",
    "put",
    "one_hot",
    "conv2d",
    "conv1d",
    "conv_transpose2d",
    "max_pool2d",
    "avg_pool2d",
    "global_avg_pool2d",
    "batch_norm",
    "group_norm",
    "Rng",
    "RandomStream",
    "split_seed",
    "assign_all",
    "check_assignable",
    "snapshot",
    "with_prefix",
    "under_prefix",
    "synchronize",
    "available_memory",
    "CudaStatus",
    "cuda_status",
    "available_cpus",
    "num_threads",
    "set_num_threads",
    "instruction_sets",
    "instruction_set",
    "set_instruction_set",
    "current_precision",
    "set_precision",
    "is_deterministic",
    "set_deterministic",
    "conv_picks",
    "set_conv_picks",
    "OpProfile",
    "profile_table",
    "chrome_trace",
    "Switch",
    "compiler_passes",
    "forbid_in_compile",
    "host_kernel",
    "join_ranks",
    "this_rank",
    "rank_count",
    "Shard",
    "mean_over_ranks",
    "sum_over_ranks",
    "copy_from_first_rank",
]

version: str

class Option:
    @property
    def name(self) -> str: ...

    @property
    def help(self) -> str: ...

    @property
    def value(self) -> typing.Any: ...

    @property
    def type(self) -> str: ...

def command_line(words: Sequence[bytes]) -> int: ...

def model_metadata(path: str | os.PathLike) -> dict[str, str]: ...

class Parameter(Tensor):
    """A tensor that is trained once it is assigned to a module's attribute."""

    def __init__(self, value: tachy.typing.TensorLike) -> None:
        """Copies `value`. A float64 array becomes float32."""

    def __reduce__(self) -> tuple: ...

    def __deepcopy__(self, memo: object) -> typing.Any: ...

class Buffer(Tensor):
    """Like a Parameter, but saved and not trained, such as a running mean."""

    def __init__(self, value: tachy.typing.TensorLike) -> None:
        """Copies `value`. A float64 array becomes float32."""

    def __reduce__(self) -> tuple: ...

    def __deepcopy__(self, memo: object) -> typing.Any: ...

class Module:
    """
    A part of a network. Derive from it, assign modules, parameters and buffers to attributes, alone or in
    lists, tuples and dicts, and write forward().
    """

    def __init__(self) -> None: ...

    def __setattr__(self, name: str, value: object | None) -> None: ...

    def __delattr__(self, name: str) -> None: ...

    def __call__(self: _HasForward[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R:
        """Runs forward()."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation, which a subclass defines."""

    def parameters(self) -> list[Tensor]:
        """
        The parameters of this module and its sub-modules, in the order of assignment and without repeats.
        """

    def named_parameters(self) -> dict[str, Tensor]:
        """
        parameters() by dotted path, such as 'layers.0.weight'. A tied parameter has its first name.
        """

    def state(self) -> dict[str, Tensor]:
        """
        Parameters and buffers by dotted path, like PyTorch's state_dict(). They are not copies.
        """

    def load_state(self, values: Mapping[str, tachy.typing.TensorLike]) -> None:
        """
        Copies tensors or arrays into state() in place. Nothing is written unless all names and shapes match, but the generator of a Dropout may be missing.
        """

    def parameter_count(self) -> int:
        """The number of elements in parameters()."""

    def named_children(self) -> dict[str, Module]:
        """The direct sub-modules by name, without repeats."""

    def children(self) -> list[Module]:
        """The direct sub-modules, without repeats."""

    def named_modules(self) -> dict[str, Module]:
        """
        This module, named '', and all below it by dotted path, without repeats.
        """

    def modules(self) -> list[Module]:
        """This module and all below it, without repeats."""

    def train(self, on: builtins.bool = True) -> Self:
        """
        Sets the mode here and in every sub-module. A compiled function records a program for each mode.
        """

    def eval(self) -> Self:
        """Short for train(False)."""

    @property
    def training(self) -> builtins.bool:
        """Whether the module is in training mode, as it is at first."""

    def synchronize_batch_norm(self, on: builtins.bool = True) -> None:
        """
        Makes every batch norm in this module take its statistics over all ranks.
        """

    def to(self, target: tachy.typing.DTypeLike) -> Self:
        """
        Converts the floating-point tensors to a type, or moves all tensors to a device such as 'cuda', in
        place. Make optimisers afterwards.
        """

    def extra_repr(self) -> str:
        """What repr() shows before the members. A subclass may override it."""

    def __repr__(self) -> str: ...

    def __getstate__(self) -> dict[str, Any]: ...

    def __setstate__(self, state: dict[str, Any]) -> None: ...

    def __reduce__(self) -> tuple: ...

class InMode:
    """
    A context manager that sets the mode of a module and all below it, and afterwards restores each. It calls no override of train().
    """

    def __init__(self, module: Module, training: builtins.bool) -> None: ...

    def __enter__(self) -> None: ...

    def __exit__(self, *error: object) -> None: ...

def initial_weights(shape: tachy.typing.ShapeLike, init: str, rng: Rng, gain: float = 1.0) -> Tensor:
    """
    Weights of shape [outputs, inputs, kernel sizes...], times `gain`. `init` is 'pytorch', 'glorot',
    'he' or 'orthogonal'.
    """

def initial_bias(weight_shape: tachy.typing.ShapeLike, init: str, rng: Rng) -> Tensor:
    """
    The initial bias of a layer whose weights have that shape. It is zero unless `init` is 'pytorch'.
    """

def activate(x: tachy.typing.TensorLike, activation: str) -> Tensor:
    """
    Applies 'relu', 'tanh', 'elu', 'gelu', 'leaky_relu', 'sigmoid' or 'silu'.
    """

class Linear(Module):
    """
    x @ weight.T + bias, along the last axis. The weight has the shape [outputs, inputs], and `gain` multiplies
    its initial values.
    """

    def __init__(self, inputs: int, outputs: int, rng: Rng, *, bias: builtins.bool = True, init: str = 'pytorch', gain: float = 1.0) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

def mlp_layers(sizes: Sequence[int], activation: str, rng: Rng, init: str) -> list[Linear]:
    """The initialised layers of an Mlp."""

class LayerNorm(Module):
    """
    Normalises the last axis to mean 0 and variance 1, then scales and shifts it.
    """

    def __init__(self, size: int, epsilon: float = 1e-05) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class RmsNorm(Module):
    """Divides the last axis by its root mean square, then scales it."""

    def __init__(self, size: int, epsilon: float = 1e-06) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class Dropout(Module):
    """
    In training mode, zeroes each element with the given probability and scales the rest up to keep the mean.
    Its generator is split from `rng`, and is part of its state().
    """

    def __init__(self, probability: float, rng: Rng) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class Conv2d(Module):
    """
    conv2d() with a weight of shape [outputs, inputs / groups, height, width], and a bias for each output
    channel.
    """

    def __init__(self, inputs: int, outputs: int, kernel: tachy.typing.ShapeLike, rng: Rng, *, stride: tachy.typing.ShapeLike = (1, 1), padding: tachy.typing.ShapeLike = (0, 0), dilation: tachy.typing.ShapeLike = (1, 1), groups: int = 1, algorithms: str | Sequence[str] = ('auto', 'auto', 'auto'), layout: str = 'auto', bias: builtins.bool = True, init: str = 'pytorch', gain: float = 1.0) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class BatchNorm(Module):
    """
    batch_norm() on [batch, channels, ...], with the state of PyTorch's BatchNorm1d and BatchNorm2d.
    """

    def __init__(self, channels: int, epsilon: float = 1e-05, momentum: float = 0.1) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class BatchRenorm(Module):
    """
    Batch renormalisation on [batch, channels, ...]: a batch norm that, after `warmup_steps` batches,
    corrects its results in training toward those of the running statistics.
    """

    def __init__(self, channels: int, *, epsilon: float = 0.001, momentum: float = 0.01, warmup_steps: int = 100000) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class GroupNorm(Module):
    """
    group_norm() on [batch, channels, ...], with a weight and a bias for each channel.
    """

    def __init__(self, groups: int, channels: int, epsilon: float = 1e-05) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class Conv1d(Module):
    """
    conv1d() with a weight of shape [outputs, inputs / groups, kernel], and a bias for each output channel.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, rng: Rng, *, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1, bias: builtins.bool = True, init: str = 'pytorch', gain: float = 1.0) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class ConvTranspose2d(Module):
    """
    conv_transpose2d() with a weight of shape [inputs, outputs / groups, height, width], and a bias for each
    output channel.
    """

    def __init__(self, inputs: int, outputs: int, kernel: tachy.typing.ShapeLike, rng: Rng, *, stride: tachy.typing.ShapeLike = (1, 1), padding: tachy.typing.ShapeLike = (0, 0), output_padding: tachy.typing.ShapeLike = (0, 0), dilation: tachy.typing.ShapeLike = (1, 1), groups: int = 1, bias: builtins.bool = True, init: str = 'pytorch', gain: float = 1.0) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class Embedding(Module):
    """
    A table of `count` vectors. It gives that of each index, along a new last axis.
    """

    def __init__(self, count: int, size: int, rng: Rng) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike) -> Tensor:
        """Applies the layer."""

class Lstm(Module):
    """A long short-term memory, with the tensors of PyTorch's LSTM."""

    def __init__(self, inputs: int, hidden: int, rng: Rng, *, layers: int = 1, bidirectional: builtins.bool = False) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike, state: Iterable[tachy.typing.TensorLike] | None = None, starts: tachy.typing.TensorLike | None = None) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """
        Takes [length, batch, inputs], and gives (outputs, (hidden, cell)).

        Each tensor of the state is [layers * directions, batch, hidden], and zeros by default. With one layer and direction it may be [batch, hidden], and is then returned in that shape.

        Where `starts`, [length, batch], is true, the state that enters the step is zero.
        """

class Gru(Module):
    """A gated recurrent unit, with the tensors of PyTorch's GRU."""

    def __init__(self, inputs: int, hidden: int, rng: Rng, *, layers: int = 1, bidirectional: builtins.bool = False) -> None: ...

    def __getattr__(self, name: str) -> Tensor: ...

    def forward(self, x: tachy.typing.TensorLike, state: tachy.typing.TensorLike | None = None, starts: tachy.typing.TensorLike | None = None) -> tuple[Tensor, Tensor]:
        """
        Takes [length, batch, inputs], and gives (outputs, state).

        The state is [layers * directions, batch, hidden], and zeros by default. With one layer and direction it may be [batch, hidden], and is then returned in that shape.

        Where `starts`, [length, batch], is true, the state that enters the step is zero.
        """

def mse_loss(prediction: tachy.typing.TensorLike, target: tachy.typing.TensorLike, reduction: str = 'mean') -> Tensor:
    """
    The squared error. The shapes must be equal, and `reduction` is 'mean', 'sum' or 'none'.
    """

def l1_loss(prediction: tachy.typing.TensorLike, target: tachy.typing.TensorLike, reduction: str = 'mean') -> Tensor:
    """The absolute error."""

def huber_loss(prediction: tachy.typing.TensorLike, target: tachy.typing.TensorLike, delta: float = 1.0, reduction: str = 'mean') -> Tensor:
    """Half the squared error up to `delta`, and linear beyond."""

def quantile_huber_loss(quantiles: tachy.typing.TensorLike, targets: tachy.typing.TensorLike) -> Tensor:
    """
    The Huber loss of quantile regression. The last axis of `quantiles`, [batch, ..., n], is at the
    fractions (i + 0.5) / n. `targets` is [batch, m], and gets no gradient. The result is [batch]: the
    mean over each row's pairs of a quantile and a target.
    """

def cross_entropy(logits: tachy.typing.TensorLike, labels: tachy.typing.TensorLike, label_smoothing: float = 0.0, reduction: str = 'mean') -> Tensor:
    """
    The classes are on the last axis of `logits`, and `labels` are int64 with the shape of the other
    axes. The fraction `label_smoothing` of each label's weight is spread over all classes.
    """

def binary_cross_entropy_with_logits(logits: tachy.typing.TensorLike, target: tachy.typing.TensorLike, reduction: str = 'mean') -> Tensor:
    """
    The cross-entropy between sigmoid(logits) and `target`, which holds probabilities.
    """

class Normal:
    """
    An independent normal distribution per element. For a vector, sum log_prob() or entropy() over
    its axis.
    """

    def __init__(self, mean: tachy.typing.TensorLike, stddev: tachy.typing.TensorLike) -> None:
        """`mean` and `stddev` broadcast together."""

    @staticmethod
    def with_log_stddev(mean: tachy.typing.TensorLike, log_stddev: tachy.typing.TensorLike) -> Normal:
        """The distribution whose stddev is exp(log_stddev)."""

    @property
    def mean(self) -> Tensor:
        """The mean, in the shape of a sample."""

    @property
    def stddev(self) -> Tensor:
        """The standard deviation, in the shape of a sample."""

    @property
    def log_stddev(self) -> Tensor:
        """The logarithm of stddev."""

    def sample(self, rng: Rng) -> Tensor:
        """
        A reparameterised sample, like PyTorch's rsample(). For a score-function gradient, detach() it.
        """

    def log_prob(self, value: tachy.typing.TensorLike) -> Tensor:
        """The log-density of each element."""

    def entropy(self) -> Tensor:
        """The entropy of each element."""

class SquashedNormal:
    """
    The tanh of a Normal, with log-probabilities that stay exact where tanh rounds to 1.
    """

    def __init__(self, normal: Normal) -> None: ...

    @property
    def median(self) -> Tensor:
        """The tanh of the mean: the deterministic action."""

    def sample(self, rng: Rng) -> tachy.nn.Sample:
        """
        A reparameterised sample and its log-probability. Gradients flow through both.
        """

    def from_noise(self, noise: tachy.typing.TensorLike) -> tachy.nn.Sample:
        """The sample for the given standard normal noise."""

    def log_prob(self, value: tachy.typing.TensorLike) -> Tensor:
        """The log-density of each element. It is finite at 1 and -1 too."""

class Categorical:
    """
    A distribution over the categories on the last axis. Samples are int64, with the shape of
    the other axes.
    """

    def __init__(self, logits: tachy.typing.TensorLike) -> None:
        """A logit of minus infinity masks its category."""

    @property
    def log_probs(self) -> Tensor:
        """The log-probability of each category."""

    @property
    def probs(self) -> Tensor:
        """The probability of each category."""

    @property
    def mode(self) -> Tensor:
        """The most probable category."""

    def sample(self, rng: Rng) -> Tensor:
        """A random category."""

    def quantile(self, uniform: tachy.typing.TensorLike) -> Tensor:
        """The inverse CDF: the category for a uniform number from [0, 1)."""

    def log_prob(self, choice: tachy.typing.TensorLike) -> Tensor:
        """The log-probability of the chosen categories."""

    def entropy(self) -> Tensor:
        """The entropy over the last axis."""

@overload
def kl_divergence(p: Normal, q: Normal) -> Tensor:
    """KL(p || q) for each element."""

@overload
def kl_divergence(p: Categorical, q: Categorical) -> Tensor:
    """KL(p || q), summed over the last axis."""

def linear_schedule(first: float, last: float, steps: int) -> Callable[[int], float]:
    """
    A function of the step: a straight line from `first` at 0 to `last` at `steps`, and then `last`.
    """

def cosine_schedule(first: float, last: float, steps: int) -> Callable[[int], float]:
    """
    A function of the step: cosine annealing from `first` at 0 to `last` at `steps`, and then `last`.
    """

def step_schedule(first: float, milestones: Sequence[int], factor: float) -> Callable[[int], float]:
    """
    A function of the step that starts at `first`, and is multiplied by `factor` at each milestone.
    """

def with_warmup(schedule: Callable[[int], float], steps: int) -> Callable[[int], float]:
    """
    Linear warm-up: `schedule`, scaled by (step + 1) / steps over its first `steps`.
    """

class Optimizer:
    """
    Updates parameters in place. Make it after any Module.to(), and outside compile(). A subclass defines
    update(gradients), which gets a list, and writes the parameters with assign().
    """

    def __init__(self, parameters: Iterable[Tensor] | Mapping[str, Tensor], learning_rate: float) -> None: ...

    def parameters(self) -> Any:
        """
        The parameters: a dict if they were given as one, and otherwise a list.
        """

    def step(self, gradients: Iterable[tachy.typing.TensorLike] | Mapping[str, tachy.typing.TensorLike]) -> None:
        """
        Updates the parameters, given their gradients: a list in their order, or a dict by name.
        """

    def minimize(self, loss: tachy.typing.TensorLike) -> None:
        """Short for step(grad(loss, parameters()))."""

    @property
    def learning_rate(self) -> float:
        """The learning rate. Assigning to it calls set_learning_rate()."""

    @learning_rate.setter
    def learning_rate(self, arg: tachy.typing.TensorLike, /) -> None: ...

    def set_learning_rate(self, rate: tachy.typing.TensorLike) -> None:
        """
        Sets the learning rate, also of steps that are already compiled. Inside compile() it must be a tensor.
        """

    def state(self) -> dict[str, Tensor]:
        """
        The learning rate, step count and moments, like PyTorch's state_dict(). They are not copies.
        """

    def load_state(self, values: Mapping[str, tachy.typing.TensorLike]) -> None:
        """Copies tensors or arrays into state() in place."""

    def add_moments(self, name: str) -> list[Tensor]:
        """
        For a subclass: adds zeros for each parameter to state(), and returns them.
        """

    def rate_tensor(self) -> Tensor:
        """For a subclass: the learning rate as a float64 scalar."""

    def step_tensor(self) -> Tensor:
        """
        For a subclass: the number of steps, this one included, as an int64 scalar.
        """

class Sgd(Optimizer):
    """Stochastic gradient descent, by PyTorch's rule."""

    def __init__(self, parameters: Iterable[Tensor] | Mapping[str, Tensor], learning_rate: float = 0.001, *, momentum: float = 0.0, nesterov: builtins.bool = False, weight_decay: float = 0.0) -> None: ...

class Adam(Optimizer):
    """Adam. `weight_decay` times each weight is added to its gradient."""

    def __init__(self, parameters: Iterable[Tensor] | Mapping[str, Tensor], learning_rate: float = 0.001, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, weight_decay: float = 0.0) -> None: ...

class AdamW(Optimizer):
    """
    Adam whose steps also multiply the weights by 1 - learning_rate * weight_decay.
    """

    def __init__(self, parameters: Iterable[Tensor] | Mapping[str, Tensor], learning_rate: float = 0.001, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-08, weight_decay: float = 0.01) -> None: ...

class RmsProp(Optimizer):
    """RMSProp, by PyTorch's rule."""

    def __init__(self, parameters: Iterable[Tensor] | Mapping[str, Tensor], learning_rate: float = 0.01, *, alpha: float = 0.99, epsilon: float = 1e-08, weight_decay: float = 0.0, momentum: float = 0.0) -> None: ...

def data_parallel(optimizer: _Optimizer) -> _Optimizer:
    """
    Makes `optimizer` average its gradients over all ranks, and returns it. It calls join_ranks(), and
    broadcasts rank 0's parameters and state().
    """

def global_norm(tensors: Iterable[tachy.typing.TensorLike] | Mapping[str, tachy.typing.TensorLike]) -> Tensor:
    """The Euclidean norm of all the tensors of a list or a dict together."""

def clip_by_norm(gradients: _Tensors, limit: float) -> _Tensors:
    """
    The list or dict of gradients, scaled down together if their global_norm() is above `limit`.
    """

def clip_by_value(gradients: _Tensors, limit: float) -> _Tensors:
    """
    The list or dict of gradients, with each element clamped to [-limit, limit].
    """

def polyak_update(targets: Iterable[Tensor] | Mapping[str, Tensor], sources: Iterable[tachy.typing.TensorLike] | Mapping[str, tachy.typing.TensorLike], tau: float) -> None:
    """
    Soft update of a target network, in place: target = (1 - tau) * target + tau * source.
    """

def flat_grad(output: tachy.typing.TensorLike, wrt: Iterable[tachy.typing.TensorLike]) -> list[Tensor]: ...

def flat_vjp(outputs: Iterable[tachy.typing.TensorLike], weights: Iterable[tachy.typing.TensorLike], wrt: Iterable[tachy.typing.TensorLike]) -> list[Tensor]: ...

def exchange_history_enabled(on: builtins.bool) -> builtins.bool: ...

def write_tensor_file(path: str | os.PathLike, tensors: Mapping[str, tachy.typing.TensorLike], metadata: Mapping[str, str]) -> None: ...

def read_tensor_file(path: str | os.PathLike) -> tuple[dict[str, Tensor], dict[str, str]]: ...

class CompiledBase:
    """The programs of a compiled function."""

    def __call__(self, /, *args, **kwargs):
        """Call self as a function."""

    def __init__(self, check: builtins.bool, profile: builtins.bool, disabled_passes: Sequence[str], recheck: builtins.bool) -> None:
        """Takes the options of compile()."""

    def listing(self) -> str:
        """The program of the latest call, with one line per op."""

    def profile(self) -> list[OpProfile]:
        """The ops of the latest call's program, in order."""

def is_tracer(object: object | None) -> builtins.bool:
    """
    Whether the object is a tensor of the recording that this thread is making.
    """

def apply_custom_op(name: str, forward: Callable, gradient: object | None, inputs: Iterable[tachy.typing.TensorLike]) -> list[Tensor]:
    """Runs a tachy.CustomOp."""

def write_onnx(function: Callable, examples: tuple, path: str | os.PathLike, input_names: Sequence[str], output_names: Sequence[str], metadata: Mapping[str, str]) -> None:
    """Traces the function and writes the file, for tachy/_export.py."""

def write_c(function: Callable, examples: tuple, path: str | os.PathLike, input_names: Sequence[str], output_names: Sequence[str], metadata: Mapping[str, str]) -> None:
    """Traces the function and writes the file, for tachy/_export.py."""

MISSING: object = ...

class GuardKind(enum.Enum):
    """Where a value that a compiled function has read is stored."""

    item = 0

    class_attribute = 1

    attribute = 2

    object_dict = 3

    cell = 4

    code = 5

    contents = 6

    length = 7

    context_variable = 8

    bytes = 9

    unknown = 10

def current_value(kind: GuardKind, owner: object, key: object | None) -> typing.Any:
    """
    The value that a guard would find. `owner` must have the type that `kind` needs.
    """

def same_value(a: object | None, b: object | None) -> builtins.bool:
    """
    Whether a function that was recorded with `a` would do the same with `b`.
    """

def trace_lines(function: Callable, hooks: object) -> tuple:
    """
    Calls `function`, and gives its frames to `hooks.on_call`, `on_line` and `on_return`. A frame for which `on_call` returns False is skipped, with all that it calls. Returns the result, and whether no event was missed.
    """

class References:
    def __init__(self) -> None: ...

def is_python_name(arg: str, /) -> builtins.bool: ...

class Space:
    """
    The observations or actions of an agent. A value is a flat row of floats.
    """

    @property
    def kind(self) -> str:
        """box, bytes, discrete, multi_discrete, multi_binary or dict."""

    @property
    def is_discrete(self) -> builtins.bool:
        """Whether it is a single choice."""

    @property
    def size(self) -> int:
        """The number of floats in one value."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a box."""

    @property
    def count(self) -> int:
        """The number of choices of a discrete space; 0 for any other."""

    @property
    def counts(self) -> list[int]:
        """For each float, the number of its choices; 0 in a box."""

    @property
    def mask_size(self) -> int:
        """The size of an action mask."""

    @property
    def low(self) -> Tensor:
        """The least of each float."""

    @property
    def high(self) -> Tensor:
        """The greatest of each float."""

    def leaves(self) -> list[tuple[str, int, Space]]:
        """The name, offset and space of each part that is not a dict."""

    def __repr__(self) -> str: ...

class Normalizer:
    """Normalises vectors by their running mean and variance."""

    @property
    def is_on(self) -> builtins.bool:
        """Whether it changes values."""

    def __call__(self, x: tachy.typing.TensorLike) -> Tensor:
        """Normalises."""

class NetworkSpec:
    """The inputs and outputs that a network's head must have."""

    def __init__(self, observation: tachy.typing.ShapeLike, actions: int = 0, outputs: int = 0) -> None: ...

    @property
    def observation(self) -> tuple[int, ...]:
        """
        The shape of one observation, or of its features after an encoder or a recurrent core.
        """

    @property
    def actions(self) -> int:
        """The size of an action for a Q-function; else 0."""

    @property
    def outputs(self) -> int:
        """The outputs for each observation."""

    @property
    def inputs(self) -> int:
        """The size of an observation and an action together."""

class MlpOptions:
    """Describes the default head."""

    @property
    def net_arch(self) -> list[int]:
        """Widths of the hidden layers."""

    @net_arch.setter
    def net_arch(self, arg: Sequence[int], /) -> None: ...

    @property
    def activation(self) -> str:
        """Activation function."""

    @activation.setter
    def activation(self, arg: str, /) -> None: ...

    @property
    def layer_norm(self) -> builtins.bool:
        """Layer norm before each activation."""

    @layer_norm.setter
    def layer_norm(self, arg: builtins.bool, /) -> None: ...

    @property
    def batch_renorm(self) -> builtins.bool:
        """Batch renormalisation before each dense layer."""

    @batch_renorm.setter
    def batch_renorm(self, arg: builtins.bool, /) -> None: ...

    @property
    def value_outputs(self) -> int:
        """The outputs of a duelling network's value stream."""

    @value_outputs.setter
    def value_outputs(self, arg: int, /) -> None: ...

    @property
    def output_gain(self) -> float:
        """Scales the initial weights of the last layer."""

    @output_gain.setter
    def output_gain(self, arg: float, /) -> None: ...

class NetworkMaker:
    """A maker of built-in heads."""

def mlp_maker(options: MlpOptions) -> NetworkMaker:
    """A multilayer perceptron as the head."""

class Network:
    """
    An actor or a critic: an optional encoder, an optional recurrent core, and a head.
    """

    def __call__(self, obs: tachy.typing.TensorLike, action: tachy.typing.TensorLike | None = None) -> Tensor:
        """The outputs for rows of observations."""

    def features(self, obs: tachy.typing.TensorLike) -> Tensor:
        """What the head gets, with one batch axis."""

    def action_mask(self, obs: tachy.typing.TensorLike) -> Tensor:
        """The rows' action masks, or None."""

    @property
    def spec(self) -> NetworkSpec:
        """The inputs and outputs of its head."""

    def parameters(self) -> list[Tensor]:
        """Its parameters, without those that it shares with an earlier network."""

    def state(self) -> dict[str, Tensor]:
        """Its parameters and buffers by name. They are not copies."""

    def train(self, on: builtins.bool = True) -> None:
        """Sets its mode."""

    def polyak_update(self, source: Network, tau: float) -> None:
        """
        For a target network: moves it the fraction `tau` of the way to `source`.
        """

class Critics:
    """An ensemble of Q-functions."""

    def __call__(self, obs: tachy.typing.TensorLike, action: tachy.typing.TensorLike) -> list[Tensor]:
        """Each critic's Q-values."""

    def first(self, obs: tachy.typing.TensorLike, action: tachy.typing.TensorLike) -> Tensor:
        """The first critic's Q-values."""

    def parameters(self) -> list[Tensor]:
        """The parameters of all."""

    def networks(self) -> list[Network]:
        """Each critic."""

    def polyak_update(self, source: Critics, tau: float) -> None:
        """Network.polyak_update() of each."""

def forward_all(networks: Sequence[Network], obs: tachy.typing.TensorLike, action: tachy.typing.TensorLike | None = None) -> list[Tensor]:
    """
    The outputs of each network. An encoder or a core that several share runs once.
    """

def minimum_of(values: Iterable[tachy.typing.TensorLike]) -> Tensor:
    """The elementwise minimum."""

def squared_errors(values: Iterable[tachy.typing.TensorLike], target: tachy.typing.TensorLike) -> Tensor:
    """The sum, over `values`, of the mean squared error from `target`."""

def standardized(advantage: tachy.typing.TensorLike) -> Tensor:
    """
    Normalises to mean 0 and standard deviation 1; inside a Shard, over all ranks.
    """

class ActionDistribution:
    """
    A Normal for each real number of an action, and a Categorical for each choice.
    """

    def __init__(self, outputs: tachy.typing.TensorLike, log_stddev: tachy.typing.TensorLike, counts: Sequence[int] = ()) -> None: ...

    def masked(self, mask: tachy.typing.TensorLike) -> ActionDistribution:
        """The same, without the choices that are 0 in `mask`."""

    @property
    def outputs(self) -> Tensor:
        """The means and the logits."""

    @property
    def log_stddev(self) -> Tensor:
        """A value for each real number."""

    @property
    def mode(self) -> Tensor:
        """The most likely actions."""

    def sample(self, rng: Rng) -> Tensor:
        """A sample, detached from the gradient."""

    def log_prob(self, action: tachy.typing.TensorLike) -> Tensor:
        """The log-probability of each row."""

    def entropy(self) -> Tensor:
        """The entropy of each row."""

    def kl_divergence(self, other: ActionDistribution) -> Tensor:
        """KL(self || other) of each row."""

class NetworkPolicy:
    """A policy that is one network."""

    @property
    def body(self) -> Network:
        """Its network."""

    def parameters(self) -> list[Tensor]:
        """Its parameters."""

    def state(self) -> dict[str, Tensor]:
        """Its parameters and buffers by name. They are not copies."""

    def act(self, observations: tachy.typing.TensorLike, greedy: builtins.bool) -> Tensor:
        """
        Actions in the environment's units, for flat observations that are not normalised.
        """

class SquashedGaussianPolicy(NetworkPolicy):
    """
    SAC's actor. Its network gives the means, and then the log standard deviations.
    """

    def __init__(self, network: Network, actions: Space, seed: int = 0, normalizer: Normalizer | None = None) -> None: ...

    def distribution(self, obs: tachy.typing.TensorLike) -> SquashedNormal:
        """The distribution of actions between -1 and 1."""

class DeterministicPolicy(NetworkPolicy):
    """The actor of TD3 and DDPG: the tanh of a network."""

    def __init__(self, network: Network, actions: Space, normalizer: Normalizer | None = None) -> None: ...

    def __call__(self, obs: tachy.typing.TensorLike) -> Tensor:
        """Actions between -1 and 1."""

class GreedyPolicy(NetworkPolicy):
    """DQN's policy: the allowed action with the highest Q-value."""

    def __init__(self, network: Network, actions: Space, seed: int = 0, normalizer: Normalizer | None = None) -> None: ...

    @staticmethod
    def count_actions(actions: Space) -> int:
        """The number of combinations of choices."""

    def explore(self, obs: tachy.typing.TensorLike, epsilon: tachy.typing.TensorLike, rng: Rng) -> Tensor:
        """Epsilon-greedy actions."""

    def best(self, outputs: tachy.typing.TensorLike, obs: tachy.typing.TensorLike) -> Tensor:
        """The best actions that the masks in `obs` allow."""

    def select(self, outputs: tachy.typing.TensorLike, action: tachy.typing.TensorLike) -> Tensor:
        """Those of `outputs` that are for `action`."""

class StochasticPolicy(NetworkPolicy):
    """The actor of PPO, for any space."""

    def __init__(self, network: Network, actions: Space, log_stddev: float = 0.0, seed: int = 0, normalizer: Normalizer | None = None) -> None: ...

    @staticmethod
    def outputs_for(actions: Space, use_sde: builtins.bool = False) -> int:
        """The outputs that its network needs."""

    def distribution(self, obs: tachy.typing.TensorLike) -> ActionDistribution:
        """The distribution of actions, which follows the masks in `obs`."""

class ActionScale:
    """Maps actions between -1 and 1 to the bounds of a box."""

    def __init__(self, actions: Space, device: str = 'cpu') -> None: ...

    def __call__(self, unit: tachy.typing.TensorLike) -> Tensor:
        """The actions in the environment's units."""

class Transitions:
    """A batch of transitions, with a row or a number for each."""

    def __init__(self, obs: tachy.typing.TensorLike, action: tachy.typing.TensorLike, reward: tachy.typing.TensorLike, next_obs: tachy.typing.TensorLike, terminated: tachy.typing.TensorLike, weight: tachy.typing.TensorLike | None = None, columns: Mapping[str, tachy.typing.TensorLike] | None = None) -> None: ...

    @property
    def obs(self) -> Tensor:
        """Rows as a Network takes them."""

    @obs.setter
    def obs(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def action(self) -> Tensor:
        """In an off-policy agent, continuous ones run from -1 to 1."""

    @action.setter
    def action(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def reward(self) -> Tensor:
        """With n-step returns, their discounted sum."""

    @reward.setter
    def reward(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def next_obs(self) -> Tensor:
        """The observations that followed."""

    @next_obs.setter
    def next_obs(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def terminated(self) -> Tensor:
        """1 where no value follows; 0 at a time limit."""

    @terminated.setter
    def terminated(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def weight(self) -> Tensor:
        """Importance weights; None if the rows were drawn uniformly."""

    @weight.setter
    def weight(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def columns(self) -> typing.Any:
        """Those from add_column(), by name."""

    @columns.setter
    def columns(self, arg: Mapping[str, tachy.typing.TensorLike], /) -> None: ...

    def __copy__(self) -> Transitions: ...

class Rollout:
    """Steps that the current policy took. With memory, a row is a sequence."""

    def __len__(self) -> int: ...

    @property
    def obs(self) -> Tensor:
        """Rows as a Network takes them."""

    @obs.setter
    def obs(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def action(self) -> Tensor:
        """As they were sampled, before they were clipped."""

    @action.setter
    def action(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def log_prob(self) -> Tensor:
        """The log-probability of each action when it was taken."""

    @log_prob.setter
    def log_prob(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def value(self) -> Tensor:
        """The value of each observation then."""

    @value.setter
    def value(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def advantage(self) -> Tensor:
        """Generalised advantage estimates."""

    @advantage.setter
    def advantage(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def returns(self) -> Tensor:
        """Lambda-returns."""

    @returns.setter
    def returns(self, arg: tachy.typing.TensorLike, /) -> None: ...

    @property
    def columns(self) -> typing.Any:
        """Those from add_column(), by name."""

    @columns.setter
    def columns(self, arg: Mapping[str, tachy.typing.TensorLike], /) -> None: ...

    def __copy__(self) -> Rollout: ...

class Outcome:
    """The reward and the end-of-episode flags of one step."""

    @property
    def reward(self) -> float:
        """It is not normalised."""

    @property
    def terminated(self) -> builtins.bool:
        """The task reached a terminal state."""

    @property
    def truncated(self) -> builtins.bool:
        """The episode was cut short, as by a time limit."""

class ReplaySpec:
    """What a replay buffer is to hold."""

    @property
    def observations(self) -> Space:
        """The observations' space."""

    @property
    def obs_size(self) -> int:
        """The floats of a stored observation, with its action mask."""

    @property
    def action_size(self) -> int:
        """The floats of an action."""

    @property
    def capacity(self) -> int:
        """The option buffer_size."""

    @property
    def n_envs(self) -> int:
        """The environments that add to it."""

    @property
    def columns(self) -> dict[str, tuple[int, ...]]:
        """The shape of one step's value of each column."""

class RolloutFunction:
    """
    A compiled function of a Rollout and any more tensors, which each rank runs on its own Shard. A result
    that is one tensor is taken to be metrics, and is averaged over the ranks. Any other comes as a list.
    """

    def __init__(self, function: Callable) -> None: ...

    def __call__(self, rollout: Rollout, *more) -> typing.Any:
        """Runs the function."""

class Algorithm:
    def install_overrides(self, arg: dict, /) -> None: ...

    def members(self) -> dict: ...

    def set_policy(self, arg: NetworkPolicy, /) -> None: ...

    def inherited(self) -> dict[str, builtins.bool]: ...

    def step(self) -> None: ...

    def after_step(self) -> None: ...

    def update_on_batch(self, arg: Transitions, /) -> Tensor: ...

    def update_on_rollout(self, arg: Rollout, /) -> None: ...

    def explore(self, arg: tachy.typing.TensorLike, /) -> tuple[Tensor, Tensor]: ...

    def value(self, arg: tachy.typing.TensorLike, /) -> Tensor: ...

    def improve(self, arg: Rollout, /) -> Tensor: ...

    def combine(self, arg: Iterable[tachy.typing.TensorLike], /) -> Tensor: ...

    def new_actor(self, maker: object | None, spec: NetworkSpec, output_gain: float) -> Network: ...

    def new_network(self, name: str, maker: object | None, spec: NetworkSpec) -> Network: ...

    def new_target(self, name: str, maker: object | None, source: Network) -> Network: ...

    def new_critics(self, name: str, maker: object | None, spec: NetworkSpec, count: int) -> Critics: ...

    def new_targets(self, name: str, maker: object | None, source: Critics) -> Critics: ...

    def new_adam(self, arg0: str, arg1: Iterable[tachy.typing.TensorLike], arg2: float, arg3: float, arg4: float, arg5: float, /) -> typing.Any: ...

    def new_policy(self, arg0: Network, arg1: int, /) -> NetworkPolicy: ...

    def add_tensors(self, arg0: str, arg1: str, arg2: Mapping[str, tachy.typing.TensorLike], /) -> None: ...

    def add_hooks(self, arg0: str, arg1: str, arg2: object, arg3: object, /) -> None: ...

    def add_column(self, name: str, shape: tachy.typing.ShapeLike, dtype: tachy.typing.DTypeLike, source: object | None) -> None: ...

    def add_metric(self, arg: str, /) -> None: ...

    def spec_for(self, arg0: int, arg1: int, /) -> NetworkSpec: ...

    def actor_mlp(self) -> MlpOptions: ...

    def critic_mlp(self) -> MlpOptions: ...

    def steps(self) -> int: ...

    def updates(self) -> int: ...

    def metrics(self) -> dict[str, float]: ...

    def record(self, arg0: str, arg1: float, /) -> None: ...

    def observation_space(self) -> Space: ...

    def action_space(self) -> Space: ...

    def outcomes(self) -> list[Outcome]: ...

    def rng(self) -> Rng: ...

    def device(self) -> str: ...

    def obs_normalizer(self) -> Normalizer: ...

    def progress(self) -> Tensor: ...

    def scheduled(self, arg0: float, arg1: str, /) -> Tensor: ...

    def exploration_noise(self, arg: tachy.typing.TensorLike, /) -> Tensor: ...

    def observations(self) -> Tensor: ...

    def step_envs(self, arg: tachy.typing.TensorLike, /) -> Transitions: ...

    def note_update(self, arg0: object, arg1: int, /) -> None: ...

    def optimizer_step(self, arg0: object, arg1: tachy.typing.TensorLike, arg2: float, arg3: float, /) -> None: ...

    def weighted_loss(self, arg0: Transitions, arg1: tachy.typing.TensorLike, arg2: tachy.typing.TensorLike, /) -> Tensor: ...

    def td_loss(self, arg0: Transitions, arg1: Iterable[tachy.typing.TensorLike], arg2: tachy.typing.TensorLike, /) -> Tensor: ...

    def every(self, arg: int, /) -> builtins.bool: ...

    def has_reached(self, arg: int, /) -> builtins.bool: ...

    def episode_starts(self) -> Tensor: ...

    def actions_shape(self) -> tuple[int, ...]: ...

    def minibatches(self, arg0: Rollout, arg1: int, /) -> list[Rollout]: ...

    def parameters(self) -> list[Tensor]: ...

    def distribution_and_value(self, arg: tachy.typing.TensorLike, /) -> tuple[ActionDistribution, Tensor]: ...

def native_ids() -> list[str]: ...

def agent_options(algo: str, parts: object | None = None) -> list[Option]: ...

class SavedAgent:
    def __init__(self, path: str | os.PathLike, resumes: builtins.bool) -> None: ...

    def settings(self) -> dict[str, typing.Any]: ...

    def evaluation(self) -> list[tuple[str, float]]: ...

    def env_state(self) -> bytes: ...

    def labels(self) -> dict[str, str]: ...

class Agent:
    @overload
    def __init__(self, path: str | os.PathLike, seed: object, device: str, parts: object) -> None: ...

    @overload
    def __init__(self, settings: Mapping[str, object], is_new: builtins.bool, make: Callable | None, observation_size: int, evaluation: object | None, parts: object) -> None: ...

    def predict(self, rows: Annotated[NDArray[numpy.float32], dict(order='C', device='cpu', writable=False)], masks: Annotated[NDArray[numpy.float32], dict(order='C', device='cpu', writable=False)] | None, state: Annotated[NDArray[numpy.float32], dict(order='C', device='cpu', writable=False)] | None, greedy: builtins.bool) -> tuple[typing.Any, typing.Any]: ...

    def learn(self, end: int, budget: int, evaluates: builtins.bool, session: object) -> None: ...

    def save(self, path: str | os.PathLike, only_policy: builtins.bool) -> None: ...

    def sampler_state(self) -> list[int]: ...

    def set_sampler_state(self, state: Sequence[int]) -> None: ...

    def save_checkpoint(self, path: str | os.PathLike) -> None: ...

    def restore(self, saved: SavedAgent) -> None: ...

    def start_from(self, saved: SavedAgent) -> None: ...

    def export_c(self, path: str | os.PathLike) -> None: ...

    def export_onnx(self, path: str | os.PathLike) -> None: ...

    def evaluates(self) -> builtins.bool: ...

    def labels(self) -> dict[str, str]: ...

    def training_adapters(self) -> list[typing.Any]: ...

    def observation_leaves(self) -> list[tuple[str, str, list[int]]]: ...

    def action_leaves(self) -> list[tuple[str, str, list[int]]]: ...

    def state_shape(self) -> tuple[int, int, int]: ...

    def settings(self) -> dict[str, typing.Any]: ...

    def steps(self) -> int: ...

    def updates(self) -> int: ...

    def metrics(self) -> dict[str, float]: ...

    def declare(self, name: str) -> None: ...

    def record(self, name: str, value: float) -> None: ...

def classifier_options(arg: Mapping[str, object], /) -> list[Option]: ...

def run_settings(folder: str | os.PathLike) -> dict[str, typing.Any]: ...

class Classifier:
    def __init__(self, settings: Mapping[str, object], weights: str | os.PathLike | None) -> None: ...

    def fit(self, settings: Mapping[str, object], data: tuple[Annotated[NDArray[numpy.uint8], dict(order='C', device='cpu', writable=False)] | Annotated[NDArray[numpy.float32], dict(order='C', device='cpu', writable=False)], Annotated[NDArray[numpy.int64], dict(order='C', device='cpu', writable=False)]], eval_data: tuple[Annotated[NDArray[numpy.uint8], dict(order='C', device='cpu', writable=False)] | Annotated[NDArray[numpy.float32], dict(order='C', device='cpu', writable=False)], Annotated[NDArray[numpy.int64], dict(order='C', device='cpu', writable=False)]] | None, on_start: Callable, session: object) -> list[tuple[str, float]]: ...

    def logits(self, images: Annotated[NDArray[numpy.uint8], dict(order='C', device='cpu', writable=False)] | Annotated[NDArray[numpy.float32], dict(order='C', device='cpu', writable=False)]) -> typing.Any: ...

    def evaluate(self, data: tuple[Annotated[NDArray[numpy.uint8], dict(order='C', device='cpu', writable=False)] | Annotated[NDArray[numpy.float32], dict(order='C', device='cpu', writable=False)], Annotated[NDArray[numpy.int64], dict(order='C', device='cpu', writable=False)]]) -> list[tuple[str, float]]: ...

    def save(self, path: str | os.PathLike) -> None: ...

    def export_c(self, path: str | os.PathLike, image_size: tuple[int, int] | None) -> None: ...

    def export_onnx(self, path: str | os.PathLike) -> None: ...

    def metrics(self) -> dict[str, float]: ...

    def steps(self) -> int: ...

    def progress(self) -> tuple[int, dict[str, float], dict[str, list[int]]]: ...

    def set_progress(self, progress: tuple[int, Mapping[str, float], Mapping[str, Sequence[int]]]) -> None: ...

    def training_samples(self) -> int: ...

    def model(self) -> str: ...

    def channels(self) -> int: ...

def begin_exit() -> None: ...

def threads_in_engine() -> list[int]: ...

def raise_system_exit_in(thread: int) -> None: ...

_P = typing.ParamSpec("_P")
_R = typing.TypeVar("_R", covariant=True)
_Optimizer = typing.TypeVar("_Optimizer", bound=Optimizer)
_Tensors = typing.TypeVar("_Tensors", list[Tensor], dict[str, Tensor])
_TensorOrTensors = typing.TypeVar("_TensorOrTensors", Tensor, list[Tensor], dict[str, Tensor])

class _HasForward(typing.Protocol[_P, _R]):
    def forward(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
