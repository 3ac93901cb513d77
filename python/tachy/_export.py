"""Writes a function of tensors to a file that runs without tachy."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tachy import _core
from tachy._compile_run import run_traced


def _export(
    write: Callable[..., None], function: Callable[..., Any], example_inputs: Sequence[Any], *options: Any
) -> None:
    if not isinstance(example_inputs, list | tuple):
        raise TypeError(f"export: example_inputs must be a list, not {type(example_inputs).__name__}")
    write(lambda arguments: run_traced(function, arguments, {})[0], tuple(example_inputs), *options)


def export_onnx(
    function: Callable[..., Any],
    example_inputs: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Writes a function or a module as ONNX. The inputs' first axis has any size, if the function allows.

    The function is traced as compile() traces it, with `example_inputs` as its arguments, and the tensors
    that it captures become constants. It may not write to them or draw random numbers. The file's inputs and
    outputs are the tensors and arrays in the arguments and the result, in order.
    """
    _export(_core.write_onnx, function, example_inputs, path, input_names, output_names, dict(metadata or {}))


def export_c(
    function: Callable[..., Any],
    example_inputs: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Like export_onnx(), but writes C99 that needs only math.h, for the shapes of the examples."""
    _export(_core.write_c, function, example_inputs, path, input_names, output_names, dict(metadata or {}))
