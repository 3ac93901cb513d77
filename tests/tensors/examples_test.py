"""Each Python example must learn its task."""

import re
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "python"


def figures(example, pattern, *arguments):
    """The numbers that follow `pattern` in the example's output."""
    output = subprocess.check_output([sys.executable, "-B", EXAMPLES / example, *arguments], text=True)
    return [float(number) for number in re.findall(pattern + r" (-?[\d.]+)$", output, re.MULTILINE)]


def test_regression():
    assert figures("regression.py", "true curve:")[-1] < 0.05


def test_gpt():
    # Counts of pairs of characters would give about 2.
    assert figures("gpt.py", r"^step \d+: loss", "--steps=300")[-1] < 1.2


def test_lstm():
    assert figures("lstm.py", "guessing gives 0.167:")[-1] < 0.01


def test_sac():
    assert len((EXAMPLES / "sac.py").read_text().splitlines()) <= 150
    returns = figures("sac.py", "last 10 episodes", "--learning-rate=1e-3")
    assert returns[0] < -800 and returns[-1] > -400
