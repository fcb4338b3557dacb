"""Compiles every kernel for one GPU, and prints what came out. `test_compile.py` runs this.

Usage: compile_all.py CAPABILITY [FOLDER OF ANOTHER NVRTC]
"""

import ctypes
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

if len(sys.argv) > 2:  # CuPy uses whichever NVRTC is loaded already.
    ctypes.CDLL(os.path.join(sys.argv[2], "libnvrtc.so.12"))

from cupy.cuda import nvrtc

from knngraph.backends.gpu.availability import architecture_for
from knngraph.backends.gpu.compiler import compile_cubin
from knngraph.backends.gpu.kernels import DOUBLE, Hardware
from knngraph.backends.gpu.tiling import choose_tiling, padded_width

KILOBYTES_PER_BLOCK = {80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}
"""From the table of compute capabilities in CUDA's programming guide."""
FLOAT = {"REAL": "float", "ALIGNED": 1, "SMALLEST_RADIUS": "0x1p-100f"}
VECTORS = [FLOAT, DOUBLE]
WITHOUT_MACROS = (
    "distinct", "invert", "merge", "probes", "reverse", "rows", "select", "totals", "two_way"
)  # fmt: skip


def scans(card):
    """A scan for each shape of tiling that some width gets. The other macros take turns."""
    shapes = {}
    for value_bytes in {card.decoded_bytes, 2}:
        for width in sorted({padded_width(d) for d in range(1, 16_385)}):
            tiling = choose_tiling(
                width, value_bytes, card.shared_per_block, card.shared_per_multiprocessor
            )
            shapes.setdefault(tiling._replace(width=0, shared_bytes=0), tiling)
    turns = (
        cycle(["FILTER", "MINIMA", "NEAREST"]),
        cycle([0, 1]),
        cycle([FLOAT, DOUBLE, FLOAT, FLOAT | {"ALIGNED": 0}, FLOAT]),
    )
    return [
        tiling.macros() | vectors | {"MODE": mode, "INNER": inner}
        for tiling, mode, inner, vectors in zip(shapes.values(), *turns, strict=False)
    ]


def variants(card):
    return {
        **{f"{name}.cu": [{}] for name in WITHOUT_MACROS},
        "encode.cu": [FLOAT | {"WIDTH": 2}, DOUBLE | {"WIDTH": 40}],
        "encode_pairs.cu": VECTORS,
        "lists.cu": VECTORS,
        "occlusion.cu": [FLOAT],
        "pack.cu": [FLOAT | {"FP8": int(card.decoded_bytes == 1)}, DOUBLE | {"FP8": 0}],
        "prune.cu": [{"ID": "int"}],
        "refine.cu": [
            FLOAT | {"ID": "int", "INNER": 0, "UNIT_ROWS": 1},
            DOUBLE | {"ID": "i64", "INNER": 1, "UNIT_ROWS": 0},
        ],
        "scan.cu": scans(card),
        "scan_direct.cu": [FLOAT | {"INNER": 0}, DOUBLE | {"INNER": 1}],
        "survey.cu": VECTORS,
    }


def main(capability):
    architecture, shared = architecture_for(capability), KILOBYTES_PER_BLOCK[capability] << 10
    files = variants(Hardware("", 1, shared, shared + 1024, architecture)) if architecture else {}
    jobs = [(file, architecture, macros) for file in files for macros in files[file]]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        cubins = list(pool.map(compile_cubin, *zip(*jobs, strict=True))) if jobs else []
    compiled = [
        job[0] for job, cubin in zip(jobs, cubins, strict=True) if cubin.startswith(b"\x7fELF")
    ]
    print(
        json.dumps(
            {
                "nvrtc": nvrtc.getVersion(),
                "target": architecture,
                "jobs": len(jobs),
                "compiled": compiled,
            }
        )
    )


main(int(sys.argv[1]))
