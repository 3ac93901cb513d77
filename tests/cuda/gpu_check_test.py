"""Usage: gpu_check_test.py BUILD. Tries the bundle of scripts/gpu-check on the simulator."""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "bench" / "gpu"
BUILD = Path(sys.argv.pop(1))
sys.path.insert(0, str(SCRIPTS))


def timed(variant: str, ms: float) -> dict:
    return {"workload": "sac-wide", "precision": "fp32", "variant": variant, "ms": ms, "low": ms, "high": ms}


class GpuCheck(unittest.TestCase):
    def test_bundle_runs_where_it_is_unpacked(self) -> None:
        with tempfile.TemporaryDirectory(prefix="gpu check ") as folder:
            bundle, top = Path(folder, "bundle.tar.gz"), Path(folder, "tachy-gpu-check")
            subprocess.run(
                [sys.executable, "-B", SCRIPTS / "gpu_check.py", "--build", BUILD, "--bundle", bundle],
                check=True,
            )
            self.assertLess(bundle.stat().st_size, 50e6)
            subprocess.run(["tar", "xf", bundle], cwd=folder, check=True)
            found = subprocess.check_output(
                ["ldd", top / "tachy"], env=os.environ | {"LD_LIBRARY_PATH": str(top / "lib")}, text=True
            )
            outside = {
                name
                for name, path in re.findall(r"(\S+)\.so\S* => (.*)", found)
                if not path.startswith(folder)
            }
            self.assertLessEqual(outside, {"libc", "libm", "libstdc++", "libgcc_s", "libdl", "libpthread"})

            subprocess.run([top / "gpu-check", "--trial", "--no-peers"], cwd=folder, check=True)
            report = Path(folder, "gpu-report.md").read_text()
            for step in (
                "Against the CPU",
                "Tests",
                "tachy's SAC",
                "tachy's Wide ResNet",
                "Traces",
                "Dense layers",
                "Convolutions",
                "Rejected algorithms",
            ):
                self.assertIn(f"| {step} | ok |", report)
            self.assertIn("not measured", report)

    def test_the_speedup_is_against_the_best_variant_and_needs_them_all(self) -> None:
        from gpu_tables import speedup_table

        ours = [timed("default", 1), timed("deterministic", 0.1)]
        self.assertIn("| 1.50 | 2.0: missed", speedup_table(ours, [timed("eager", 9), timed("graph", 1.5)]))
        self.assertIn("| 3.00 | 2.0: met", speedup_table(ours, [timed("eager", 9), timed("graph", 3)]))
        self.assertIn("2.0: open", speedup_table(ours, [timed("eager", 9)]))


unittest.main()
