import numpy as np
import pytest

from knngraph.data.arrays import to_host
from knngraph.data.dataset import Dataset
from knngraph.data.metrics import EUCLIDEAN
from knngraph.engine.indexing import build_index
from knngraph.engine.kmeans import USUAL, kmeans
from knngraph.engine.partition import LONGEST
from knngraph.engine.prepare import prepare
from knngraph.engine.space import Space
from knngraph.engine.state import BASE
from knngraph.jobs.start import start
from knngraph.parts.resources import Resources
from knngraph.progress import Progress
from knngraph.settings import Settings

N = 6000


def gaussian(n, d=40, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d), dtype="f4")


def spiked():
    x = gaussian(N)
    x[np.arange(600), np.arange(600) % 40] = np.random.default_rng(1).uniform(1e3, 1e6, 600)
    return x


SHAPES = {
    "spikes": spiked,
    "groups of copies": lambda: np.repeat(gaussian(6), N // 6, axis=0),
    "a dense core": lambda: np.vstack([gaussian(5500) * np.float32(1e-6), gaussian(500)]),
    "heavy tails": lambda: np.random.default_rng(0).standard_cauchy((N, 40)).astype("f4"),
}


def arranged(device, x):
    """The record of the lists, on the host. So high a k keeps every copy in them."""
    settings = Settings(1024, "knn", algo="ivf-flat", device=device, n_lists=60)
    with start({BASE: Dataset(x)}, settings, Resources(), Progress()) as run:
        prepare(run)
        build_index(run)
        record = run.executor.apply(lambda state: state.store.load("arrange"))
    return {name: to_host(value) for name, value in record.items()}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_row_is_in_one_list_of_bounded_length(device, shape):
    lists = arranged(device, SHAPES[shape]())
    rows, sizes = lists["rows"], np.diff(lists["starts"])
    assert (np.sort(rows) == np.arange(N)).all()
    assert 0 < sizes.min() <= sizes.max() == lists["longest"] <= LONGEST * N / 60
    assert (lists["labels"][rows] == np.repeat(np.arange(len(sizes)), sizes)).all()


def test_spiked_rows_are_outlying_and_drag_no_ordinary_centre(device):
    x = spiked()
    lists = arranged(device, x)
    assert (lists["is_outlying"] == (lists["rows"] < 600)).all()
    assert np.linalg.norm(x - lists["centres"][lists["labels"]], axis=1)[600:].max() < 12


def test_seeding_stops_when_every_distance_is_zero(backend):
    space = Space(backend, backend.xp.full((500, 40), 3, "f4"), EUCLIDEAN)
    centres = to_host(kmeans(space, space.rows, 30, np.random.default_rng(0), USUAL))
    assert 1 <= len(centres) <= 30
    assert (centres == 3).all()
