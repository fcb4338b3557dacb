"""Data and exact graphs for the tests of audit and repair."""

import numpy as np

import truth


def gaussian(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d), dtype="f4")


def clusters(count=10, size=150, d=16):
    return np.repeat(100 * gaussian(count, d, 1), size, 0) + gaussian(count * size, d)


def exact(x, k, metric="euclidean", with_self=False, seed=None):
    """Ids and float32 distances. A `seed` breaks ties at random, instead of by id."""
    rows = truth.comparable(x, metric)
    distances = truth.all_distances(rows, rows, metric)
    if not with_self:
        np.fill_diagonal(distances, np.inf)
    order = np.arange(len(x)) if seed is None else np.random.default_rng(seed).permutation(len(x))
    ids = order[np.argsort(distances[:, order], axis=1, kind="stable")[:, :k]]
    return ids.astype("i4"), np.take_along_axis(distances, ids, 1).astype("f4")


def answers(queries, base, k, metric="euclidean"):
    """The exact ids and float32 distances of each query's k nearest rows of the base."""
    distances = truth.all_distances(*(truth.comparable(x, metric) for x in (queries, base)), metric)
    ids = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return ids.astype("i4"), np.take_along_axis(distances, ids, 1).astype("f4")


def random_ids(n, k):
    """Distinct in each row, and never the row's own."""
    steps = np.random.default_rng(0).random((n, n - 1)).argsort()[:, :k]
    return (np.arange(n)[:, None] + 1 + steps) % n


def edited(array, at, value, dtype=None):
    array = array.astype(dtype or array.dtype)
    array[at] = value
    return array


def failed(report):
    return {check: count for check, count in report.faults.items() if count}


def finding(report, name, category="fault"):
    found = [f for f in report.findings if (f["category"], f["name"]) == (category, name)]
    assert len(found) == 1, report
    return found[0]


def names(report, category):
    return {f["name"] for f in report.findings if f["category"] == category}
