"""Packs what gpu_check.py runs, for a host that has only a driver, CUDA's libraries and Python."""

import io
import re
import subprocess
import tarfile
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOP = "tachy-gpu-check"
PROGRAMS = ["tachy", "cuda_tests", "tachy_gpu_bench", "tachy_gpu_probe", "lib/libtachy_cuda.so"]
# The C and C++ runtimes must be the host's own, and NVIDIA's libraries are gigabytes.
NOT_BUNDLED = re.compile(r"lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|cublas\w*|cud\w+|nv\w+)\.so")
LAUNCHER = """#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
exec python3 "$here/bench/gpu/gpu_check.py" --build "$here" "$@"
"""


def pip_library_folders() -> list[Path]:
    """Where NVIDIA's Python packages, which PyTorch brings, keep cuBLAS, cuDNN and NCCL."""
    spec = find_spec("nvidia")
    roots = spec.submodule_search_locations if spec is not None else None
    return [folder for root in roots or [] for folder in sorted(Path(root).glob("*/lib"))]


def libraries_of(program: Path) -> dict[str, Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE)
    return {f"lib/{name}": Path(path) for name, path in found if not NOT_BUNDLED.match(name)}


def pack(build: Path, target: Path) -> int:
    """Writes the bundle, and returns its size in bytes."""
    files = {name: build / name for name in PROGRAMS}
    for name in PROGRAMS:
        files |= libraries_of(build / name)
    # The model suite is in Python. The package is packed if it has been built.
    files |= {f"package/tachy/{file.name}": file for file in build.glob("package/tachy/*.*")}
    for pattern in ("bench/*.py", "bench/gpu/*.py", "bench/suite/*.py", "examples/python/*.py"):
        files |= {str(script.relative_to(ROOT)): script for script in ROOT.glob(pattern)}
    sources = {name: path.resolve(strict=True) for name, path in sorted(files.items())}
    with tarfile.open(target, "w:gz", compresslevel=6) as bundle:
        for name, path in sources.items():
            bundle.add(path, f"{TOP}/{name}")
        launcher = tarfile.TarInfo(f"{TOP}/gpu-check")
        launcher.size, launcher.mode = len(LAUNCHER), 0o755
        bundle.addfile(launcher, io.BytesIO(LAUNCHER.encode()))
    return target.stat().st_size
