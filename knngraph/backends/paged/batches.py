"""Cuts a table of ids into batches whose rows fit in memory, and numbers those rows from 0."""

from collections.abc import Iterator

import numpy as np

from knngraph.data.arrays import Array, namespace

AIM = 0.85
"""The next batch is sized to name this share of the most, so that few batches have to be redone."""


def batches_of_rows(
    rows: Array | None, table: Array, n: int, most: int
) -> Iterator[tuple[slice, Array, Array]]:
    """Batches in which `table`, and `rows` if given, name at most `most` of the n rows.

    Each batch comes with the rows that it names and with every row's slot among those, or -1.
    The named rows rise, so ties are broken as they would be among all the rows.
    """
    xp, start, size = namespace(table), 0, max(1, min(len(table), most))
    slots = xp.full(n + 1, -1, np.int32)
    while start < len(table):
        batch, is_named = slice(start, start + size), xp.zeros(n + 1, np.bool_)
        is_named[table[batch]] = True
        if rows is not None:
            is_named[rows[batch]] = True
        named = xp.flatnonzero(is_named[:n]).astype(np.int32)
        if (count := len(named)) <= most or size == 1:
            slots[named] = xp.arange(count, dtype=np.int32)
            yield batch, named, slots
            slots[named], start = -1, start + size
        size = max(1, min(most, int(size * min(2, AIM * most / max(count, 1)))))


def renamed(ids: Array, names: Array) -> Array:
    """`names[ids]`, with -1 left as it is."""
    result = names[ids]
    result |= ids >> 31
    return result
