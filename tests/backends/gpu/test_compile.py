"""Every kernel compiles, for each architecture, on a machine without a GPU."""

from importlib.resources import files

import pytest

pytest.importorskip("cupy")

from cuda.pathfinder import find_nvidia_header_directory
from cupy.cuda import nvrtc

from knngraph.backends.gpu.kernels import DOUBLE, options, source
from knngraph.backends.gpu.tiling import choose_tiling, padded_width

FLOAT = {"REAL": "float", "ALIGNED": 1, "SMALLEST_RADIUS": "0x1p-100f"}
NARROW = {
    "WIDTH": 128,
    "CHUNK": 64,
    "STAGES": 4,
    "RESIDENT": 1,
    "BLOCKS_PER_SM": 2,
    "FP8": 0,
}
WIDE = {
    "WIDTH": 960,
    "CHUNK": 32,
    "STAGES": 4,
    "RESIDENT": 0,
    "BLOCKS_PER_SM": 2,
    "FP8": 0,
}
VARIANTS = {
    "distinct.cu": [{}],
    "encode.cu": [FLOAT | {"WIDTH": 2}, DOUBLE | {"WIDTH": 40}],
    "invert.cu": [{}],
    "lists.cu": [FLOAT, DOUBLE],
    "merge.cu": [{}],
    "panel.cu": [FLOAT | {"FP8": 0}, DOUBLE | {"FP8": 0}],
    "probes.cu": [{}],
    "prune.cu": [{"ID": "int"}, {"ID": "i64"}],
    "refine.cu": [
        FLOAT | {"ID": "int", "METRIC": "EUCLIDEAN"},
        DOUBLE | {"ID": "i64", "METRIC": "INNER_PRODUCT"},
    ],
    "reverse.cu": [{}],
    "rows.cu": [{}],
    "scan.cu": [
        FLOAT | NARROW | {"MODE": "FILTER", "INNER": 0},
        FLOAT | WIDE | {"MODE": "NEAREST", "INNER": 0},
        DOUBLE | WIDE | {"MODE": "DENSE", "INNER": 1},
    ],
    "scan_direct.cu": [FLOAT | {"INNER": 0}, DOUBLE | {"INNER": 1}],
    "select.cu": [{}],
    "survey.cu": [FLOAT, DOUBLE],
    "totals.cu": [{}],
}


def test_no_kernel_is_left_out():
    shipped = {path.name for path in (files("knngraph") / "cuda").iterdir()}
    assert {name for name in shipped if name.endswith(".cu")} == set(VARIANTS)


@pytest.mark.parametrize(
    ("file", "architecture"),
    [(file, sm) for file in VARIANTS for sm in ("sm_80", "sm_90")] + [("scan.cu", "sm_90a")],
)
def test_kernel_compiles(file, architecture):
    include = find_nvidia_header_directory("cudart")
    flags = [f"-arch={architecture}", f"-I{include}", "-default-device"]
    variants = VARIANTS[file]
    if architecture != "sm_80" and "FP8" in variants[0]:
        variants = [*variants, variants[0] | {"FP8": 1}]
    for macros in variants:
        program = nvrtc.createProgram(source(file), file, [], [])
        try:
            nvrtc.compileProgram(program, [*flags, *options(macros)])
        except nvrtc.NVRTCError:
            pytest.fail(nvrtc.getProgramLog(program))
        assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")


@pytest.mark.parametrize("kilobytes", [99, 163, 227])
def test_every_width_has_a_tiling_that_fits(kilobytes):
    for d in [*range(1, 1100), 4096, 16384]:
        width = padded_width(d)
        tiling = choose_tiling(width, 2, kilobytes << 10, (kilobytes + 1) << 10)
        assert width % tiling.chunk == 0
        assert tiling.shared_bytes <= (kilobytes - 18) << 10
