"""The tables that compare tachy's times with PyTorch's."""

from gpu_report import Timing

# How many times as fast as PyTorch's best variant each kind of workload should be on an H100.
TARGETS = {"wrn": 1.2, "sac": 2.0}
# How many variants PyTorch runs: eager and as a graph, and for images each in two layouts.
PEER_VARIANTS = {"wrn": 4, "sac": 2}


def cell(timing: Timing) -> str:
    if "ms" not in timing:
        return str(timing["error"]).replace("|", "/")
    return f"{timing['ms']:.3f} ({timing['low']:.3f} to {timing['high']:.3f})"


def speedup_table(ours: list[Timing], theirs: list[Timing]) -> str:
    rows = [
        "| workload | precision | tachy, ms | PyTorch's best, ms | its variant | speedup | target |",
        "| --- " * 7 + "|",
    ]
    for own in (timing for timing in ours if timing["variant"] == "default"):
        name, precision = own["workload"], own["precision"]
        peers = [each for each in theirs if (each["workload"], each["precision"]) == (name, precision)]
        timed = [each for each in peers if "ms" in each]
        cells = ["", "", "", "not measured"]
        if timed and "ms" in own:
            best = min(timed, key=lambda timing: float(timing["ms"]))
            ratio, target = best["ms"] / own["ms"], TARGETS[name[:3]]
            result = "met" if ratio >= target else "missed"
            if result == "met" and len(timed) != PEER_VARIANTS[name[:3]]:
                result = "open, since a PyTorch variant is missing"
            cells = [cell(best), best["variant"], f"{ratio:.2f}", f"{target}: {result}"]
        rows.append(f"| {' | '.join([name, precision, cell(own), *cells])} |")
    return "\n".join(rows)


def times_table(sides: dict[str, list[Timing]]) -> str:
    rows = [
        f"| {timing['workload']} | {timing['precision']} | {side} | {timing['variant']} | {cell(timing)} |"
        for side, timings in sides.items()
        for timing in timings
    ]
    return "\n".join(["| workload | precision | library | variant | ms |", "| --- " * 5 + "|", *sorted(rows)])
