"""Checks that each C++ block of the tutorial is an excerpt of an example, and so is compiled and run."""

import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def contains(source: str, block: str) -> bool:
    """Whether `block` is a run of whole lines of `source`, ignoring their common indentation."""
    lines = source.splitlines(keepends=True)
    count = block.count("\n")
    return any(textwrap.dedent("".join(lines[i : i + count])) == block for i in range(len(lines)))


def main() -> None:
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "examples").glob("*.cpp")]
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```(?:cpp|c\+\+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    if not blocks:
        sys.exit("The tutorial has no C++ blocks.")
    if missing := [block for block in blocks if not any(contains(source, block) for source in sources)]:
        sys.exit("These blocks of the tutorial are in no example:\n\n" + "\n".join(missing))


if __name__ == "__main__":
    main()
