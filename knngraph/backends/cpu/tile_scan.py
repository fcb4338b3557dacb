"""Scores queries against tiles of narrowed residuals.

With a = |query - centre| and r = |row - centre|, the squared distance is a^2 + r^2 - 2 a r cos, and
minus the dot product is -query.centre - |query| r cos. Only the cosine comes from the int16
product. Both are `offset + scale * term`: the term is a float32 between -1 and 2 whatever the
data's magnitude, and only rows whose term passes the query's bar are given a score.
"""

from typing import NamedTuple

import numpy as np

from knngraph.backends.cpu.keys import EMPTY, NO_ID, key_score, make_key
from knngraph.backends.cpu.loops import compiled, frozen, inlined
from knngraph.backends.cpu.packing import LEAST_RADIUS, Int16Lists, Tiles
from knngraph.backends.cpu.shortlist import Shortlists, offer
from knngraph.backends.cpu.simd import (
    MASK_BITS,
    TILE_QUERIES,
    TILE_ROWS,
    aligned_zeros,
    lowest_bit,
    mask_at_most,
    multiply_tile,
    prefetch,
)
from knngraph.backends.cpu.vectors import UNIT, dot, narrow
from knngraph.data.arrays import Array

GROUP = 24
"""Queries that share one pass over a list: a multiple of TILE_QUERIES."""
STRETCH = 512
"""Rows multiplied before any is selected."""
ROUNDING = 2.0**-21
"""Covers the few float32 roundings that any part of a score goes through."""
UNDERFLOW = 1e-35
"""Covers what a term loses to float32's limited range."""

FORMULA = np.dtype(
    [("query", "i8"), ("offset", "f8"), ("scale", "f8"), ("square", "f4"), ("cross", "f4")]
)
"""For one probe: term = length * (square * length - cross * (product + allowance))."""


class Scratch(NamedTuple):
    origin: Array
    narrowed: Array
    pairs: Array
    """`narrowed`, two columns at a time."""
    formulas: Array
    products: Array
    terms: Array


def scan_tiles(
    queries: Array, probed: Array, probing: Array, packed: Int16Lists, inner: bool,
    best: Shortlists,
) -> None:  # fmt: skip
    pairs = np.zeros((GROUP, packed.tiles.directions.shape[1]), np.int32)
    scratch = Scratch(
        frozen(np.zeros_like(queries[0])),
        pairs.view(np.int16),
        pairs,
        np.zeros(GROUP, FORMULA),
        aligned_zeros((GROUP, STRETCH + TILE_ROWS), np.int32),
        aligned_zeros((STRETCH,), np.float32),
    )
    centres, starts = frozen(packed.lists.centres), frozen(packed.lists.starts)
    tiles, bounding = packed.tiles, packed.bounding
    _scan_lists(queries, probed, probing, centres, starts, tiles, bounding, inner, scratch, best)


