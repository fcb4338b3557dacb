"""Scores queries against tiles of narrowed residuals (see `narrowing.py`).

With a = query - centre and r = row - centre:

    squared distance  = a.a + r.r - 2 a.r
    minus dot product = -query.centre - query.r

In each, only the last part needs the integer matrix product. Both are computed as
`offset + scale * term`, where only the *term* depends on the row. The term is a float32 between
about -1 and 2, whatever the magnitude of the data. The query's bar (see `shortlist.py`) is turned
into a limit on the term, and only the rows within that limit get a full score.
"""

from typing import NamedTuple

import numpy as np

from knngraph.backends.cpu.keys import EMPTY, NO_ID, key_score, make_key
from knngraph.backends.cpu.lanes import (
    LANES,
    filled,
    lane_max,
    lane_min,
    load,
    maximum,
    minimum,
    store,
    to_float32,
)
from knngraph.backends.cpu.loops import compiled, frozen, inlined
from knngraph.backends.cpu.narrowing import (
    INT8_PEAK,
    ROUNDING,
    Format,
    narrow_to_int8,
    narrow_to_int16,
    padded_width,
)
from knngraph.backends.cpu.packing import LEAST_RADIUS, NarrowedLists, Tiles
from knngraph.backends.cpu.products import TILE_QUERIES, TILE_ROWS, multiply_int8, multiply_int16
from knngraph.backends.cpu.shortlist import Shortlists, append
from knngraph.backends.cpu.simd import aligned_zeros, count_bits, lowest_bit, prefetch
from knngraph.backends.cpu.vectors import dot
from knngraph.data.arrays import Array

GROUP = 24
"""This many queries share one pass over a list. It must be a multiple of TILE_QUERIES."""
STRETCH = 512
"""This many rows of a list are multiplied before the best of them are selected."""
UNDERFLOW = 1e-35
"""An allowance for what a term can lose to float32 underflow."""
MOST_HALVINGS = 24
"""The most steps of a bisection. Terms that these cannot separate are nearly equal in float32."""

FORMULA = np.dtype(
    [("query", "i8"), ("offset", "f8"), ("scale", "f8"), ("square", "f4"), ("cross", "f4")]
)
"""The coefficients for one query and one list. They give each row's term:

    term = square * (the row's square) - cross * (the row's reach) * (the integer product)
"""


class Scratch(NamedTuple):
    origin: Array
    words: Array
    """The narrowed queries of a group. `int16s` and `int8s` are views of the same memory."""
    int16s: Array
    int8s: Array
    formulas: Array
    products: Array
    terms: Array
    masks: Array


