import numpy as np
import pytest

from knngraph.data.arrays import to_host
from knngraph.engine.kmeans import kmeans
from knngraph.engine.partition import LONGEST, partition
from knngraph.engine.space import Space

N = 6000


def gaussian(n, d=40, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d), dtype="f4")


def spiked():
    x = gaussian(N)
    x[np.arange(600), np.arange(600) % 40] = np.random.default_rng(1).uniform(1e3, 1e6, 600)
    return x


SHAPES = {
    "spikes": spiked,
    "all equal": lambda: np.ones((N, 40), "f4"),
    "a dense core": lambda: np.vstack([gaussian(5500) * np.float32(1e-6), gaussian(500)]),
    "heavy tails": lambda: np.random.default_rng(0).standard_cauchy((N, 40)).astype("f4"),
}


def split(backend, x, n_lists=60):
    space = Space(backend, backend.xp.asarray(x), "euclidean")
    return partition(space, n_lists, np.random.default_rng(0))


@pytest.mark.parametrize("shape", SHAPES)
def test_every_row_is_in_one_list_of_bounded_length(backend, shape):
    parts = split(backend, SHAPES[shape]())
    rows, sizes = to_host(parts.lists.rows), np.diff(to_host(parts.lists.starts))
    assert (np.sort(rows) == np.arange(N)).all()
    assert 0 < sizes.min() <= sizes.max() == parts.lists.longest <= LONGEST * N / 60
    assert (to_host(parts.labels)[rows] == np.repeat(np.arange(len(sizes)), sizes)).all()


def test_spiked_rows_are_outlying_and_drag_no_ordinary_centre(backend):
    x = spiked()
    parts = split(backend, x)
    assert (to_host(parts.outlying) == (np.arange(N) < 600)).all()
    centres = to_host(parts.lists.centres)[to_host(parts.labels)]
    assert np.linalg.norm(x - centres, axis=1)[600:].max() < 12


def test_seeding_stops_when_every_distance_is_zero(backend):
    space = Space(backend, backend.xp.full((500, 40), 3, "f4"), "euclidean")
    centres = to_host(kmeans(space, space.rows, 30, np.random.default_rng(0)))
    assert 1 <= len(centres) <= 30
    assert (centres == 3).all()
