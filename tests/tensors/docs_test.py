"""The Python code in the manual runs."""

import re
from pathlib import Path

import numpy as np
import pytest
import tachy
from tachy import nn

DOCS = Path(__file__).resolve().parents[2] / "docs"


@pytest.mark.parametrize("page", ["python-tensors.md", "python-networks.md", "python-compile.md"])
def test_the_blocks_of_a_page_run_in_order(page):
    blocks = re.findall(r"^```python\n(.*?)^```$", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), page, "exec"), {})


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