@compiled
def _scan_lists(
    queries: Array, probed: Array, probing: Array, centres: Array, starts: Array, tiles: Tiles,
    bounding: bool, inner: bool, scratch: Scratch, best: Shortlists,
) -> None:  # fmt: skip
    """Group the queries that probe each list, and score a group against the list together."""
    moved = np.sqrt(queries.shape[1]) / 2  # rounding moves each column by 1/2 at most
    error = 2 * UNIT * moved + moved * moved + 2 * ROUNDING * UNIT**2
    allowance = np.float32(bounding * error)
    waiting = 0
    for probe in range(len(probed)):
        index, formula = probed[probe], scratch.formulas[waiting]
        formula.query = probing[probe]
        query, centre = queries[formula.query], centres[index]
        length = narrow(query, scratch.origin if inner else centre, scratch.narrowed[waiting])
        _set_formula(formula, query, centre, length, tiles.radii[index], bounding, inner)
        limit = _limit(formula, best.bars[formula.query], inner)
        waiting += limit >= _least_term(formula, UNIT**2 + 2 * error)
        more_queries = probe + 1 < len(probed) and probed[probe + 1] == index
        if waiting == 0 or (more_queries and waiting < GROUP):
            continue
        first, last = tiles.slots[index], tiles.slots[index + 1]
        for slot in range(first, last, STRETCH):
            end, start = min(slot + STRETCH, last), starts[index] + slot - first
            directions = tiles.directions[slot // TILE_ROWS : end // TILE_ROWS]
            _multiply(scratch, waiting, directions, queries, probing[probe + 1 :][:GROUP])
            for i in range(waiting):
                _select(scratch, i, tiles.lengths[slot:end], start, allowance, inner, best)
        waiting = 0


@inlined
def _set_formula(
    formula: Array, query: Array, centre: Array, length: float, radius: float, bounding: bool,
    inner: bool,
) -> None:  # fmt: skip
    weight = length if inner else 2 * length
    size = max(weight, LEAST_RADIUS if inner else radius)
    formula.scale = radius * size
    formula.square = 0 if inner else radius / size * (1 - bounding * ROUNDING)
    formula.cross = weight / size / UNIT**2
    offset = -dot(query, centre) if inner else length * length
    doubt = ROUNDING * abs(offset) + UNDERFLOW * formula.scale
    if inner:  # the float64 sum may have cancelled
        doubt += len(query) * 2.0**-52 * length * np.sqrt(dot(centre, centre))
    formula.offset = offset - bounding * doubt


@inlined
def _least_term(formula: Array, greatest_product: float) -> float:
    """No row of the list has a smaller term, so a query whose limit is lower can skip the list."""
    pull = formula.cross * greatest_product
    length = pull / (2 * formula.square) if pull < 2 * formula.square else 1.0
    return float(length * (formula.square * length - pull) - UNDERFLOW)


@inlined
def _limit(formula: Array, bar: int, inner: bool) -> np.float32:
    """No greater term gives a key under the query's bar."""
    above = np.float64(key_score(min(bar + (1 << 32), EMPTY)))
    return np.float32(((above if inner else above * above) - formula.offset) / formula.scale)


@inlined
def _score(offset: float, scale: float, term: float, inner: bool) -> float:
    value = offset + scale * term
    return value if inner else np.sqrt(max(value, 0.0))


@inlined
def _multiply(
    scratch: Scratch, waiting: int, directions: Array, queries: Array, upcoming: Array
) -> None:
    """Fill `scratch.products`, and meanwhile fetch the next group's queries."""
    fetched = 0
    for tile in range(len(directions)):
        for i in range(0, waiting, TILE_QUERIES):
            if fetched < len(upcoming):
                prefetch(queries[upcoming[fetched]])
                fetched += 1
            multiply_tile(
                scratch.pairs[i:], directions[tile], scratch.products[i:, tile * TILE_ROWS :]
            )


@inlined
def _select(
    scratch: Scratch, member: int, lengths: Array, start: int, allowance: float, inner: bool,
    best: Shortlists,
) -> None:  # fmt: skip
    """Offer one member of the group the rows that pass its bar. The first is at `start`."""
    formula, products, terms = scratch.formulas[member], scratch.products[member], scratch.terms
    query = formula.query
    keys, count, bar = best.keys[query], best.counts[query], best.bars[query]
    prefetch(keys[count : count + 8])
    offset, scale, square, cross = formula.offset, formula.scale, formula.square, formula.cross
    limit = _limit(formula, bar, inner)
    passing = np.int32(0)
    for i in range(len(lengths)):
        term = lengths[i] * (square * lengths[i] - cross * (np.float32(products[i]) + allowance))
        terms[i] = term
        passing = np.int32(passing + (term <= limit))
    if passing == 0:
        return
    if passing > best.keep + best.keep // 4 + 2:
        enough = _term_that_admits(terms[: len(lengths)], best.keep, min(limit, np.float32(2)))
        bar = min(bar, make_key(_score(offset, scale, enough, inner), NO_ID))
        limit = _limit(formula, bar, inner)
    for at in range(0, len(lengths), MASK_BITS):
        mask = mask_at_most(terms, at, limit)
        if len(lengths) - at < MASK_BITS:
            mask &= (1 << len(lengths) - at) - 1
        while mask:
            row = np.uint32(at + lowest_bit(mask))
            mask &= mask - 1
            key = make_key(_score(offset, scale, terms[row], inner), start + row)
            count, bar = offer(keys, count, bar, best.keep, key)
    best.counts[query], best.bars[query] = count, bar


@inlined
def _term_that_admits(terms: Array, keep: int, high: np.float32) -> np.float32:
    """Lower `high` until little more than `keep` terms are at or under it."""
    low = np.float32(-1)
    for _ in range(24):
        middle = (low + high) * np.float32(0.5)
        admitted = np.int32(0)
        for i in range(len(terms)):
            admitted = np.int32(admitted + (terms[i] <= middle))
        if admitted < keep:
            low = middle
        else:
            high = middle
            if admitted <= keep + keep // 8 + 2:
                break
    return high
