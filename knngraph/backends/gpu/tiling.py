"""Chooses the shape of the tensor-core scan from the width and the device's shared memory."""

from dataclasses import dataclass

TILE = 128
_STATIC_SHARED = 14 * 1024 + 128  # the kernel's queues, visitors and biases
_RESERVED_PER_BLOCK = 1024


def padded_width(d: int) -> int:
    step = 32 if d <= 256 else 64
    return -(-d // step) * step


@dataclass(frozen=True)
class Tiling:
    """The macros of `cuda/scan.cu`."""

    chunk: int
    stages: int
    resident: bool
    blocks_per_multiprocessor: int

    def shared_bytes(self, width: int) -> int:
        ring = self.stages * self.chunk
        return 2 * TILE * (ring + (width if self.resident else ring))


def choose_tiling(width: int, shared_per_block: int, shared_per_multiprocessor: int) -> Tiling:
    """The first that fits. Two blocks a multiprocessor come first: one multiplies while the other
    gathers its queries or sifts its scores."""
    chunk = 64 if width % 64 == 0 else 32
    preferred = [
        *([Tiling(width, 2, True, 2)] if width <= 128 else []),
        Tiling(chunk, 4, True, 2),
        Tiling(32, 4, True, 2),
        Tiling(chunk, 4, True, 1),
        Tiling(32, 4, False, 2),
    ]
    for tiling in preferred:
        share = shared_per_multiprocessor // tiling.blocks_per_multiprocessor - _RESERVED_PER_BLOCK
        if tiling.shared_bytes(width) + _STATIC_SHARED <= min(share, shared_per_block):
            return tiling
    return Tiling(32, 4, False, 1)
