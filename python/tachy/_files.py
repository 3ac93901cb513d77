"""Files in the safetensors format."""

import os
from collections.abc import Mapping
from typing import Any

from tachy import _core
from tachy._core import Tensor


class TensorFile(dict[str, Tensor]):
    """The contents of a safetensors file: a dict of tensors, with the file's `metadata`."""

    def __init__(self, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> None:
        super().__init__(tensors)
        self.metadata = dict(metadata or {})

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors by name."""
        return self


def save_safetensors(
    path: str | os.PathLike[str], tensors: Mapping[str, Any], metadata: Mapping[str, str] | None = None
) -> None:
    """Writes tensors or arrays by name. After a crash, `path` holds either the old file or the new one."""
    if metadata is None:
        metadata = tensors.metadata if isinstance(tensors, TensorFile) else {}
    _core.write_tensor_file(os.fspath(path), tensors, dict(metadata))


def load_safetensors(path: str | os.PathLike[str]) -> TensorFile:
    """Reads a file onto the CPU. float16 becomes float32, and narrower integers int64."""
    return TensorFile(*_core.read_tensor_file(os.fspath(path)))
