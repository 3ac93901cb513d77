"""The kinds of argument that tachy's functions take, for type annotations."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tachy._core import DType, Tensor

TensorLike: TypeAlias = Tensor | NDArray[Any] | np.generic | float | Sequence[Any]
ShapeLike: TypeAlias = int | Sequence[int]
DTypeLike: TypeAlias = DType | str | type | np.dtype[Any]
_OneIndex: TypeAlias = int | slice | EllipsisType | Tensor | NDArray[Any] | np.generic | Sequence[Any] | None
IndexLike: TypeAlias = _OneIndex | tuple[_OneIndex, ...]
