"""The paths that other cards take, forced on whichever card is here."""

import numpy as np
import pytest

from backend_cases import call, clustered, make_packed, pretend_card, true_scores
from knngraph.backends.choice import choose_backend
from knngraph.progress import Progress

pytestmark = [pytest.mark.gpu, pytest.mark.racecheck]

CARDS = {
    "this card": (227, True),
    "mma.sync in 99 KB": (99, False),
    "this card's product in 99 KB": (99, True),
}


@pytest.fixture(params=CARDS)
def card(request, monkeypatch):
    pretend_card(monkeypatch, *CARDS[request.param])
    return choose_backend("gpu", Progress())


@pytest.mark.parametrize("d", [40, 128, 500])
@pytest.mark.parametrize("keep", [1, 40])
def test_scan_finds_the_nearest_rows(card, d, keep):
    x, lists = clustered([1100, 0, 300, 77], d)
    rows = lists.rows[:40].copy()
    probes = np.tile(np.arange(1 if keep == 1 else 4, dtype="i4"), (len(rows), 1))
    packed = make_packed(card, "pack", x, lists)
    ids, scores = call(card, "scan", x, rows, packed, probes, keep, False)

    truth = true_scores(x[rows], x, False)
    of_found = np.take_along_axis(truth, ids, axis=1)
    assert (scores <= of_found).all()
    np.testing.assert_allclose(scores, of_found, rtol=5e-3)
    np.testing.assert_allclose(np.sort(of_found), np.sort(truth)[:, :keep], rtol=5e-3)
