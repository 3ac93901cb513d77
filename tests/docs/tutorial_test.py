"""Checks that each block of code in the tutorials is an excerpt of an example, and so is tested."""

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


def check(tutorial: str, language: str, examples: str) -> None:
    sources = [path.read_text(encoding="utf-8") for path in (ROOT / "examples").glob(examples)]
    page = (ROOT / "docs" / tutorial).read_text(encoding="utf-8")
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    if not blocks:
        sys.exit(f"{tutorial} has no blocks of {language}.")
    if missing := [block for block in blocks if not any(contains(source, block) for source in sources)]:
        sys.exit(f"These blocks of {tutorial} are in no example:\n\n" + "\n".join(missing))


if __name__ == "__main__":
    check("tutorial.md", "cpp", "*.cpp")
    check("tutorial-python.md", "python", "python/*.py")
