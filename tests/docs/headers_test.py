"""Usage: headers_test.py CMAKE BUILD. Checks docs/reference.md against the installed headers."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "reference.md"


def installed_headers(cmake: str, build: str) -> dict[str, str]:
    """Returns the text of each installed header, by its path below include/tachy."""
    with tempfile.TemporaryDirectory() as scratch:
        install = [cmake, "--install", build, "--component", "development"]
        subprocess.run(install, check=True, stdout=subprocess.DEVNULL, env={**os.environ, "DESTDIR": scratch})
        root = next(Path(scratch).rglob("tachy.h")).parent
        return {str(path.relative_to(root)): path.read_text(encoding="utf-8") for path in root.rglob("*.h")}


def main() -> None:
    headers = installed_headers(sys.argv[1], sys.argv[2])
    # A row whose first cell is empty continues the one above.
    page = PAGE.read_text(encoding="utf-8").replace("\n| |", "")
    rows = dict(re.findall(r"^\| `([\w/]+\.h)` \|(.*)", page, re.MULTILINE))
    problems = [f"{header} has no row" for header in sorted(headers.keys() - rows.keys())]
    problems += [f"{header} is not installed" for header in sorted(rows.keys() - headers.keys())]
    for header in sorted(rows.keys() & headers.keys()):
        words = set(re.findall(r"\w+", re.sub(r"//.*", "", headers[header])))
        names = re.findall(r"`(\w+)`", rows[header])
        problems += [f"{header} has no {name}" for name in names if name not in words]
    if problems:
        sys.exit("\n".join(f"docs/reference.md: {problem}" for problem in problems))


if __name__ == "__main__":
    main()
