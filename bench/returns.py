#!/usr/bin/env python3
"""Trains presets on several seeds, and prints a table of their returns and times."""

import json
import statistics
from concurrent.futures import ThreadPoolExecutor

from timing import output_of, parser_with_build, positive, train


def main() -> None:
    parser = parser_with_build(__doc__)
    parser.add_argument("--algo", help="only this algorithm (default: all)")
    parser.add_argument("--env", help="only this environment (default: all)")
    parser.add_argument("--seeds", type=positive, default=5, help="number of seeds, counted from 0")
    parser.add_argument(
        "--jobs", type=positive, default=1, help="number of parallel runs, each on one thread"
    )
    parser.add_argument("options", nargs="*", help="changes to the presets, such as recurrent=none")
    args = parser.parse_args()
    info = json.loads(output_of(args.build / "tachy", "info", "--json"))
    presets = [p for p in info["presets"] if info["python"]["built"] or p["env"] in info["environments"]]
    tasks = [
        (p["algo"], p["env"])
        for p in presets
        if args.algo in (None, p["algo"]) and args.env in (None, p["env"]) and p["env"] != "Atari"
    ]
    if not tasks:
        parser.error("there is no such preset; see `tachy info`")

    options = {"eval_episodes": 100, "threads": 1} | dict(word.split("=", 1) for word in args.options)
    jobs = [
        options | {"algo": algo, "env": env, "seed": seed}
        for algo, env in tasks
        for seed in range(args.seeds)
    ]
    print(
        "| task | algorithm | steps | median return | least to most | seconds a run |\n" + "| --- " * 6 + "|"
    )
    with ThreadPoolExecutor(args.jobs) as pool:
        summaries = pool.map(lambda job: train(args.build, "rl", job)[0], jobs)
        for algo, env in tasks:
            runs = [next(summaries) for _ in range(args.seeds)]
            returns = [run["eval"]["return_mean"] for run in runs]
            seconds = statistics.median(run["seconds"]["total"] for run in runs)
            spread = f"{statistics.median(returns):.1f} | {min(returns):.1f} to {max(returns):.1f}"
            print(f"| {env} | {algo.upper()} | {runs[0]['steps']:,} | {spread} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
