"""Steps 1 to 3 in parts: check the rows, sort them into lists, and code them.

Here, as in the later steps, a function makes one piece from the pieces of earlier steps.
"""

from itertools import pairwise

import numpy as np

from knngraph.backends.protocol import Lists
from knngraph.data.arrays import Array, count_true, namespace, tally, to_host
from knngraph.engine import navigation
from knngraph.engine.centres import CentreTable
from knngraph.engine.copies import copies_to_set_aside
from knngraph.engine.knn import LEAST_TRAINING_ROWS
from knngraph.engine.partition import LONGEST, cut_lists, find_outlying, partition
from knngraph.engine.prepare import find_not_finite, prepare
from knngraph.engine.quantize import TRAINING_ROWS, train_codebook
from knngraph.engine.space import Space
from knngraph.parts.paged import block_rows, owners
from knngraph.parts.plan import TRAINING_BYTES
from knngraph.parts.site import Site
from knngraph.parts.store import Piece
from knngraph.parts.table import Table
from knngraph.parts.vectors import Form, widened
from knngraph.progress import Progress

ORDINARY, OUTLYING, COPIES = range(3)
"""The strata, in the order of the queue."""


def survey(site: Site, part: int) -> Piece:
    xp, chunk, values = site.xp, site.job.chunks()[part], site.values
    assert values is not None
    count = chunk.stop - chunk.start
    raw = Table.of(values[chunk])[xp.arange(count, dtype=np.int32)]
    x = widened(raw)
    peaks, hashes = site.backend.survey(x)
    if float(peaks.max()) == np.inf:
        count, value, row, column = find_not_finite(x, peaks)
        return {"not_finite": [count, value, chunk.start + row, column]}
    return {
        "digest": int((hashes * (2 * xp.arange(count, dtype=np.uint64) + np.uint64(1))).sum()),
        "zero_rows": count_true(peaks == 0),
        "witnesses": [chunk.start + row for row in _witnesses(x, peaks)],
        **({"raw": raw} if site.job.spooled else {}),
    }


