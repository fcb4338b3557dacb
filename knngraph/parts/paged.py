"""A backend for `Vectors`: it loads what each operation needs, a block at a time.

Every result is the one that the backend inside would give on the whole data, so the stages run on
it unchanged. They never give `scan` ceilings, so it takes none.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from knngraph.backends.protocol import Backend, Codes, Found, Lists, Panel, Refined
from knngraph.data.arrays import Array, namespace, spans, tally, to_host
from knngraph.engine.space import Space
from knngraph.parts.vectors import Vectors
from knngraph.settings import MetricName

Answer = TypeVar("Answer", Found, Refined)

LIST_PADDING = {"cpu": 16, "gpu": 128}  # rows, to fill a list's last tile
NEAR_PROBES, FEW_PROBES = 8, 512


class Unloaded(NamedTuple):
    """A panel that is laid out only when some of its lists are scanned."""

    lists: Lists
    source: Vectors | Codes
    lay_out: Callable[[Any, Lists], Panel]


def block_rows(memory: int, stored_bytes: int, d: int, value_bytes: int = 2) -> int:
    """How many rows, of `stored_bytes` each, are laid out for the scan at a time."""
    return memory // 4 // (stored_bytes + value_bytes * max(d, 32) + 40)


@dataclass(frozen=True)
class PagedSpace(Space):
    """Every batch loads the lists that it probes, so batches are as large as memory allows."""

    k: int

    def batch_rows(self, bytes_per_row: int) -> int:
        merging, loaded = 8 * self.k, self.x.row_bytes * (self.x.whole is None)
        return int(
            0.45 * cast(PagedBackend, self.backend).memory / (bytes_per_row + merging + loaded)
        )


class PagedBackend:
    def __init__(self, backend: Backend, memory: int) -> None:
        self._backend, self.memory = backend, memory
        self._loaded: tuple[Array, Array] | None = None
        """The last rows to be loaded as queries, which a scan needs again after ranking them."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def release(self) -> None:
        self._loaded = None

    def decode(self, codes: Codes, lists: Lists) -> Panel:
        return Unloaded(lists, codes, self._backend.decode)

    def pack(self, x: Array, lists: Lists) -> Panel:
        pack = self._backend.pack
        return Unloaded(lists, x, pack) if isinstance(x, Vectors) else pack(x, lists)

    def view(self, x: Array, lists: Lists) -> Panel:
        view = self._backend.view
        return Unloaded(lists, x, view) if isinstance(x, Vectors) else view(x, lists)

    def scan(
        self, queries: Array, rows: Array, panel: Panel, probes: Array, keep: int, inner: bool
    ) -> Found:
        scan = self._scan_blocks if isinstance(panel, Unloaded) else self._backend.scan
        return self._by_batch(
            lambda x, own, batch: scan(x, own, panel, probes[batch], keep, inner), queries, rows
        )

    def refine(
        self, queries: Array, rows: Array, base: Array, candidates: Array, k: int,
        metric: MetricName, skip_own: bool,
    ) -> Refined:  # fmt: skip
        refine = functools.partial(self._backend.refine, k=k, metric=metric, skip_own=skip_own)
        if not isinstance(base, Vectors):
            return self._by_batch(
                lambda x, own, batch: refine(x, own, base, candidates[batch]), queries, rows
            )
        assert queries is base
        if base.whole is not None:
            return refine(base.whole, rows, base.whole, candidates)
        self.release()
        room = self.memory // 3
        if self.name == "gpu":  # where each further batch sends many of the same rows again
            tables = len(rows) * (12 * candidates.shape[1] + 16 * k)
            room = max(self.memory // 4, 2 * self.memory // 3 - tables)
        answers, most = [], room // base.row_bytes
        for batch, names, slots in neighbourhoods(rows, candidates, len(base), most):
            x = base[names]
            best = refine(x, slots[rows[batch]], x, slots[candidates[batch]])
            del x
            answers.append(best._replace(ids=renamed(best.ids, names)))
        return _joined(answers)

    def _by_batch(
        self, answer: Callable[[Array, Array, slice], Answer], queries: Array, rows: Array
    ) -> Answer:
        x = queries.whole if isinstance(queries, Vectors) else queries
        if x is not None:
            return answer(x, rows, slice(None))
        most, own = self.memory // 5 // queries.row_bytes, self.xp.arange
        if not (self._loaded and self._loaded[0] is rows):
            self.release()
        if len(rows) > most:
            return _joined([
                answer(queries[rows[batch]], own(len(rows[batch]), dtype=np.int32), batch)
                for batch in spans(len(rows), most)
            ])  # fmt: skip
        self._loaded = self._loaded or (rows, queries[rows])
        return answer(self._loaded[1], own(len(rows), dtype=np.int32), slice(None))

    def _scan_blocks(
        self, x: Array, rows: Array, panel: Any, probes: Array, keep: int, inner: bool
    ) -> Found:
        """Until the end, the ids are positions, since those break the scan's ties."""
        xp, take, lists, shape = self.xp, self.take, panel.lists, (len(rows), keep)
        best = Found(xp.full(shape, -1, np.int32), xp.full(shape, np.inf, np.float32))
        starts = to_host(lists.starts)
        for turn, chosen in enumerate(self._blocks(panel, probes, np.diff(starts))):
            numbers = np.full(len(lists) + 1, -1, np.int32)
            numbers[chosen] = np.arange(len(chosen))
            visitors, visits = self._visits(take(xp.asarray(numbers), probes), len(chosen))
            block, positions = self._load(panel, chosen, starts)
            ceilings = take(best.scores[:, -1], visitors) if turn else None
            found = self._backend.scan(
                x, take(rows, visitors), block, visits, keep, inner, ceilings
            )
            del block, visits
            self._merge(best, visitors, found, positions)
            del found
        return best._replace(ids=renamed(best.ids, lists.rows))

    def _blocks(self, panel: Unloaded, probes: Array, sizes: Array) -> Iterator[Array]:
        """The lists that `probes` names, in groups that fit. The first has those that most rows
        are near, so that it leaves the others little to add."""
        probed = self.xp.zeros(len(sizes) + 1, np.bool_)
        probed[probes] = True
        pending, source = np.flatnonzero(to_host(probed[:-1])), panel.source
        demand = tally(probes[:, :NEAR_PROBES].ravel(), len(sizes) + 1)
        pending = pending[np.argsort(-demand[pending], kind="stable")]
        d = panel.lists.centres.shape[1]
        if isinstance(source, Codes):
            most = block_rows(self.memory, len(source.codebook), d, self.decoded_bytes)
        else:
            most = block_rows(self.memory, source.row_bytes, d)
        while len(pending):
            ends = np.cumsum(sizes[pending] + LIST_PADDING[self.name])
            chosen, pending = np.split(pending, [max(1, int(ends.searchsorted(most)))])
            yield np.sort(chosen)

    def _visits(self, probes: Array, lists: int) -> tuple[Array, Array]:
        """The rows with any probe that is not -1, and their probes with such a one first."""
        xp, (count, width) = self.xp, probes.shape
        if min(width, lists) <= FEW_PROBES:  # the scan is quickest with no gaps between them
            nobody = xp.full(count, -1, np.int32)
            probes = self._backend.first_distinct(probes, nobody, lists, min(width, lists))
        else:
            columns = xp.where(probes >= 0, xp.arange(width, dtype=np.int32), np.int32(width - 1))
            first = xp.arange(count), columns.min(axis=1)
            probes[first], probes[:, 0] = -1, probes[first]
        visitors = xp.flatnonzero(probes[:, 0] >= 0)
        return visitors, self.take(probes, visitors)

    def _load(self, panel: Unloaded, chosen: Array, starts: Array) -> tuple[Panel, Array]:
        """Some lists laid out, with their rows numbered from 0, and those rows' positions."""
        xp, take, source, sizes = self.xp, self.take, panel.source, np.diff(starts)[chosen]
        packed = np.append(0, np.cumsum(sizes))
        own = xp.arange(int(packed[-1]), dtype=np.int32)
        shifts = xp.asarray((starts[chosen] - packed[:-1]).astype(np.int32))
        positions = own + take(shifts, owners(xp.asarray(packed)))
        centres = take(panel.lists.centres, xp.asarray(chosen))
        lists = Lists(centres, xp.asarray(packed), own, int(sizes.max()))
        if isinstance(source, Codes):
            codes = Codes(source.codebook, source.codes[positions], source.lengths[positions])
            return panel.lay_out(codes, lists), positions
        return panel.lay_out(source[take(panel.lists.rows, positions)], lists), positions

    def _merge(self, best: Found, rows: Array, found: Found, positions: Array) -> None:
        """Take `found`, whose ids are places in `positions`, into these rows of `best`."""
        gained, keep = self.xp.flatnonzero(found.ids[:, 0] >= 0), best.ids.shape[1]
        entries = 2**15 if self.name == "cpu" else max(2**20, found.ids.size // 4)
        for batch in spans(len(gained), entries // keep):
            ids, scores = (self.take(table, gained[batch]) for table in found)
            own = self.take(rows, gained[batch])
            held = Found(*(self.take(table, own) for table in best))
            merged = self.merge(held, Found(renamed(ids, positions), scores))
            for table, values in zip(best, merged, strict=True):
                self.put(table, own, values)


def owners(starts: Array) -> Array:
    """The list of each position, where no list is empty."""
    xp = namespace(starts)
    firsts = xp.zeros(int(starts[-1]), np.int32)
    firsts[starts[1:-1]] = 1
    return xp.cumsum(firsts, dtype=np.int32, out=firsts)


def neighbourhoods(
    rows: Array, table: Array, n: int, most: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Batches in which `rows` and their entries in `table` name at most `most` rows. Each comes
    with those names, rising so that ties keep their order, and every row's slot in them or -1."""
    xp, start, size = namespace(rows), 0, min(len(rows), most)
    slots = xp.full(n + 1, -1, np.int32)
    while start < len(rows):
        batch, named = slice(start, start + size), xp.zeros(n + 1, np.bool_)
        named[rows[batch]] = named[table[batch]] = True
        names = xp.flatnonzero(named[:n]).astype(np.int32)
        if (count := len(names)) <= most or size == 1:
            slots[names] = xp.arange(count, dtype=np.int32)
            yield batch, names, slots
            slots[names], start = -1, start + size
        size = max(1, int(size * min(2, 0.85 * most / count)))


def renamed(ids: Array, names: Array) -> Array:
    """`names[ids]`, with -1 left as it is."""
    result = names[ids]
    result |= ids >> 31
    return result


def _joined(answers: list[Answer]) -> Answer:
    if len(answers) == 1:
        return answers[0]
    return type(answers[0])(*map(namespace(answers[0].ids).concatenate, zip(*answers, strict=True)))
