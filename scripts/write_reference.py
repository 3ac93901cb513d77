"""Usage: write_reference.py [--check] TACHY. Rewrites the flags in docs/reference.md from the command's help.

With --check it writes nothing, and fails if the page is out of date.
"""

import argparse
import difflib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference.md"
MARK = "<!-- scripts/write_reference.py writes the rest of this page. -->\n"


def entries(help_text: str, heading: str) -> list[tuple[str, str]]:
    """The names and descriptions under a heading. The description of a long name is on the next line."""
    section = re.search(rf"^{heading}:\n((?:  .*\n)+)", help_text, re.MULTILINE)
    lines = re.sub(r"\n {3,}", "  ", section[1]).splitlines() if section else []
    found = []
    for line in lines:
        name, _, description = line.strip().partition("  ")
        found.append((name, " ".join(description.split())))
    return found


def row(name: str, description: str) -> str:
    with_default = re.fullmatch(r"(.*) \[([^\[\]]*)\]", description)
    meaning, default = with_default.groups() if with_default else (description, "")
    if name.endswith(" REQUIRED"):
        name, default = name.removesuffix(" REQUIRED"), "required"
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in (f"`{name}`", default, meaning)) + " |\n"


def sections(program: str, words: list[str]) -> Iterator[str]:
    """One for this command, or for each of those below it."""
    help_text = subprocess.run([program, *words, "--help"], check=True, capture_output=True, text=True).stdout
    if subcommands := entries(help_text, "Subcommands"):
        for name, _ in subcommands:
            yield from sections(program, [*words, name])
        return
    arguments = entries(help_text, "Positionals") + entries(help_text, "Options")
    rows = "".join(row(name, description) for name, description in arguments if name != "-h,--help")
    table = f"| argument | default | meaning |\n| --- | --- | --- |\n{rows}"
    yield f"\n### tachy {' '.join(words)}\n\n{help_text.splitlines()[0]}.\n\n{table}"


def main() -> int:
    parser = argparse.ArgumentParser(description="Rewrites the flags in docs/reference.md.")
    parser.add_argument("tachy", help="the built command")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if it is out of date")
    arguments = parser.parse_args()

    old = PAGE.read_text(encoding="utf-8")
    if MARK not in old:
        sys.exit(f"{PAGE} lacks the line {MARK.strip()}")
    new = old.partition(MARK)[0] + MARK + "".join(sections(arguments.tachy, []))
    if not arguments.check:
        PAGE.write_text(new, encoding="utf-8")
    elif new != old:
        sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), new.splitlines(True), n=0))
        print(f"{PAGE} is out of date. Run: python3 scripts/write_reference.py {arguments.tachy}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
