"""Times PyTorch's training step of Wide ResNets, and prints a line of JSON for each precision and variant."""

import argparse
import re
import time
from functools import partial

import torch
from peer_gpu_timing import allow_tf32, measure, modes, parser_with_options, report
from peer_wrn import training_step

# The layout that is likely faster in each precision comes first, so that --limit cuts the least useful.
SETTINGS = [
    ("bf16", "channels-last"),
    ("tf32", "channels-last"),
    ("fp32", "NCHW"),
    ("tf32", "NCHW"),
    ("bf16", "NCHW"),
    ("fp32", "channels-last"),
]


def network_name(text: str) -> str:
    match = re.fullmatch(r"wrn-(\d+)-[1-9]\d*", text)
    if not match or int(match[1]) < 10 or int(match[1]) % 6 != 4:
        raise argparse.ArgumentTypeError("must be wrn-DEPTH-WIDTH, with a depth of 10, 16, 22, ...")
    return text


def main() -> None:
    parser = parser_with_options(__doc__, batch_size=128)
    parser.add_argument("workloads", nargs="+", type=network_name, metavar="wrn-DEPTH-WIDTH")
    parser.add_argument(
        "--limit",
        type=float,
        default=35,
        help="seconds for each network, after which no variant starts; unused time goes to the next network",
    )
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    deadline = time.monotonic()

    def timed(workload: str, precision: str, layout: str, mode: str) -> dict[str, float]:
        if time.monotonic() > deadline:
            raise TimeoutError("not started within --limit")
        allow_tf32(precision != "fp32")
        step = training_step(workload, precision, layout, options.batch_size, options.device)
        return measure(step, mode, options.device, options.seconds)

    for workload in options.workloads:
        deadline += options.limit
        for precision, layout in SETTINGS:
            for mode in modes(options.device):
                variant = f"{layout}, {mode}"
                report(workload, precision, variant, partial(timed, workload, precision, layout, mode))


if __name__ == "__main__":
    main()
