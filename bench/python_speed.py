"""Times tachy's Python front end, and prints Markdown tables. It needs tachy and bench/requirements.txt.

`calls` compares compiled calls with the same from C++, `ops` eager ops on small tensors with PyTorch's, and
`sac` the one-file SAC with Stable-Baselines3. Each round times both sides.
"""

import importlib
import json
import re
import sys
import timeit
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tachy
import timing
from tachy import Tensor, nn
from timing import BENCH, Results, output_of, print_table, repeat
from workloads import WORKLOADS

# A short time is the least of this many runs, since other work on the host only adds to it.
REPEATS = 15
# Each statement in tachy and, where it differs, in PyTorch. `lib` is the library's module.
OPS = {
    "x + y": None,
    "x * 2.0": None,
    "x + row": None,
    "x > y": None,
    "x @ y": None,
    "lib.tanh(x)": None,
    "lib.relu(x)": None,
    "gelu(x)": None,
    "lib.clamp(x, 0, 1)": None,
    "lib.where(mask, x, y)": None,
    "lib.softmax(x, -1)": None,
    "lib.concatenate([x, y], 1)": None,
    "lib.zeros([8, 8])": None,
    "x.sum()": None,
    "x.mean(1)": None,
    "x.argmax(1)": None,
    "x.variance(1)": "x.var(1)",
    "x.logsumexp(1)": None,
    "x.reshape(-1)": None,
    "x.T": None,
    "x[3]": None,
    "x[:, 2:5]": None,
    "x[index]": None,
    "linear(x)": None,
    "lib.layer_norm(x, row, row)": "lib.layer_norm(x, [8], row, row)",
}


def microseconds(statement: str, names: dict[str, Any], number: int = 2_000) -> float:
    return min(timeit.repeat(statement, globals=names, number=number, repeat=REPEATS)) / number * 1e6


def compiled_calls() -> dict[str, tuple[Any, list[Tensor]]]:
    """The functions of calls.cpp, and their arguments."""
    rng = tachy.Rng(0)
    policy, net = nn.Mlp([8, 64, 64, 2], "tanh", rng), nn.Mlp([8, 16, 16, 2], "tanh", rng)
    adam = nn.Adam(net.parameters())

    def train_step(x: Tensor, y: Tensor) -> Tensor:
        loss = nn.mse_loss(net(x), y)
        adam.step(tachy.grad(loss, net.parameters()))
        return loss

    return {
        "add": (lambda a, b: a + b, [tachy.ones([8]), tachy.ones([8])]),
        "policy": (lambda x: policy(x), [tachy.ones([1, 8])]),
        "train_step": (train_step, [rng.normal([16, 8]), rng.normal([16, 2])]),
    }


def call_round(name: str, build: Path) -> Results:
    options = [f"filter=^call_{name}$", "format=json", f"repetitions={REPEATS}", "min_time=0.05"]
    report = json.loads(output_of(build / "tachy_bench", *(f"--benchmark_{option}" for option in options)))
    native = min(run["real_time"] for run in report["benchmarks"] if run["run_type"] == "iteration") / 1e3
    function, tensors = compiled_calls()[name]
    results = {"from C++, µs": (native, 2)}
    for kind, arguments in [("tensors", tensors), ("arrays", [x.numpy() for x in tensors])]:
        names = {"function": tachy.compile(function), "arguments": arguments}
        results[f"more from Python with {kind}, µs"] = (
            microseconds("function(*arguments)", names, 20_000) - native,
            2,
        )
    return results


def operands(lib: ModuleType, **layers: object) -> dict[str, Any]:
    random = np.random.default_rng(0)
    x, y = random.standard_normal((2, 8, 8), np.float32)
    arrays = {"x": x, "y": y, "row": x[0], "mask": x > 0, "index": np.array([1, 5, 2])}
    return {"lib": lib, **layers, **{name: lib.tensor(values) for name, values in arrays.items()}}


def print_ops(rounds: int) -> None:
    torch: Any = importlib.import_module("torch")
    sides = [
        operands(tachy, linear=nn.Linear(8, 8, tachy.Rng(0)), gelu=tachy.gelu),
        operands(torch, linear=torch.nn.Linear(8, 8), gelu=torch.nn.functional.gelu),
    ]
    columns: dict[str, list[Results]] = {"tachy, µs": [], "PyTorch, µs": []}
    for _ in range(rounds):
        times = {
            op: (microseconds(op, sides[0]), microseconds(peer or op, sides[1])) for op, peer in OPS.items()
        }
        for side, column in enumerate(columns.values()):
            column.append({f"`{op.removeprefix('lib.')}`": (pair[side], 2) for op, pair in times.items()})
    print_table(columns)


def sac_round() -> Results:
    workload = WORKLOADS["sac-small"]
    report = output_of(sys.executable, BENCH.parent / "examples" / "python" / "sac.py")
    ours = float(re.findall(r"steps in ([\d.]+) s", report)[0]) / (workload.steps - workload.idle_steps)
    peer_command = [sys.executable, BENCH / "peer_sb3.py", "sac-small", workload.peer_steps]
    peer = min(float(output_of(*peer_command, threads)) for threads in (1, 2))
    return {
        "tachy, µs per step": (ours * 1e6, 0),
        "Stable-Baselines3 at its best thread count, µs per step": (peer * 1e6, 0),
        "times as fast": (peer / ours, 1),
    }


def main() -> None:
    parser = timing.parser_with_build(__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=["calls", "ops", "sac"], default=["calls", "ops", "sac"]
    )
    parser.add_argument("--rounds", type=timing.positive, default=3)
    args = parser.parse_args()
    print(f"Median (least to most) of {args.rounds} rounds.\n")
    if "calls" in args.parts:
        print_table({name: repeat(args.rounds, call_round, name, args.build) for name in compiled_calls()})
        print()
    if "ops" in args.parts:
        print_ops(args.rounds)
        print()
    if "sac" in args.parts:
        print_table({"examples/python/sac.py": repeat(args.rounds, sac_round)})


if __name__ == "__main__":
    main()
