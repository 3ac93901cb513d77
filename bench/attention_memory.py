"""Measures the peak memory of causal attention, forward and backward, on four heads of size 64."""

import argparse
import resource
import sys

import tachy
from timing import output_of, positive


def megabytes_for(length: int) -> float:
    """The growth of this process's peak memory, once the inputs exist."""
    rng = tachy.Rng(0)
    q, k, v, weights = (rng.normal([1, 4, length, 64]) for _ in range(4))
    tachy.attention(q[:, :, :64], k[:, :, :64], v[:, :, :64])  # loads the code and starts the threads
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    tachy.vjp(tachy.attention(q, k, v, causal=True), weights, [q, k, v])
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", nargs="*", type=positive, default=[512, 5120])
    lengths = parser.parse_args().lengths
    if len(lengths) == 1:
        print(f"length {lengths[0]}: {megabytes_for(lengths[0]):.1f} MB")
        return
    for length in lengths:  # a peak cannot be reset, so each has its own process
        print(output_of(sys.executable, __file__, length), end="")


if __name__ == "__main__":
    main()
