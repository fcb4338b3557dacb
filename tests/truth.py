"""What a graph must be, worked out in float64 from direct differences, with none of our code."""

import numpy as np
from scipy.spatial.distance import cdist

TIE = 1e-6
"""Distances this close, in relative terms, are one distance to float32."""


def on_host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def comparable(x, metric):
    """The rows in float64; under cosine at length 1, a zero row staying zero."""
    x = np.asarray(on_host(x), np.float64)
    if metric != "cosine":
        return x
    peaks = np.abs(x).max(axis=1, keepdims=True)
    x = x / np.where(peaks > 0, peaks, 1)
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1)


def all_distances(queries, x, metric):
    """From each query to each row, both `comparable`."""
    if metric == "euclidean":
        return cdist(queries, x)
    return (metric == "cosine") - queries @ x.T


def edge_distances(x, ids, metric, base=None):
    """From each `comparable` row to the rows of `base` (by default x) that `ids` gives for it."""
    sums, step = np.empty(ids.shape), 1 + 50_000 // (ids.shape[1] * x.shape[1])
    base = x if base is None else base
    for start in range(0, len(x), step):
        rows, ends = x[start : start + step, None], base[ids[start : start + step]]
        if metric == "euclidean":
            rows = np.subtract(ends, rows, out=ends)
        sums[start : start + step] = np.vecdot(rows, ends)
    return np.sqrt(sums) if metric == "euclidean" else (metric == "cosine") - sums


def assert_valid(graph, x):
    """Every row has distinct ids in range, none its own, at their true distances, in order."""
    assert (on_host(graph.neighbors) != np.arange(len(x))[:, None]).all(), "a row holds itself"
    assert_valid_answers(graph, x, x, graph.metric)


def assert_valid_answers(result, queries, base, metric):
    """Every query has distinct rows of the base, at their true distances, in order."""
    ids, stored = on_host(result.neighbors), on_host(result.distances)
    queries, base = comparable(queries, metric), comparable(base, metric)
    assert (ids.dtype, stored.dtype) == (np.int32, np.float32)
    assert ids.shape == stored.shape == (len(queries), ids.shape[1])
    assert ((ids >= 0) & (ids < len(base))).all(), "an id is out of range"
    assert (np.diff(np.sort(ids)) > 0).all(), "a row repeats an id"
    assert np.isfinite(stored).all(), "a distance is not finite"
    farther, tied = stored[:, 1:] > stored[:, :-1], stored[:, 1:] == stored[:, :-1]
    assert (farther | (tied & (np.diff(ids) > 0))).all(), "a row is not ordered by (distance, id)"

    true = edge_distances(queries, ids, metric, base)
    if metric == "inner-product":
        own, other = np.linalg.norm(queries, axis=1), np.linalg.norm(base, axis=1)
        allowed = 1e-4 * own[:, None] * other[ids]
    else:
        assert (stored >= 0).all(), "a distance is negative"
        allowed = 1e-6 if metric == "cosine" else 1e-4 * true
    wrong = np.abs(stored - true) > allowed
    assert not wrong.any(), f"{wrong.sum()} distances are wrong: {stored[wrong]} for {true[wrong]}"


def hit_shares(distances, ids, rounding=0):
    """Per row of `distances`, the share of its k `ids` no farther than the k-th nearest."""
    k = ids.shape[1]
    kth = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    found = np.take_along_axis(distances, ids, axis=1)
    return (found <= kth + TIE * np.abs(kth) + rounding).mean(axis=1)


def row_recalls(graph, x, rows):
    """The kNN recall of each of `rows`. A tie with the true k-th distance is a hit."""
    x, ids, rows = comparable(x, graph.metric), on_host(graph.neighbors), np.asarray(rows)
    recalls = []
    rounding = 1e-14 * (graph.metric == "cosine")  # of 1 - cosine, for parallel rows
    for batch in np.array_split(rows, 1 + len(rows) * len(x) // 20_000_000):
        distances = all_distances(x[batch], x, graph.metric)
        distances[np.arange(len(batch)), batch] = np.inf
        recalls.append(hit_shares(distances, ids[batch], rounding))
    return np.concatenate(recalls)


def query_recalls(result, queries, base, metric):
    distances = all_distances(comparable(queries, metric), comparable(base, metric), metric)
    return hit_shares(distances, on_host(result.neighbors), 1e-14 * (metric == "cosine"))


def assert_recall(graph, x, target=0.95, among=None, samples=400):
    """A sample of the rows `among` (by default all) is not significantly short of the target."""
    rows = np.random.default_rng(1).permutation(len(x) if among is None else among)
    recalls = row_recalls(graph, x, rows[:samples])
    error = recalls.std() * np.sqrt(1 / len(recalls) - 1 / len(rows))
    assert recalls.mean() + 3 * error >= target, f"recall {recalls.mean():.4f} +- {error:.4f}"


def assert_same(graph, other):
    np.testing.assert_array_equal(on_host(graph.neighbors), on_host(other.neighbors))
    np.testing.assert_array_equal(on_host(graph.distances), on_host(other.distances))
    assert graph.entry_point == other.entry_point
