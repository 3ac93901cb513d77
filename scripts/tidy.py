"""Usage: tidy.py CLANG_TIDY BUILD FILE... Runs clang-tidy on the sources that are, or include, a FILE.

scripts/lint calls this, with a BUILD that is configured as a unity build. Each run of clang-tidy spends
most of its time on the standard library. So if a third of a unity file's sources are to be checked, the
unity file is checked in their place.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INCLUDE = re.compile(r'^#include (?:<tachy/(.+)>|"(.+)")', re.MULTILINE)
DECLARATION = re.compile(r"^(?:using [\w:]*::(\w+);|namespace (\w+) =)", re.MULTILINE)
# A precompiled header needs the same flags everywhere.
COMMON_FLAGS = shlex.split(
    "-std=c++20 -O0 -fPIC -fno-math-errno -fno-trapping-math -ffp-contract=off -fvisibility-inlines-hidden "
    "-fno-semantic-interposition -Wno-error"
)
# A SIMD source repeats itself for each instruction set. The widest and the baseline stand for all.
FEWER_TARGETS = [
    "-UHWY_DISABLED_TARGETS",
    "-DHWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR))",
]


@cache
def includes(path: Path) -> list[Path]:
    """The project's files that `path` includes directly."""
    found: set[Path] = set()
    for angled, quoted in INCLUDE.findall(path.read_text(encoding="utf-8")):
        folders = [ROOT] if angled else [path.parent, ROOT / "tests", ROOT / "bench"]
        found |= {file.resolve() for folder in folders if (file := folder / (angled or quoted)).is_file()}
    return sorted(found)


def is_affected(source: Path, changed: set[Path]) -> bool:
    """Whether `source`, or a file that it includes at any depth, is in `changed`."""
    seen, pending = set(), [source]
    while pending:
        if (path := pending.pop()) not in seen:
            seen.add(path)
            pending += includes(path)
    return not seen.isdisjoint(changed)


def unused_declarations(source: Path) -> list[str]:
    """The using-declarations and namespace aliases whose names the source never repeats.

    clang-tidy has checks for these, but they skip the parts of a unity file.
    """
    text = source.read_text(encoding="utf-8")
    names = (found[1] or found[2] for found in DECLARATION.finditer(text))
    return [f"{source}: '{name}' is unused" for name in names if len(re.findall(rf"\b{name}\b", text)) == 1]


def precompile(tidy: str, build: Path) -> list[str]:
    """Precompiles the standard headers if the matching clang++ is installed. Returns the flags to use."""
    if (compiler := shutil.which(tidy.replace("-tidy", "++"))) is None:
        return []
    header, output = ROOT / "cmake" / "standard_headers.h", build / "standard_headers.pch"
    command = [compiler, *COMMON_FLAGS, "-fpch-instantiate-templates", "-x", "c++-header", str(header)]
    subprocess.run([*command, "-o", output], check=True)
    return ["-include-pch", str(output)]


def jobs(build: Path, changed: set[Path]) -> Iterator[tuple[int, list[str]]]:
    """The arguments of each run of clang-tidy, with the number of sources that it checks."""
    done: set[Path] = set()
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        unit = Path(entry["file"]).resolve()
        words = shlex.split(entry["command"])
        flags = ["--", *words[1 : words.index("-o")], "-x", "c++"]
        sources = includes(unit) if unit.parent.name == "Unity" else [unit]
        ours = [
            each for each in sources if each.is_relative_to(ROOT) and not each.is_relative_to(ROOT / "build")
        ]
        wanted = [each for each in ours if each not in done and is_affected(each, changed)]
        done.update(wanted)
        if len(wanted) > 2 and 3 * len(wanted) >= len(sources) and ours == sources:
            # The unity file is in the build tree, where it would not find the configuration of its sources.
            config = next(file for up in sources[0].parents if (file := up / ".clang-tidy").exists())
            options = [f"--config-file={config}", "--checks=-bugprone-suspicious-include"]
            yield len(sources), [*options, str(unit), *flags]
        else:
            yield from ((1, [str(each), *flags]) for each in wanted)
    # This source belongs to a project of its own.
    for source in changed & set((ROOT / "tests" / "install").glob("*.cpp")):
        yield 1, [str(source), "--", f"-I{build / 'include'}"]


def main() -> int:
    tidy, build = sys.argv[1], Path(sys.argv[2]).resolve()
    changed = {Path(file).resolve() for file in sys.argv[3:]}
    if unused := [x for file in sorted(changed) if file.suffix == ".cpp" for x in unused_declarations(file)]:
        print(*unused, sep="\n")
        return 1
    largest_first = [arguments for _, arguments in sorted(jobs(build, changed), reverse=True)]
    if not largest_first:
        return 0
    flags = COMMON_FLAGS + FEWER_TARGETS + precompile(tidy, build)

    def passes(arguments: list[str]) -> bool:
        finished = subprocess.run([tidy, "--quiet", *arguments, *flags], capture_output=True, text=True)
        if finished.returncode != 0:
            print(finished.stdout + finished.stderr, end="", flush=True)
        return finished.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, largest_first))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
