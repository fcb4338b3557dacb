"""Kinds of data that break kNN graph builders. Each recipe takes a generator and a row count."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import sets


class Case(NamedTuple):
    make: Callable
    rows: int = 20_000
    metric: str = "euclidean"
    k: int = 15

    def data(self, most_rows=None):
        return self.make(np.random.default_rng(0), min(self.rows, most_rows or self.rows))


def normal(random, n, d):
    return random.standard_normal((n, d), dtype="f4")


def apart(random, n, gap, dtype):
    x = normal(random, n, 32).astype(dtype)
    x[: n // 2] += gap
    return x


def clusters(random, n, count, d, spacing, spread):
    centres = spacing * normal(random, count, d)
    x = np.repeat(centres, n // count, axis=0)
    return x + spread * normal(random, *x.shape)


def one_row_repeated(random, n):
    x = normal(random, n, 32)
    x[random.random(n) < 0.3] = x[0]
    return x


def some_zero_rows(random, n):
    x = normal(random, n, 256)
    x[::100] = 0
    return x


def unequal_lengths(random, n):
    return normal(random, n, 32) * random.lognormal(0, 1, (n, 1))


def filled(random, n, value):
    """One value in 200 is missing, and marked by a huge number."""
    x = sets.manifold(n, 24)
    x[random.random(x.shape) < 0.005] = value
    return x


def lattice(_random, n):
    side = round(n ** (1 / 3))
    return np.indices((side, side, side)).reshape(3, -1).T.astype("f4")


def sparse_counts(random, n):
    return random.poisson(3, (n, 120)).astype("f4") * (random.random((n, 120)) < 0.03)


def of_width(d, rows):
    return Case(lambda r, n: normal(r, n, d), rows)


CASES = {
    "squares overflow": Case(lambda r, n: 1e20 * normal(r, n, 200)),
    "fp16 overflow": Case(lambda r, n: (255 * r.random((n, 64))).astype("f2"), 5000),
    "offset": Case(lambda r, n: normal(r, n, 32) + 1e4),
    "offset in float64": Case(lambda r, n: normal(r, n, 32).astype("f8") + 1e9),
    "clouds apart": Case(lambda r, n: apart(r, n, 1e5, "f4")),
    "clouds apart in float64": Case(lambda r, n: apart(r, n, 1e9, "f8")),
    "tight clusters": Case(lambda r, n: clusters(r, n, 5, 10, 8, 0.001), 10_000),
    "no structure": of_width(128, 50_000),
    "twins": Case(lambda r, n: np.tile(normal(r, n // 2, 16), (2, 1)), 10_000),
    "groups of copies": Case(lambda r, n: np.repeat(normal(r, n // 200, 768), 200, axis=0), 8000),
    "one row repeated": Case(one_row_repeated),
    "zero rows, cosine": Case(some_zero_rows, 5000, "cosine"),
    "unequal lengths, cosine": Case(unequal_lengths, 5000, "cosine"),
    "unequal lengths, inner product": Case(unequal_lengths, 5000, "inner-product"),
    "large k": Case(lambda r, n: normal(r, n, 16), k=500),
    "width 1": of_width(1, 20_000),
    "width 3": of_width(3, 65_537),
    "width 97": of_width(97, 10_000),
    "width 1000": of_width(1000, 5000),
    "width 4096": of_width(4096, 5000),
    "heavy tails": Case(lambda r, n: r.standard_cauchy((n, 24)).astype("f4")),
    "heavy tails, inner product": Case(
        lambda r, n: r.standard_t(2, (n, 24)), metric="inner-product"
    ),
    "fill value 1e30": Case(lambda r, n: filled(r, n, 1e30)),
    "fill value -9999, cosine": Case(lambda r, n: filled(r, n, -9999), metric="cosine"),
    "squares underflow": Case(lambda r, n: 1e-30 * normal(r, n, 16)),
    "unequal columns": Case(lambda r, n: normal(r, n, 32) * np.logspace(-8, 8, 32, dtype="f4")),
    "unequal rows": Case(
        lambda r, n: (normal(r, n, 16) * 10 ** r.uniform(-12, 12, (n, 1))).astype("f4")
    ),
    "offset, cosine": Case(lambda r, n: normal(r, n, 32) + 100, metric="cosine"),
    "near copies": Case(lambda r, n: sets.near_copies(n)),
    "lattice": Case(lattice),
    "bits": Case(lambda r, n: r.random((n, 20)) < 0.5),
    "sparse counts": Case(sparse_counts),
    "sparse counts, cosine": Case(sparse_counts, metric="cosine"),
}
