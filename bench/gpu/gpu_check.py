"""Tests and times tachy on a GPU, beside PyTorch, within nine minutes, and writes one report."""

import argparse
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpu_bundle import pack, pip_library_folders
from gpu_report import Report, Timing, fenced
from gpu_tables import speedup_table, times_table

HERE = Path(__file__).resolve().parent
# The time limit of the whole check. Steps past it are cut short, so the most useful ones run first.
TOTAL_SECONDS = 530


@dataclass(frozen=True)
class Sizes:
    networks: list[str]
    agents: list[str]
    # The models of the suite, or none for all, and the length of the first axis of their batches.
    models: list[str]
    rows: int
    batch_size: int
    seconds: float
    peer_device: str
    caution: str = ""


FULL = Sizes(["wrn-16-4", "wrn-28-10"], ["sac-small", "sac-lander", "sac-wide"], [], 256, 128, 0.5, "cuda")
SMOKE_TEST = Sizes(
    ["wrn-10-1"], ["sac-lander"], ["deep-mlp"], 1, 1, 0.001, "cpu", "A smoke test: its times mean nothing."
)


def python_path(*folders: Path) -> str:
    return ":".join([*map(str, folders), os.environ.get("PYTHONPATH", "")]).rstrip(":")


class Check:
    def __init__(self, build: Path, report: Report, sizes: Sizes, cache: str) -> None:
        self.build, self.report, self.sizes = build, report, sizes
        self.is_simulated = False
        # The libraries of PyTorch's packages come before the system's, so that both sides use the same.
        folders = [build / "lib", *pip_library_folders(), *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        if nvcc := shutil.which("nvcc"):
            folders.append(Path(nvcc).resolve().parent.parent / "lib64")
        self.env = {
            "LD_LIBRARY_PATH": ":".join(str(each) for each in folders if each),
            "XDG_CACHE_HOME": cache,
            "TACHY_CUDA_SELF_TEST": "off",  # so that a GPU that fails the check is still measured
        }

    def machine(self) -> bool:
        info = self.report.run([self.build / "tachy", "info", "--json"], 30, self.env)
        cuda: dict[str, Any] = (
            json.loads(info.out)["cuda"] if info.ok else {"devices": 0, "problem": info.err.strip()}
        )
        if cuda["devices"] == 0:
            self.report.add("Machine", "FAILED", f"There is no GPU to check: {cuda['problem']}")
            return False
        self.is_simulated = cuda["names"][0].startswith("Simulated")
        self.report.add("Machine", "ok", f"{cuda['names'][0]}; {cuda['versions']}")
        return True

    def tests(self) -> None:
        self.report.step("Against the CPU", [self.build / "tachy", "check"], 90, self.env)
        self.report.step("Tests", [self.build / "cuda_tests"], 90, self.env)

    def bench(self, kind: str, workloads: list[str]) -> list[object]:
        return [self.build / "tachy_gpu_bench", kind, self.sizes.seconds, self.sizes.batch_size, *workloads]

    def peer_timings(self, title: str, script: str, words: list[str], seconds: float) -> list[Timing]:
        options = [f"--device={self.sizes.peer_device}", f"--seconds={self.sizes.seconds}"]
        env = {"PYTHONPATH": python_path(HERE.parent, HERE.parent / "suite")}
        return self.report.timings(title, [sys.executable, HERE / script, *options, *words], seconds, env)

    def steps(self, with_peers: bool) -> None:
        sizes = self.sizes
        ours = self.report.timings("tachy's SAC", self.bench("sac", sizes.agents), 30, self.env)
        ours += self.report.timings("tachy's Wide ResNet", self.bench("wrn", sizes.networks), 90, self.env)
        theirs = []
        has_torch = find_spec("torch") is not None
        if with_peers and has_torch:
            theirs += self.peer_timings("PyTorch's SAC", "peer_gpu_sac.py", sizes.agents, 45)
            words = [f"--batch-size={sizes.batch_size}", *sizes.networks]
            theirs += self.peer_timings("PyTorch's Wide ResNet", "peer_gpu_wrn.py", words, 100)
        else:
            self.report.add("PyTorch", "skipped", "It is left out." if has_torch else "It is not installed.")
        self.report.headline = speedup_table(ours, theirs)
        self.report.add("All timings", "ok", times_table({"tachy": ours, "PyTorch": theirs}))

    def suite(self, with_peers: bool) -> None:
        title, sizes = "tachy's model suite", self.sizes
        env = self.env | {"PYTHONPATH": python_path(self.build / "package", HERE.parent / "suite")}
        found = self.report.run([sys.executable, "-B", "-c", "import tachy"], 20, env)
        if found.status == "FAILED":
            return self.report.add(
                title, "skipped", f"This Python cannot import tachy:\n\n{fenced(found.err)}"
            )
        options = [f"--seconds={sizes.seconds}", f"--rows={sizes.rows}", *sizes.models]
        ours = self.report.timings(title, [sys.executable, "-B", HERE / "gpu_suite.py", *options], 60, env)
        theirs = []
        if with_peers and find_spec("torchvision") is not None:
            words = [f"--batch-size={sizes.rows}", *sizes.models]
            theirs = self.peer_timings("PyTorch's model suite", "peer_gpu_suite.py", words, 50)
        self.report.add("The model suite", "ok", times_table({"tachy": ours, "PyTorch": theirs}))

    def sanitizer(self, kind: str, part: str) -> None:
        title = f"compute-sanitizer: {kind} of {part}"
        if shutil.which("compute-sanitizer") is None:
            return self.report.add(title, "skipped", "It is not on the PATH.")
        # Check only tachy's kernels for races, and ignore the API calls that libraries expect to fail.
        only = ["--kernel-name", "kns=tachy"] if kind == "racecheck" else ["--report-api-errors", "no"]
        tool = ["compute-sanitizer", "--tool", kind, "--error-exitcode", "9", *only]
        env = self.env | {"TACHY_CUDA_CACHE": "off"}
        self.report.step(title, [*tool, self.build / "tachy", "check", "--only", part], 40, env)

    def probes(self) -> None:
        if self.is_simulated:
            return self.report.add("Probes", "skipped", "They need the real cuDNN and NCCL.")
        for name in ("batch-norm", "nccl"):
            command = [self.build / "tachy_gpu_probe", name]
            self.report.step(f"Probe: {name}", command, 20, self.env, is_markdown=True)

    def kernels(self) -> None:
        for title, kind, workloads, limit in (
            ("Traces", "trace", self.sizes.networks[:1], 20),
            ("Dense layers", "dense", [], 20),
            ("Convolutions", "conv", self.sizes.networks, 90),
        ):
            self.report.step(title, self.bench(kind, workloads), limit, self.env, is_markdown=True)

    def rejected_algorithms(self) -> None:
        """Lists the back end's failed run-time tests, from the cache that the other steps have filled."""
        files = Path(self.env["XDG_CACHE_HOME"]).glob("tachy/gpu-tests/*")
        results = {line for file in files for line in file.read_text().splitlines()}
        failed = ["- " + line.replace("\t", ": ") for line in sorted(results) if not line.endswith("\tok")]
        self.report.add("Rejected algorithms", "ok", "\n".join(failed) or f"None of {len(results)} tested.")


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"), help="default: gpu-report.md")
    parser.add_argument(
        "--bundle", type=Path, metavar="FILE.tar.gz", help="only pack the check for another host"
    )
    parser.add_argument(
        "--trial", action="store_true", help="tiny sizes, and PyTorch on the CPU, to test this script"
    )
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    options = parser.parse_args()
    build = options.build.resolve()
    sizes = SMOKE_TEST if options.trial else FULL
    try:
        if options.bundle:
            megabytes = pack(build, options.bundle) / 1e6
            print(f"{options.bundle}: {megabytes:.1f} MB; unpack it and run tachy-gpu-check/gpu-check")
            return 0
        report = Report(options.report, TOTAL_SECONDS, sizes.caution)
    except OSError as error:
        print(f"gpu-check: {error}", file=sys.stderr)
        return 2
    # An empty cache makes the back end validate and autotune every algorithm.
    with tempfile.TemporaryDirectory() as cache:
        check = Check(build, report, sizes, cache)
        if check.machine():
            check.tests()
            check.steps(not options.no_peers)
            check.suite(not options.no_peers)
            check.probes()
            check.sanitizer("memcheck", "large-ops")
            check.sanitizer("racecheck", "large-ops")
            check.kernels()
            check.sanitizer("memcheck", "sac")
            check.sanitizer("memcheck", "wrn")
            check.rejected_algorithms()
    print(f"{report.headline}\nThe report is {options.report}")
    return 0 if report.passed() else 1


if __name__ == "__main__":
    sys.exit(main())
