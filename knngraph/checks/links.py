"""The only way in which the audit follows an edge: through ids that were checked first."""

from dataclasses import dataclass

import numpy as np

from knngraph.checks.edges import BLOCK_EDGES, in_range
from knngraph.data.arrays import Array, spans

NONE = -1


@dataclass(frozen=True)
class Links:
    """Rows of ids below n. An upper layer has them only for the rows `members` (rising)."""

    n: int
    neighbors: Array
    lengths: Array | None = None
    members: Array | None = None

    @property
    def width(self) -> int:
        return int(self.neighbors.shape[1])

    def blocks(self, entries: int = BLOCK_EDGES) -> list[slice]:
        return list(spans(len(self.neighbors), entries // self.width))

    def read(self, places: slice | Array) -> tuple[Array, Array]:
        """These rows of `neighbors` as int32, with NONE for whatever is no edge; and the ids
        out of range among them, marked."""
        ids = self.neighbors[places]
        if self.lengths is None and ids.min(initial=0) >= 0 and ids.max(initial=0) < self.n:
            return ids.astype(np.int32, order="C", copy=False), np.zeros(ids.shape, bool)
        held = True if self.lengths is None else np.arange(self.width) < self.lengths[places, None]
        valid = in_range(ids, self.n)
        return np.where(held & valid, ids.astype(np.int32), NONE), held & ~valid

    def edges(self, rows: Array) -> Array:
        """A row that is no member has none."""
        if self.members is None:
            return self.read(rows)[0]
        places = np.minimum(np.searchsorted(self.members, rows), len(self.members) - 1)
        return np.where((self.members[places] == rows)[:, None], self.read(places)[0], NONE)

    def reachable_from(self, sources: Array) -> Array:
        """Marks the rows to which some path leads from `sources`."""
        seen = np.zeros(self.n + 1, bool)
        seen[NONE] = True
        pending: list[Array] = []
        found, unseen = sources, self.n
        while True:
            fresh = distinct(found[~seen.take(found)])
            fresh = fresh[fresh != NONE]
            seen[fresh] = True
            unseen -= len(fresh)
            pending += [fresh[part] for part in spans(len(fresh), BLOCK_EDGES // self.width)]
            if not (pending and unseen):
                return seen[:-1]
            found = self.edges(pending.pop())


def distinct(edges: Array) -> Array:
    """Each row sorted, with NONE in place of a repeat."""
    ordered = np.sort(edges)
    ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]] = NONE
    return ordered


def others(edges: Array, rows: Array) -> Array:
    """Each row's distinct neighbours, itself apart."""
    return distinct(np.where(edges == rows[:, None], NONE, edges))


def is_among(ids: Array, edges: Array) -> Array:
    """Marks each of `ids[i]` that `edges[i]` holds too."""
    offsets = np.arange(len(ids))[:, None] << 32
    return np.isin(ids + offsets, edges + offsets)
