"""Prints python/tachy/_options.py from the C++ options. A test fails if that file is out of date."""

from collections.abc import Iterable

from tachy import _core
from tachy._parts import KINDS
from tachy._vision import FIXED_BY_CONSTRUCTOR

HEAD = '''"""The keywords, for type checkers and editors. scripts/write_options.py writes this file."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

from tachy._training import AnyPath
'''
AGENT_KEYWORDS = ["out: AnyPath | None", "overwrite: bool", "eval_env: Any", "metrics: Sequence[str]"]
OFF_POLICY = ["SAC", "TQC", "CrossQ", "TD3", "DDPG", "DQN"]
ON_POLICY = ["PPO", "A2C", "TRPO", "VPG"]
# The name and base of each class, and the algorithms whose shared options it declares.
CLASSES = [
    ("Agent", "TypedDict", [*OFF_POLICY, *ON_POLICY, "PQN"]),
    ("OffPolicy", "Agent", OFF_POLICY),
    ("OnPolicy", "Agent", ON_POLICY),
    *((algo, "OffPolicy", [algo]) for algo in OFF_POLICY),
    *((algo, "OnPolicy", [algo]) for algo in ON_POLICY),
    ("PQN", "Agent", ["PQN"]),
]


def fields(options: Iterable[_core.Option]) -> list[str]:
    types = {x.name: "float" if x.type == "int" else x.type for x in options}  # 1e6 is a whole number too
    types |= {name: "str | Callable[..., Any]" for name in KINDS if name in types}
    lines = {name: f"{name}: {kind}" + (" | None" if name == "seed" else "") for name, kind in types.items()}
    return [line for name, line in lines.items() if name not in ("algo", "env")]


def typed_dict(name: str, base: str, lines: Iterable[str]) -> str:
    return f"\n\nclass {name}({base}, total=False):\n" + "".join(f"    {line}\n" for line in lines)


def text() -> str:
    parts, declared = [HEAD], {"TypedDict": list[str]()}
    for name, base, algos in CLASSES:
        each = [AGENT_KEYWORDS + fields(_core.agent_options(algo.lower())) for algo in algos]
        declared[name] = [line for line in each[0] if all(line in lines for lines in each)]
        parts.append(typed_dict(name, base, [line for line in declared[name] if line not in declared[base]]))
    options = _core.classifier_options({})
    parts.append(
        typed_dict("Fit", "TypedDict", fields(x for x in options if x.name not in FIXED_BY_CONSTRUCTOR))
    )
    parts.append(
        typed_dict("WideResNet", "Fit", fields(x for x in options if x.name in FIXED_BY_CONSTRUCTOR))
    )
    return "".join(parts)


if __name__ == "__main__":
    print(text(), end="")
