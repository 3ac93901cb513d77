"""Prints python/tachy/_options.py from the engine's tables. A test says when that is due."""

from collections.abc import Iterable

from tachy import _core

HEAD = '''"""The keywords, for type checkers and editors. scripts/write_options.py writes this file."""

from collections.abc import Sequence
from typing import Any, TypedDict

from tachy._training import AnyPath
'''
TYPES = {
    "BOOL": "bool",
    "INT": "float",  # 1e6 is a whole number too
    "NUMBER": "float",
    "NUMBER|auto": "float | str",
    "NAME": "str",
    "N,N,...": "Sequence[int]",
}
OF_ALL_AGENTS = ["out: AnyPath | None", "overwrite: bool", "eval_env: Any", "metrics: Sequence[str]"]
OF_THE_NETWORK = ("model", "classes", "dropout", "conv_algo", "layout", "device")


def fields(rows: Iterable[tuple[str, str, str, str]]) -> list[str]:
    types = {name: TYPES[form] + (" | None" if name == "seed" else "") for name, form, _, _ in rows}
    return [f"{name}: {kind}" for name, kind in types.items() if name not in ("algo", "env")]


def typed_dict(name: str, base: str, lines: Iterable[str]) -> str:
    return f"\n\nclass {name}({base}, total=False):\n" + "".join(f"    {line}\n" for line in lines)


def text() -> str:
    agents = {
        algo: fields(_core.agent_options(algo))
        for algo in ["sac", "td3", "ddpg", "dqn", "ppo", "trpo", "vpg"]
    }
    shared = [line for line in agents["sac"] if all(line in lines for lines in agents.values())]
    parts = [HEAD, typed_dict("Agent", "TypedDict", [*OF_ALL_AGENTS, *shared])]
    for algo, lines in agents.items():
        parts.append(typed_dict(algo.upper(), "Agent", [line for line in lines if line not in shared]))
    rows = _core.classifier_options()
    parts.append(typed_dict("Fit", "TypedDict", fields(row for row in rows if row[0] not in OF_THE_NETWORK)))
    parts.append(typed_dict("WideResNet", "Fit", fields(row for row in rows if row[0] in OF_THE_NETWORK)))
    return "".join(parts)


if __name__ == "__main__":
    print(text(), end="")
