"""The Python code in the manual runs."""

import json
import re
from pathlib import Path

import numpy as np
import tachy
from tachy import nn

DOCS = Path(__file__).resolve().parents[2] / "docs"


def run_page(page):
    """Runs the page's blocks of Python in order, and returns the names that they define."""
    text = (DOCS / page).read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    assert blocks
    names = {"__name__": "manual"}
    exec(compile("\n".join(blocks), page, "exec"), names)
    return names


def test_the_page_on_tensors():
    assert run_page("python-tensors.md")["curvature"].item() == 12


def test_the_page_on_networks():
    assert np.isfinite(run_page("python-networks.md")["loss"].item())


def test_the_page_on_compile(capsys):
    assert run_page("python-compile.md")["loss"].item() < 0.01
    assert "1.5431" in capsys.readouterr().out  # cosh(1)


def test_the_page_on_profiling(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    kernels = run_page("profiling.md")["step"].profile()
    assert "% of limit" in capsys.readouterr().out
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == len(kernels)


def test_the_architecture_lists_the_passes_in_order():
    text = (DOCS / "architecture.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `(\w+)` \| (?:all|both|CPU) \|", text, re.MULTILINE) == tachy.compiler_passes()


def test_the_table_for_pytorch_users_runs(tmp_path):
    table = (DOCS / "from-pytorch.md").read_text().split("## In Python")[1].split("\n## ")[0]
    cells = re.findall(r"^\| `.*? \| (.*) \|$", table, re.MULTILINE)
    statements = [statement for cell in cells for statement in re.findall(r"`(.*?)`", cell)]
    assert len(statements) > 30
    for statement in statements:
        rng = tachy.Rng(0)
        net, x, y = nn.Linear(8, 1, rng), rng.normal([4, 8]), rng.normal([4, 8])
        names = {"tachy": tachy, "nn": nn, "rng": rng, "net": net, "x": x, "y": y, "q": x[None, None]}
        names |= {"adam": nn.Adam(net.parameters()), "loss": net(x).sum(), "values": net.state()}
        exec(statement, names | {"array": np.ones(2), "path": tmp_path / "net.onnx"})
