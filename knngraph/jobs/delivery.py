"""The last stage of a search: checks every row, and returns the rows or writes them to a file."""

import os
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from knngraph.checks.structure import ROW_CHECKS, count_in_rows, count_unreachable
from knngraph.data.arrays import Array, staged, to_host
from knngraph.engine.distances import finish_distances
from knngraph.engine.state import State, queries_name
from knngraph.errors import AuditError
from knngraph.formats.answers import Writer
from knngraph.formats.blocks import Blocks, RowBlock
from knngraph.formats.h5arrays import open_array
from knngraph.formats.output import atomic_output
from knngraph.parts.runner import Runner


class Output(NamedTuple):
    path: Path
    write: Writer


def collect(
    run: Runner, summary: dict[str, Any], xp: Any, entry_point: int | None = None
) -> tuple[Array, Array]:
    """Returns the ids and the distances. Arrays on the GPU stay there unless `xp` is NumPy."""
    _check_inputs(run)
    with run.stage("audit"):
        arrays = run.here().apply(_collect, entry_point)
    summary["seconds"] = run.clock.seconds()
    neighbors, distances = map(to_host, arrays) if xp is np else arrays
    return neighbors, distances


def write(
    run: Runner, summary: dict[str, Any], output: Output, entry_point: int | None = None
) -> None:
    if run.plan.resident:
        blocks = Blocks.of(*collect(run, summary, None, entry_point))
        run.progress.stage("write")
        with atomic_output(output.path) as draft:
            output.write(draft, blocks, summary)
        return
    _check_inputs(run)
    run.progress.stage("audit")
    summary["seconds"] = run.clock.seconds()
    # The draft's name includes this token, so a resumed run finds the draft that a killed run left.
    token = f"{zlib.crc32(os.fsencode(str(run.task.folder))):08x}-"
    with atomic_output(output.path, token) as draft:
        summary |= run.executor.apply(_stream, Output(draft, output.write), summary, entry_point)


def _check_inputs(run: Runner) -> None:
    with run.stage("verify"):
        run.check_inputs()


def _collect(state: State, entry_point: int | None) -> tuple[Array, Array]:
    if state.plan.resident:
        for _ in _audited_blocks(state):
            pass
        neighbors, distances = (state.tables[state.last_step, n] for n in ("ids", "distances"))
    else:
        neighbors, distances = (np.empty(_shape(state), dtype) for dtype in (np.int32, np.float32))
        for rows, ids, stored in _audited_blocks(state):
            neighbors[rows], distances[rows] = staged(ids), staged(stored)
    if entry_point is not None:
        _require_no_faults({"unreachable": count_unreachable(neighbors, entry_point)})
    return neighbors, distances


def _stream(
    state: State, output: Output, summary: dict[str, Any], entry_point: int | None
) -> dict[str, Any]:
    """Checks and writes the rows a block at a time, and returns the summary that the file holds.

    The time to write is counted as part of the audit's time.
    """
    start = time.perf_counter()

    def timed_blocks() -> Iterator[RowBlock]:
        yield from _audited_blocks(state)
        summary["seconds"]["audit"] = time.perf_counter() - start

    output.path.write_bytes(b"")  # A worker that died may have written part of the file.
    output.write(output.path, Blocks(_shape(state), timed_blocks), summary)
    if entry_point is not None:
        with h5py.File(output.path) as file:
            unreachable = count_unreachable(open_array(file["neighbors"]), entry_point)
        _require_no_faults({"unreachable": unreachable})
    return summary


def _shape(state: State) -> tuple[int, int]:
    return len(state.queries), state.settings.degree or 0


def _audited_blocks(state: State) -> Iterator[RowBlock]:
    """Yields the finished rows in the order of the queries.

    If any row has a fault, raises `AuditError` after the last block.
    """
    faults = Counter[str]()
    for span in state.task.chunks_of(queries_name(state.task)):
        rows = state.queries.rows[span]
        ids, distances = (
            state.tables[state.last_step, name][span]
            if state.plan.resident
            else state.finished(state.last_step, name, rows)
            for name in ("ids", "distances")
        )
        finish_distances(state.base, state.queries, rows, ids, distances)
        first_row = span.start if state.skip_self else None
        counts = count_in_rows(ids, distances, first_row, len(state.base))
        faults.update(dict(zip(ROW_CHECKS, counts, strict=True)))
        yield RowBlock(span, ids, distances)
    _require_no_faults(faults)


def _require_no_faults(faults: dict[str, int]) -> None:
    if found := [f"{count:,} {check}" for check, count in faults.items() if count]:
        raise AuditError(
            f"the result failed its own audit ({', '.join(found)}), so it was discarded. "
            "This is a bug in knngraph or a hardware failure. Try another --device."
        )