def _witnesses(x: Array, peaks: Array) -> list[int]:
    """The few rows from which `prepare` decides what it would from all of them."""
    xp = namespace(x)
    rows = [peaks.argmax(), peaks.argmin(), xp.where(peaks > 0, peaks, np.inf).argmin()]
    if x.dtype != np.float32:
        with np.errstate(over="ignore"):
            rows.append((x.astype(np.float32) != x).view(np.int8).argmax() // x.shape[1])
    return sorted({int(row) for row in rows})


def _form(site: Site) -> Form:
    xp, (n, _), metric = site.xp, site.job.shape, site.settings.metric
    pieces = (site.store.load("survey", part) for part in range(len(site.job.chunks())))
    rows = xp.asarray([row for piece in pieces for row in piece["witnesses"]], np.int32)
    x = widened(site.raw[rows])
    peaks = site.backend.survey(x)[0]
    spaced = xp.arange(0, n, max(1, n // 64), dtype=np.int32)
    raw = site.raw[xp.concatenate([spaced, rows[xp.asarray(_witnesses(x, peaks))]])]
    model = prepare(raw, metric, site.backend, Progress()).space.x
    shifted = raw.dtype.kind in "iu" and metric == "euclidean" and float(peaks.max()) >= 2**53
    dtype = "float64" if shifted else model.dtype.name
    return Form(dtype, model.shape[1], metric == "cosine", shifted)


def train(site: Site, _: int) -> Piece:
    """The centres and the codebook, from a sample."""
    settings, plan, (n, d), form = site.settings, site.plan, site.job.shape, _form(site)
    rng = np.random.default_rng(settings.seed)
    rows = site.xp.asarray(np.sort(rng.choice(n, plan.sample_rows, replace=False)), np.int32)
    sample = Space(site.backend, site.vectors(form)[rows], settings.metric)
    site.backend.anticipate(sample.x, sample.metric)
    parts = partition(sample, plan.lists, rng)
    centres = parts.lists.centres
    piece = {
        "form": list(form),
        "centres": centres[site.xp.asarray(_near_together(to_host(centres), len(centres) // 1024))],
    }
    if n >= LEAST_TRAINING_ROWS and settings.algo in ("auto", "ivf-pq"):
        count = min(TRAINING_ROWS, plan.memory // (TRAINING_BYTES * d))
        piece["codebook"] = train_codebook(sample, parts, settings.pq_dim, rng, count)
        piece["pq_dim"] = len(piece["codebook"])
    return piece


def _near_together(points: Array, leaf: int) -> Array:
    """An order in which any run of points is compact: halved along their main axis, repeatedly."""
    if len(points) <= max(leaf, 4):
        return np.arange(len(points))
    some = points[:: len(points) // 512 + 1]
    centred = some - (middle := np.median(some[:: len(some) // 15 + 1], axis=0))
    centred /= np.abs(centred).max(axis=1, keepdims=True) + 2.0**-126
    heights = np.arange(len(some), dtype=points.dtype) - len(some) / 2
    for _ in range(4):  # einsum, since the rounding of BLAS may depend on its number of threads
        axis = np.einsum("i,ij->j", np.sign(heights), centred)
        heights = np.einsum("ij,j->i", centred, axis)
    heights = np.einsum("ij,j->i", points - middle, axis)
    halves = np.array_split(np.argsort(heights, kind="stable"), 2)
    return np.concatenate([half[_near_together(points[half], leaf)] for half in halves])


def assign(site: Site, part: int) -> Piece:
    xp, x = site.xp, site.space.x[site.job.chunks()[part]]
    table = CentreTable(site.space, xp.asarray(site.store.load("train")["centres"]))
    found = table.nearest(x, xp.arange(len(x), dtype=np.int32), 1)
    piece = {"labels": found.ids[:, 0], "residuals": found.scores[:, 0]}
    if x.shape[1] > site.job.shape[1]:
        piece["zero_rows"] = x[:, -1] != 0
    return piece | {"hashes": site.backend.survey(x)[1]}


def arrange(site: Site, _: int) -> Piece:
    """The lists, and the queue of rows that the later steps work through in parts.

    This is the one step that holds several numbers for every row, so it lets each go early.
    """
    xp, space, settings = site.xp, site.space, site.settings
    surplus = originals = xp.empty(0, np.int32)
    if copies := copies_to_set_aside(space, _column(site, "hashes"), settings):
        surplus, originals = copies.surplus, copies.kept[copies.originals]
    del copies
    piece, far = _sort_into_lists(site, surplus)
    order = piece["order"]
    piece["labels"][surplus] = piece["labels"][originals]
    piece["coded"] = "codebook" in site.store.load("train") and len(order) >= LEAST_TRAINING_ROWS
    if space.x.shape[1] > site.job.shape[1]:
        piece["zero_rows"] = _column(site, "zero_rows")
    if settings.kind == "search":
        piece |= _landmarks(site, order, surplus, originals)

    outlying = count_true(far)
    if 2 * outlying > len(order):
        far[:], outlying = False, 0
    strata = [len(order) - outlying, outlying, len(surplus)]
    queue = xp.concatenate([order[~far], order[far], surplus])
    bounds, part_strata, places = [0], [], xp.empty(len(queue), np.int32)
    for stratum, count in enumerate(strata):
        start, parts = bounds[-1], -(-count // site.plan.part_rows)
        bounds += [start + count * (part + 1) // parts for part in range(parts)]
        part_strata += parts * [stratum]
    for start, stop in pairwise(bounds):
        places[xp.sort(queue[start:stop])] = xp.arange(start, stop, dtype=np.int32)
    return piece | {
        "queue": queue, "places": places, "strata": strata, "bounds": bounds,
        "part_strata": part_strata,
    }  # fmt: skip


def _column(site: Site, name: str) -> Array:
    pieces = (site.store.load("assign", part) for part in range(len(site.job.chunks())))
    return site.xp.concatenate([site.xp.asarray(piece[name]) for piece in pieces])


def _sort_into_lists(site: Site, surplus: Array) -> tuple[Piece, Array]:
    """The lists of all rows but the `surplus`, and which of their positions are outlying."""
    xp, space, centres = site.xp, site.space, site.xp.asarray(site.store.load("train")["centres"])
    labels, residuals = _column(site, "labels"), _column(site, "residuals")
    kept = len(space) - len(surplus)
    sizes = tally(labels, len(centres)) - tally(labels[surplus], len(centres))
    far = find_outlying(space, centres, labels, residuals, sizes, kept / len(centres))
    labels[surplus] = len(centres)
    keys = labels.astype(np.int64)
    keys <<= 32
    keys |= residuals.view(np.int32)
    del labels, residuals
    order = xp.argsort(keys, kind="stable")[:kept].astype(np.int32)
    most = block_rows(site.plan.memory, space.x.row_bytes, space.x.shape[1])
    parent, starts = map(xp.asarray, cut_lists(sizes, min(kept / len(centres), most / LONGEST)))
    radii = keys[order[starts[1:] - 1]].astype(np.int32).view(np.float32)
    del keys
    labels = xp.empty(len(space), np.int32)
    labels[order] = owners(starts)
    return {
        "lists": len(parent), "centres": centres[parent], "starts": starts, "radii": radii,
        "order": order, "labels": labels,
    }, far[order]  # fmt: skip


def _landmarks(site: Site, order: Array, surplus: Array, originals: Array) -> Piece:
    """A search graph's entry point, and the edges by which it reaches the surplus copies."""
    space, rows = site.space, order[:: -(-len(order) // site.plan.sample_rows)].copy()
    sample = Space(site.backend, space.x[rows], space.metric)
    piece: Piece = {"entry_point": int(rows[navigation.entry_point(sample, space.middle)])}
    if len(surplus):
        piece["links"], firsts, root = navigation.link_copies(surplus, originals)
        piece["first_copies"] = site.xp.full(len(space), -1, np.int32)
        piece["first_copies"][originals[firsts]] = surplus[firsts]
        if len(root):
            away = sample.distances_to(space.x[root], space.metric)
            piece |= {"root": int(root[0]), "anchor": int(rows[away.argmax()])}
    return piece


def encode(site: Site, part: int) -> Piece:
    xp, lists = site.xp, site.lists
    chunk, starts = site.job.chunks(len(lists.rows))[part], to_host(lists.starts)
    first, last = starts.searchsorted([chunk.start + 1, chunk.stop]).tolist()
    starts = np.clip(starts[first - 1 : last + 1], chunk.start, chunk.stop) - chunk.start
    x = site.space.x[lists.rows[chunk]]
    own = xp.arange(len(x), dtype=np.int32)
    within = Lists(lists.centres[first - 1 : last], xp.asarray(starts), own, lists.longest)
    codes = site.backend.encode(x, within, xp.asarray(site.store.load("train")["codebook"]))
    return {"codes": codes.codes, "lengths": codes.lengths}
