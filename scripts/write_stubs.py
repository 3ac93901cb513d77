"""Usage: write_stubs.py [--check]. Writes python/tachy/_core.pyi from the `tachy` that Python imports.

`scripts/build dev stubs` builds the package and runs this. With --check, it fails if the file is out of date.
"""

import difflib
import re
import sys
from pathlib import Path

from nanobind.stubgen import StubGen
from tachy import _core

STUB = Path(__file__).resolve().parents[1] / "python" / "tachy" / "_core.pyi"
SKIPPED = 77
PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
HEADER = f"""\
# Generated from python/bindings by scripts/write_stubs.py, with {PYTHON}.
# mypy: disable-error-code="no-untyped-def, overload-cannot-match, overload-overlap, override, type-arg"

"""
# The names that signatures in the bindings use, and that the module does not define.
DECLARATIONS = """
_P = typing.ParamSpec("_P")
_R = typing.TypeVar("_R", covariant=True)
_Optimizer = typing.TypeVar("_Optimizer", bound=Optimizer)
_Tensors = typing.TypeVar("_Tensors", list[Tensor], dict[str, Tensor])
_TensorOrTensors = typing.TypeVar("_TensorOrTensors", Tensor, list[Tensor], dict[str, Tensor])

class _HasForward(typing.Protocol[_P, _R]):
    def forward(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...
"""


class Generator(StubGen):
    def simplify_types(self, s: str) -> str:
        arguments, arrow, result = super().simplify_types(s).partition(" -> ")
        # nanobind says `object` for a result whose type it does not know.
        s = arguments + arrow + re.sub(r"\bobject\b", "typing.Any", result)
        # Tensor.numpy hides the module, and tachy.bool and tachy.slice hide the built-in types.
        s = s.replace("numpy.typing.NDArray", self.bind("numpy.typing", "NDArray"))
        return re.sub(r"(?<![\w.'\"])(bool|slice)\b(?![:=])", r"builtins.\1", s)

    def put(self, value: object, name: str | None = None, parent: object = None) -> None:
        if name == "__all__":
            self.write("__all__ = [\n" + "".join(f'    "{each}",\n' for each in _core.__all__) + "]\n\n")
        elif name == "version":
            self.write("version: str\n\n")
        elif name == "_layer_class":  # The tensors of a built-in layer are attributes of its instances.
            self.write_ln("def __getattr__(self, name: str) -> Tensor: ...\n")
        elif isinstance(value, type) and issubclass(value, Exception):  # Its __module__ is the package.
            self.write(f"class {name}({', '.join(base.__name__ for base in value.__bases__)}): ...\n\n")
        else:
            super().put(value, name, parent)


def stub_text() -> str:
    generator = Generator(_core)
    generator.bind("builtins")
    generator.bind("typing")
    generator.put(_core)
    generator.module_refs.discard("_P")  # _P.args looks like a member of a module
    return HEADER + str(generator.get()) + DECLARATIONS


def main() -> None:
    old, new = STUB.read_text(encoding="utf-8"), stub_text()
    if "--check" not in sys.argv:
        STUB.write_text(new, encoding="utf-8")
    elif not old.startswith(HEADER):
        print(f"skipped: stubs differ between versions of Python, and this one was not made with {PYTHON}")
        sys.exit(SKIPPED)
    elif old != new:
        changes = "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), n=0))
        sys.exit(f"{changes}\n{STUB.name} is out of date; run `scripts/build dev stubs`")


if __name__ == "__main__":
    main()
