"""Fails if an include breaks a rule of docs/architecture.md."""

import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIBRARIES = {"core", "nn", "experiment", "rl", "vision"}
# The layers that each layer may include, besides itself.
BELOW = {
    "core": set(),
    "kernels/common": {"core"},
    "kernels/cpu": {"core", "kernels/common"},
    "kernels/cuda": {"core", "kernels/common"},
    "kernels/mpi": {"core"},
    "nn": {"core"},
    "experiment": {"core", "nn"},
    "rl": {"core", "nn", "experiment"},
    "vision": {"core", "nn", "experiment"},
    "check": LIBRARIES,
    "cli": LIBRARIES | {"check"},
    "python": LIBRARIES | {"cli"},
}
# The installed headers, as in cmake/Install.cmake.
PUBLIC = re.compile(
    rf"({'|'.join(LIBRARIES)})/\w+\.h|rl/envs/(bit_flipping|classic_control|lunar_lander)\.h"
    r"|cli/command_line\.h|tachy\.h"
)
ALGORITHMS = [file.stem for file in (ROOT / "rl" / "algorithms").glob("*.cpp")]
AGENTS = "|".join(
    ["agent", "agents", "algorithms", "presets", "train", "off_policy", "on_policy", *ALGORITHMS]
)
# Folders that hold the parts of trainers, and the headers of the trainers that are built on them.
TRAINERS_ABOVE = {
    r"vision/(data|models)/": r"vision/(train|trainer)(/|\.h)",
    r"rl/(envs|replay|policies)/": rf"rl/({AGENTS})(/|\.h)",
    r"experiment/run/": r"experiment/(sweep|report)(/|\.h)",
}
INCLUDE = re.compile(r'\s*#\s*include\s*(?:<tachy/(.+?)>|"(\.\..*?)")')


def layer_of(path: str) -> str:
    return "/".join(path.split("/")[: 2 if path.startswith("kernels/") else 1])


def against_layers(path: str, header: str) -> bool:
    return path != "tachy.h" and layer_of(header) not in BELOW[layer_of(path)] | {layer_of(path)}


def private_in_public(path: str, header: str) -> bool:
    return bool(PUBLIC.fullmatch(path)) and not PUBLIC.fullmatch(header)


def trainer_in_part(path: str, header: str) -> bool:
    return any(re.match(part, path) and re.match(above, header) for part, above in TRAINERS_ABOVE.items())


def backend_above_core(path: str, header: str) -> bool:
    is_backend = header.startswith("kernels/") or header == "core/detail/backend.h"
    return is_backend and not path.startswith(("core/", "kernels/"))


RULES: dict[str, Callable[[str, str], bool]] = {
    "a layer includes only the layers below it": against_layers,
    "a public header includes no private one": private_in_public,
    "a trainer's parts do not include the trainer": trainer_in_part,
    "nothing above core includes a back end": backend_above_core,
}


def violations() -> Iterator[str]:
    files = [file for layer in BELOW for file in sorted((ROOT / layer).rglob("*"))]
    for file in [ROOT / "tachy.h", *files]:
        path = file.relative_to(ROOT).as_posix()
        lines = file.read_text(encoding="utf-8").splitlines() if file.suffix in (".h", ".cpp", ".cu") else []
        for number, line in enumerate(lines, 1):
            if found := INCLUDE.match(line):
                broken = [rule for rule, breaks in RULES.items() if breaks(path, found[1] or found[2])]
                yield from (f"{path}:{number}: {line.strip()}: {rule}" for rule in broken)


if __name__ == "__main__":
    sys.exit("\n".join(violations()) or None)
