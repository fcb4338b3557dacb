"""Where finished pieces of work are kept: in memory, or in files that carry a checksum.

A piece maps names to arrays, and to facts that JSON can hold. Its file is a line of JSON, the
arrays, and a CRC-32 of all that, its name, and its origin: a word on the data that it came from.
"""

import functools
import json
import math
import mmap
import secrets
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from knngraph.data.arrays import to_host

Piece = dict[str, Any]

ALIGNMENT, CHECKSUM_BYTES = 64, 4
MOST_OPEN_FILES = 200


def facts_of(piece: Piece) -> Piece:
    return {name: value for name, value in piece.items() if not getattr(value, "ndim", 0)}


class Memory:
    def __init__(self) -> None:
        self._pieces: dict[tuple[str, int], Piece] = {}

    def holds(self, step: str, part: int, origin: str = "") -> bool:
        return (step, part) in self._pieces

    def load(self, step: str, part: int = 0) -> Piece:
        return self._pieces[step, part]

    def save(self, step: str, part: int, piece: Piece, origin: str = "") -> None:
        self._pieces[step, part] = piece


class Folder:
    """The files whose names bear `token`. No other file in the folder is ever touched."""

    def __init__(self, path: Path, token: str) -> None:
        self.path, self.token, self._prefix = path, token, f"knngraph-{token}-"
        self._mapped = functools.lru_cache(MOST_OPEN_FILES)(_read)

    def file(self, step: str, part: int = 0) -> Path:
        return self.path / f"{self._prefix}{step}-{part}.part"

    def files(self) -> list[Path]:
        return [
            path for end in ("part", "draft") for path in self.path.glob(f"{self._prefix}*.{end}")
        ]

    def holds(self, step: str, part: int, origin: str = "") -> bool:
        path = self.file(step, part)
        if not path.exists() or path.stat().st_size <= CHECKSUM_BYTES:
            return False
        content, checksum = _map(path), zlib.crc32((path.name + origin).encode())
        checksum = zlib.crc32(memoryview(content)[:-CHECKSUM_BYTES], checksum)
        return content[-CHECKSUM_BYTES:] == checksum.to_bytes(CHECKSUM_BYTES)

    def load(self, step: str, part: int = 0) -> Piece:
        return self._mapped(self.file(step, part))

    def save(self, step: str, part: int, piece: Piece, origin: str = "") -> None:
        """Nothing is forced to the disk: whatever a power cut loses, the checksum notices."""
        path, facts = self.file(step, part), facts_of(piece)
        arrays = {name: to_host(value) for name, value in piece.items() if name not in facts}
        layout = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
        header = json.dumps([facts, layout], default=lambda number: number.item()) + "\n"
        draft = path.with_suffix(f".{secrets.token_hex(4)}.draft")
        checksum = zlib.crc32((path.name + origin).encode())
        try:
            with draft.open("wb") as file:
                for block in (
                    header.encode(),
                    *(a.ravel().view(np.uint8) for a in arrays.values()),
                ):
                    for data in (block, bytes(-len(block) % ALIGNMENT)):
                        file.write(data)
                        checksum = zlib.crc32(data, checksum)
                file.write(checksum.to_bytes(CHECKSUM_BYTES))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def clear(self) -> None:
        self._mapped.cache_clear()
        for path in self.files():
            path.unlink(missing_ok=True)


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _read(path: Path) -> Piece:
    content = _map(path)
    facts, layout = json.loads(content.readline())
    piece, end = dict(facts), content.tell()
    for name, (dtype, shape) in layout.items():
        start = end + -end % ALIGNMENT
        piece[name] = np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
        end = start + piece[name].nbytes
    return piece