def scan_tiles(
    queries: Array, rows: Array, probed: Array, probing: Array, packed: NarrowedLists, inner: bool,
    best: Shortlists,
) -> None:  # fmt: skip
    words = aligned_zeros((GROUP, padded_width(queries.shape[1]) // 2), np.int32)
    scratch = Scratch(
        frozen(np.zeros_like(queries[0])),
        words,
        words.view(np.int16),
        words.view(np.uint8),
        np.zeros(GROUP, FORMULA),
        aligned_zeros((GROUP, STRETCH + TILE_ROWS), np.int32),
        aligned_zeros((STRETCH,), np.float32),
        np.empty(STRETCH // LANES, np.int64),
    )
    centres, starts = frozen(packed.lists.centres), frozen(packed.lists.starts)
    lists = centres, starts, packed.tiles, packed.format
    _scan_lists(queries, rows, probed, probing, *lists, inner, scratch, best)


@compiled
def _scan_lists(
    queries: Array, rows: Array, probed: Array, probing: Array, centres: Array, starts: Array,
    tiles: Tiles, format: Format, inner: bool, scratch: Scratch, best: Shortlists,
) -> None:  # fmt: skip
    """Group the queries that probe each list, and score a group against the list together."""
    waiting = 0
    for probe in range(len(probed)):
        index, formula = probed[probe], scratch.formulas[waiting]
        formula.query = probing[probe]
        query, centre = queries[rows[formula.query], : centres.shape[1]], centres[index]
        origin = scratch.origin if inner else centre
        if format.bounding:
            square, reach = narrow_to_int16(query, origin, scratch.int16s[waiting])
        else:
            out = scratch.int8s[waiting]
            square, reach = narrow_to_int8(query, origin, format.unit, INT8_PEAK, out)
        _set_formula(formula, query, centre, square, reach, tiles.radii[index], format, inner)
        limit = _limit(formula, best.bars[formula.query], inner)
        waiting += limit >= _least_term(formula, format.greatest_cosine * format.unit**2)
        more_queries = probe + 1 < len(probed) and probed[probe + 1] == index
        if waiting == 0 or (more_queries and waiting < GROUP):
            continue
        for start in range(starts[index], starts[index + 1], STRETCH):
            slot = tiles.slots[index] + start - starts[index]
            end = slot + min(STRETCH, starts[index + 1] - start)
            words = tiles.words[slot // TILE_ROWS : -(-end // TILE_ROWS)]
            upcoming = probing[probe + 1 :][:GROUP]
            _multiply(scratch, waiting, words, format.bounding, queries, rows, upcoming)
            squares, reaches = tiles.squares[slot:end], tiles.reaches[slot:end]
            for i in range(waiting):
                _select(scratch, i, squares, reaches, start, inner, best)
        waiting = 0


@inlined
def _set_formula(
    formula: Array, query: Array, centre: Array, square: float, reach: float, radius: float,
    format: Format, inner: bool,
) -> None:  # fmt: skip
    weight = reach if inner else 2 * reach
    size = max(weight, LEAST_RADIUS if inner else radius)
    formula.scale = radius * size
    formula.square = 0 if inner else radius / size * (1 - format.bounding * ROUNDING)
    formula.cross = weight / (size * format.unit**2)
    offset = -dot(query, centre) if inner else square
    doubt = ROUNDING * abs(offset) + UNDERFLOW * formula.scale
    if inner and format.bounding:  # Allow for cancellation in the float64 dot product.
        doubt += len(query) * 2.0**-52 * reach * np.sqrt(dot(centre, centre))
    formula.offset = offset - format.bounding * doubt


@inlined
def _least_term(formula: Array, greatest_product: float) -> float:
    """A lower bound on the terms of the list's rows. A query with a lower limit skips the list."""
    pull = formula.cross * greatest_product
    length = pull / (2 * formula.square) if pull < 2 * formula.square else 1.0
    return float(length * (formula.square * length - pull) - UNDERFLOW)


@inlined
def _limit(formula: Array, bar: int, inner: bool) -> np.float32:
    """The greatest term that can give a key below the query's bar."""
    above = np.float64(key_score(min(bar + (1 << 32), EMPTY)))
    return np.float32(((above if inner else above * above) - formula.offset) / formula.scale)


@inlined
def _score(offset: float, scale: float, term: float, inner: bool) -> float:
    value = offset + scale * term
    return value if inner else np.sqrt(max(value, 0.0))


@inlined
def _multiply(
    scratch: Scratch, waiting: int, tiles: Array, is_int16: bool, queries: Array, rows: Array,
    upcoming: Array,
) -> None:  # fmt: skip
    """Fills `scratch.products`, and meanwhile prefetches the next group's queries."""
    fetched = 0
    for tile in range(len(tiles)):
        for i in range(0, waiting, TILE_QUERIES):
            if fetched < len(upcoming):
                prefetch(queries[rows[upcoming[fetched]]])
                fetched += 1
            words, products = scratch.words[i:], scratch.products[i:, tile * TILE_ROWS :]
            if is_int16:
                multiply_int16(words, tiles[tile], products)
            else:
                multiply_int8(words, tiles[tile], products)


@inlined
def _select(
    scratch: Scratch, member: int, squares: Array, reaches: Array, start: int, inner: bool,
    best: Shortlists,
) -> None:  # fmt: skip
    """Adds the rows that pass the bar to the shortlist of one `member` of the group.

    `start` is the position of the first row.
    """
    formula, products = scratch.formulas[member], scratch.products[member]
    query, terms, masks = formula.query, scratch.terms[: len(squares)], scratch.masks
    keys, count, bar = best.keys[query], best.counts[query], best.bars[query]
    prefetch(keys[count : count + 8])
    offset, scale, square, cross = formula.offset, formula.scale, formula.square, formula.cross
    limit = _limit(formula, bar, inner)
    for at in range(0, len(terms), LANES):
        pull = to_float32(load(products, at)) * load(reaches, at) * cross
        store(terms, at, load(squares, at) * square - pull)
    passing = _mark(terms, limit, masks)
    if passing > best.keep + best.keep // 4 + 2:
        enough = _term_that_admits(terms, best.keep, limit)
        bar = min(bar, make_key(_score(offset, scale, enough, inner), NO_ID))
        passing = _mark(terms, _limit(formula, bar, inner), masks)
    # A single loop over the set bits of all the masks has only one branch to mispredict.
    current, marked_bar = np.uint64(0), bar
    for _ in range(passing):
        mask = masks[current]
        row = np.uint64((mask >> LANES) + lowest_bit(mask))
        masks[current] = mask = mask & mask - 1
        current += np.uint64(np.uint32(mask) == 0)
        key = make_key(_score(offset, scale, terms[row], inner), start + np.int64(row))
        # This is nearly always true, so the processor can run ahead without waiting for the square
        # root in `_score`.
        if key < marked_bar:
            count, bar = append(keys, count, bar, best.keep, key)
    best.counts[query], best.bars[query] = count, bar


@inlined
def _mark(terms: Array, limit: np.float32, masks: Array) -> int:
    """Counts the terms at or under `limit`, and records in `masks` which they are.

    Each run of LANES terms that has such a term gets one mask. The mask's lower 32 bits mark the
    terms, and its upper 32 bits hold the index at which the run starts.
    """
    passing, used = 0, np.uint64(0)
    for at in range(0, len(terms), LANES):
        bits = load(terms, at) <= limit
        masks[used] = at << LANES | bits
        used += np.uint64(bits != 0)
        passing += count_bits(bits)
    return passing


@inlined
def _term_that_admits(terms: Array, keep: int, limit: np.float32) -> np.float32:
    """Lowers `limit` until just over `keep` terms are at or under it."""
    least, greatest = filled(np.float32(np.inf)), filled(np.float32(-np.inf))
    for at in range(0, len(terms), LANES):
        least, greatest = minimum(least, load(terms, at)), maximum(greatest, load(terms, at))
    low, high = np.float32(lane_min(least)), min(limit, np.float32(lane_max(greatest)))
    if keep == 1:
        return low
    for _ in range(MOST_HALVINGS):
        middle, admitted = (low + high) * np.float32(0.5), 0
        for at in range(0, len(terms), LANES):
            admitted += count_bits(load(terms, at) <= middle)
        if admitted < keep:
            low = middle
        else:
            high = middle
            if admitted <= keep + keep // 8 + 2:
                break
    return high
