"""The tables that set tachy's times beside PyTorch's."""

from gpu_report import Figure

# How many times as fast as PyTorch's best variant each kind of workload should be on an H100.
MARKS = {"wrn": 1.2, "sac": 2.0}
# Eager and as a graph, and for images in two layouts.
PEER_VARIANTS = {"wrn": 4, "sac": 2}


def cell(figure: Figure) -> str:
    if "ms" not in figure:
        return str(figure["error"]).replace("|", "/")
    return f"{figure['ms']:.3f} ({figure['low']:.3f} to {figure['high']:.3f})"


def marks_table(ours: list[Figure], theirs: list[Figure]) -> str:
    rows = [
        "| workload | precision | tachy, ms | PyTorch's best, ms | its variant | times as fast | mark |",
        "| --- " * 7 + "|",
    ]
    for own in (figure for figure in ours if figure["variant"] == "default"):
        name, precision = own["workload"], own["precision"]
        peers = [each for each in theirs if (each["workload"], each["precision"]) == (name, precision)]
        timed = [each for each in peers if "ms" in each]
        cells = ["", "", "", "not measured"]
        if timed and "ms" in own:
            best = min(timed, key=lambda figure: float(figure["ms"]))
            ratio, mark = best["ms"] / own["ms"], MARKS[name[:3]]
            is_complete = len(timed) == PEER_VARIANTS[name[:3]]
            verdict = "missed" if ratio < mark else "met" if is_complete else "open, for want of a variant"
            cells = [cell(best), best["variant"], f"{ratio:.2f}", f"{mark}: {verdict}"]
        rows.append(f"| {' | '.join([name, precision, cell(own), *cells])} |")
    return "\n".join(rows)


def times_table(sides: dict[str, list[Figure]]) -> str:
    rows = [
        f"| {figure['workload']} | {figure['precision']} | {side} | {figure['variant']} | {cell(figure)} |"
        for side, figures in sides.items()
        for figure in figures
    ]
    return "\n".join(["| workload | precision | library | variant | ms |", "| --- " * 5 + "|", *sorted(rows)])
