"""Every kernel compiles through the product's own path, on a machine without a GPU."""

import json
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

pytest.importorskip("cupy")

from knngraph import MachineError
from knngraph.backends.gpu import compiler
from knngraph.backends.gpu.tiling import choose_tiling, padded_width

OLDEST_NVRTC = {80: "12.0", 86: "12.0", 89: "12.0", 90: "12.0", 100: "12.8", 120: "12.8"}


@pytest.fixture
def compile_all(tmp_path):
    def run(capability, version):
        command = [sys.executable, Path(__file__).with_name("compile_all.py"), str(capability)]
        environment = os.environ | {"CUPY_CACHE_DIR": str(tmp_path), "CUDA_CACHE_DISABLE": "1"}
        if version:
            folder = Path(sys.prefix, f"nvrtc-{version}/nvidia/cuda_nvrtc/lib")
            if not folder.exists():
                pytest.skip("`make test` installs the older NVRTCs")
            command, environment["LD_LIBRARY_PATH"] = [*command, folder], str(folder)
        result = json.loads(subprocess.check_output(command, env=environment))
        assert version in (None, "{}.{}".format(*result["nvrtc"]))
        return result

    return run


@pytest.mark.parametrize("nvrtc", ["newest", "oldest"])
@pytest.mark.parametrize("capability", OLDEST_NVRTC)
def test_every_kernel_and_tiling_compiles(compile_all, capability, nvrtc):
    result = compile_all(capability, OLDEST_NVRTC[capability] if nvrtc == "oldest" else None)
    assert result["target"] == ("sm_90a" if capability == 90 else f"sm_{capability}")
    assert len(result["compiled"]) == result["jobs"]
    shipped = {path.name for path in (files("knngraph") / "cuda").iterdir()}
    assert set(result["compiled"]) == {name for name in shipped if name.endswith(".cu")}


def test_an_nvrtc_that_is_older_than_the_gpu_has_no_target(compile_all):
    assert compile_all(120, "12.0")["target"] is None


def test_a_cached_kernel_is_reused_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    cubin = compiler.compile_cubin("rows.cu", "sm_80", {})
    (cached,) = tmp_path.iterdir()
    cached.write_bytes(cached.read_bytes()[:-100])
    assert compiler.compile_cubin("rows.cu", "sm_80", {}) == cubin
    monkeypatch.delattr(compiler, "_run_nvrtc")
    assert compiler.compile_cubin("rows.cu", "sm_80", {}) == cubin


def test_a_shape_that_the_scan_cannot_take_does_not_compile():
    macros = choose_tiling(128, 2, 99 << 10, 100 << 10).macros() | {"CHUNK": 96}
    macros |= {"REAL": "float", "ALIGNED": 1, "SMALLEST_RADIUS": 0, "MODE": "DENSE", "INNER": 0}
    with pytest.raises(MachineError, match="a tile is a whole number of slabs"):
        compiler.compile_cubin("scan.cu", "sm_80", macros)


@pytest.mark.parametrize("kilobytes", [99, 163, 227])
def test_every_width_has_a_tiling_that_fits(kilobytes):
    for d in [*range(1, 1100), 4096, 16384]:
        width = padded_width(d)
        tiling = choose_tiling(width, 2, kilobytes << 10, (kilobytes + 1) << 10)
        assert width % tiling.chunk == 0
        assert tiling.shared_bytes <= (kilobytes - 18) << 10
