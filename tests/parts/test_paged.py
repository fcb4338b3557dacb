"""What is computed a block or a part at a time equals what the backend gives on the whole."""

import numpy as np
import pytest

import knngraph
import sets
from knngraph.backends.protocol import Codes
from knngraph.data.arrays import spans, to_host
from knngraph.engine.partition import partition
from knngraph.engine.quantize import quantize
from knngraph.engine.space import Space
from knngraph.parts import optimize, paged, steps
from knngraph.parts.table import Table
from knngraph.parts.vectors import Form, Vectors

N, D, MEMORY = 3000, 12, 400_000


def in_pieces(array):
    pieces = np.split(to_host(array), [700, 701, 2000])
    return Table([0, 700, 701, 2000, N], pieces.__getitem__)


@pytest.fixture
def x(xp):
    return xp.asarray(np.random.default_rng(0).integers(0, 3, (N, D)), np.float32)  # many ties


@pytest.fixture
def vectors(backend, x):
    return Vectors(backend, in_pieces(x), N, Form("float32", D, False, False), MEMORY // 8, None)


def assert_equal(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(to_host(ours), to_host(theirs))


@pytest.mark.parametrize("few_probes", [1, paged.FEW_PROBES])
@pytest.mark.parametrize("layout", ["decode", "pack", "view"])
@pytest.mark.parametrize("keep", [7, 400])
def test_scan(backend, xp, x, vectors, layout, keep, few_probes, monkeypatch):
    monkeypatch.setattr(paged, "FEW_PROBES", few_probes)
    random, space = np.random.default_rng(1), Space(backend, x, "euclidean")
    parts, ours, whole, lazy = (
        partition(space, 40, random),
        paged.PagedBackend(backend, MEMORY),
        x,
        vectors,
    )
    if layout == "decode":
        whole = quantize(space, parts, None, random)
        lazy = Codes(whole.codebook, in_pieces(whole.codes), in_pieces(whole.lengths))
    probes = np.array([random.permutation(len(parts.lists))[:6] for _ in range(200)], np.int32)
    probes[:, 1:][random.random((200, 5)) < 0.3] = -1
    rows, probes = xp.asarray(random.permutation(N)[:200], np.int32), xp.asarray(probes)
    assert_equal(
        ours.scan(vectors, rows, getattr(ours, layout)(lazy, parts.lists), probes, keep, False),
        backend.scan(x, rows, getattr(backend, layout)(whole, parts.lists), probes, keep, False),
    )


def test_refine(backend, xp, x, vectors):
    candidates = xp.asarray(np.random.default_rng(1).integers(-1, N, (N, 20)), np.int32)
    rows, ours = xp.arange(N, dtype=np.int32), paged.PagedBackend(backend, MEMORY // 4)
    assert_equal(
        ours.refine(vectors, rows, vectors, candidates, 20, "euclidean", True),
        backend.refine(x, rows, x, candidates, 20, "euclidean", True),
    )


@pytest.mark.parametrize("metric", ["euclidean", "inner-product"])  # the latter has hubs
def test_pruned_and_reverse_edges_cross_the_borders(in_parts, backend, metric, monkeypatch):
    def merge(site, part):
        rows, span = site.space.rows, site.parts[part]
        pruned = backend.prune(site.stored("search", "ids", rows), 8, rows)
        own = site.xp.sort(site.rows_of(part))
        assert_equal(
            [site.stored("prune", "ids", own), optimize._incoming(site, span, 8)],
            [pruned[own], backend.reverse(pruned)[own]],
        )
        checked.append(part)
        return optimize.merge(site, part)

    checked, x = [], sets.manifold(5000, 16)
    x[:50] *= 3
    monkeypatch.setitem(steps.STEPS, "merge", merge)
    assert isinstance(in_parts(x, 8, kind="search", metric=metric), knngraph.Graph)
    assert len(checked) >= 5


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 64, 65, 1000, 4097])
def test_the_ring_passes_every_place_once(n):
    onward = np.concatenate([optimize._ring(span, n) for span in spans(n, 300)])
    visited = [0]
    for _ in range(n):
        visited.append(onward[visited[-1]])
    assert visited[-1] == 0
    assert sorted(visited[1:]) == list(range(n))
