"""Fails if an include points against the layers of docs/architecture.md."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRAINERS = {"core", "nn", "experiment", "rl", "vision"}
# What each folder may include besides itself.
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
    "check": TRAINERS,
    "cli": TRAINERS | {"check"},
    "python": TRAINERS | {"cli"},
}
INCLUDE = re.compile(r'\s*#\s*include\s*(?:<tachy/((?:kernels/)?[\w.]+)|"(\.\.))')


def faults() -> Iterator[str]:
    for folder, allowed in BELOW.items():
        for path in sorted((ROOT / folder).rglob("*")):
            lines = path.read_text().splitlines() if path.suffix in (".h", ".cpp", ".cu") else []
            for number, line in enumerate(lines, 1):
                if (found := INCLUDE.match(line)) and (found[1] or found[2]) not in allowed | {folder}:
                    yield f"{path.relative_to(ROOT)}:{number}: {folder} may not have {line.strip()}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
