"""A row with no neighbour is a fault in a kNN graph, and usual in a radius graph."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph, radius_neighbors_graph

from audit_cases import exact, failed, finding, gaussian, names
from knngraph import audit
from knngraph.checks.verdict import assess
from knngraph.jobs.repair.mend import repair_subject
from knngraph.jobs.sources import open_subject
from knngraph.progress import Progress

N, K = 1500, 14
X = gaussian(N, 6)
KNN = kneighbors_graph(X, K, mode="distance")
SUBSET = np.random.default_rng(0).random(N) < 0.07


def kept(matrix, is_kept):
    """The matrix with only the entries for which `is_kept(row, column, value)`."""
    entries = matrix.tocoo()
    at = is_kept(entries.row, entries.col, entries.data)
    return sparse.csr_array((entries.data[at], (entries.row[at], entries.col[at])), matrix.shape)


def empty_rows(matrix):
    off_diagonal = kept(matrix, lambda row, column, _: row != column)
    return np.flatnonzero(np.diff(off_diagonal.indptr) == 0).tolist()


LONELIEST = np.bincount(KNN.indices, minlength=N).argmin()
DAMAGED = {
    "a third emptied": kept(KNN, lambda row, *_: row % 3 > 0),
    "one emptied, to which no edge leads": kept(KNN, lambda row, *_: row != LONELIEST),
    "only self left": kept(
        KNeighborsTransformer(n_neighbors=K).fit_transform(X),
        lambda row, column, _: (row > 9) | (row == column),
    ),
    "symmetrised, then emptied": kept(KNN.maximum(KNN.T), lambda row, *_: row > 2),
    "k = 1": kept(kneighbors_graph(X, 1), lambda row, *_: row % 3 > 0),
    "no edges": sparse.csr_array((N, N)),
    "the identity": sparse.eye_array(N, format="csr"),
}


@pytest.mark.parametrize("data", [None, X], ids=["alone", "with data"])
@pytest.mark.parametrize("name", DAMAGED)
def test_emptied_rows_are_a_fault(name, data):
    report, rows = audit(DAMAGED[name], data, samples=100), empty_rows(DAMAGED[name])
    assert report.faults["empty_row"] == len(rows) > 0
    assert finding(report, "empty_row")["rows"] == rows[:100]


def test_a_column_of_own_ids_and_a_file_with_no_edges(tmp_path):
    assert failed(audit(np.arange(50)[:, None])) == {"empty_row": 50}
    assert audit(np.arange(50)[:, None], X[:50]).knn_recall["mean"] == 0
    sparse.save_npz(tmp_path / "g.npz", sparse.csr_array((50, 50)))
    assert failed(audit(tmp_path / "g.npz")) == {"empty_row": 50}


def test_a_subset_of_an_anndata(tmp_path):
    settings = {"neighbors": {"params": {"n_neighbors": K + 1, "metric": "euclidean"}}}
    cells = pytest.importorskip("anndata").AnnData(X, obsp={"distances": KNN}, uns=settings)[SUBSET]
    cells.copy().write_h5ad(tmp_path / "cells.h5ad")
    rows = empty_rows(cells.obsp["distances"])
    assert len(rows) > SUBSET.sum() / 4
    for graph in (tmp_path / "cells.h5ad", cells.obsp["distances"]):
        assert audit(graph).faults["empty_row"] == len(rows)


LATTICE = np.vstack([np.indices((60, 60)).reshape(2, -1).T, [[99, 99]]])
SOUND = {
    "radius": (radius_neighbors_graph(X, 1.2, mode="distance"), X),
    "radius with self": (radius_neighbors_graph(X, 1.2, mode="distance", include_self=True), X),
    "radius that joins only pairs": (radius_neighbors_graph(X, 0.45), X),
    "radius on a lattice": (radius_neighbors_graph(LATTICE, 1.1), LATTICE),
    "kNN cut at a radius": (kept(KNN, lambda _row, _column, distance: distance < 1.3), X),
}


@pytest.mark.parametrize("name", SOUND)
def test_rows_with_nothing_within_the_radius_are_an_observation(name):
    matrix, x = SOUND[name]
    assert audit(matrix).passed
    report = audit(matrix, x, min_recall=1, samples=300)
    assert report.passed
    assert finding(report, "empty_row", "observation")["rows"] == empty_rows(matrix)[:100]


@pytest.mark.parametrize("matrix", [KNN.maximum(KNN.T), KNN.minimum(KNN.T)], ids=["or", "and"])
def test_a_symmetrised_graph_passes(matrix):
    report = audit(matrix, X, samples=300)
    assert report.passed
    assert "short_rows" not in names(report, "observation")


def test_shortened_rows_count_against_the_recall():
    matrix = kept(KNN, lambda row, _, distance: (row >= 75) | (distance == KNN.data[row * K]))
    report = audit(matrix, X, samples=N)
    assert report.knn_recall["mean"] == pytest.approx(1 - 75 * (K - 1) / (N * K))
    assert finding(report, "short_rows", "observation")["rows"] == list(range(75))


def recording_k(matrix, x):
    subject = open_subject(matrix, x)
    return subject.with_graph(replace(subject.graph, recorded_k=K))


def test_a_recorded_k_holds_even_for_a_symmetric_graph():
    matrix = KNN.maximum(KNN.T)[SUBSET][:, SUBSET]
    report = assess(recording_k(matrix, X[SUBSET]), Progress())[1]
    assert failed(report) == {"empty_row": len(empty_rows(matrix)), "low_recall": 1}
    assert f"records k = {K}" in finding(report, "empty_row")["message"]


def test_repair_fills_a_subset_to_the_recorded_k():
    mended = repair_subject(recording_k(KNN[SUBSET][:, SUBSET], X[SUBSET]), Progress())
    np.testing.assert_array_equal(mended.neighbors, exact(X[SUBSET], K)[0])
