"""The Python package on the simulator."""

import os
import shutil
import subprocess
import sys


def test_auto_leaves_a_faulty_gpu_and_finds_pips_cudnn_on_the_path(tmp_path):
    cudnn = tmp_path / "packages/nvidia/cudnn/lib/libcudnn.so.9"
    cudnn.parent.mkdir(parents=True)
    shutil.copy(os.environ["CUDNN_LIBRARY"], cudnn)
    program = """
import sys
sys.path.insert(0, sys.argv[1])
import numpy, tachy
tachy.WideResNet(10, 1).fit(numpy.ones((4, 3, 8, 8), "uint8"), numpy.arange(4), max_steps=1, batch_size=4)
print(open("/proc/self/maps").read())
"""
    faulty = {"TACHY_SIMULATOR_DEFECT": "products", "XDG_CACHE_HOME": str(tmp_path)}
    finished = subprocess.run(
        [sys.executable, "-B", "-c", program, tmp_path / "packages"],
        env=os.environ | faulty,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stderr
    assert "running on the CPU, since cuda:0 failed its self-test" in finished.stderr
    assert str(cudnn.resolve()) in finished.stdout
