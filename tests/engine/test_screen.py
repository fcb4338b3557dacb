"""The screen of a search within a radius, forced on small data."""

import numpy as np
import pytest

import knngraph
from hard_data import normal
from knngraph.engine.radius import screen, search, verified
from radius_truth import Truth, assert_honest, with_near_copies

X = with_near_copies(3000, 260)


@pytest.fixture
def chosen(monkeypatch, device):
    """The number of columns that each search chose for its screen."""
    monkeypatch.setattr(screen, "LEAST_QUERIES", 0)
    monkeypatch.setitem(screen.LEAST_PRODUCTS, device, 0)
    columns, calibrate = [], verified.VerifiedSearch.calibrate

    def recording(self, radius):
        params = calibrate(self, radius)
        columns.append(params.columns)
        return params

    monkeypatch.setattr(verified.VerifiedSearch, "calibrate", recording)
    return columns


@pytest.mark.parametrize(
    ("algo", "has_base"), [("exact", False), ("ivf-flat", False), ("ivf-flat", True)]
)
@pytest.mark.parametrize("few", [20, 1000, 10_000])
def test_a_screen_loses_no_match(device, chosen, monkeypatch, algo, has_base, few):
    """Four groups crowd the screen, and the two large ones even crowd a roomy screen. One group of
    each size still matches in the later columns.

    `few` decides whether the screen is never roomy, roomy on a second try, or roomy at once.
    """
    monkeypatch.setattr(screen, "MAY_BE_CROWDED", 0.4)
    monkeypatch.setattr(search, "FEW_QUERIES", few)
    x, random = X.copy(), np.random.default_rng(0)
    for start, size in (0, 80), (160, 280):
        x[start : start + size] = x[start] + 0.01 * normal(random, size, 260)
        x[start + size : start + 2 * size, :200] = x[start + size, :200]
    against = x[::2] if has_base else None
    flags = {"radius": 1.2, "against": against, "algo": algo, "device": device}
    truth = Truth(x, 1.2, against=against)
    kept, paired = knngraph.dedup(x, **flags), knngraph.pairs(x, **flags)
    assert chosen == [64, 64]
    assert_honest(truth.recall_of_dedup(kept), kept)
    assert_honest(truth.recall_of_pairs(paired), paired)


@pytest.mark.parametrize(("constant_columns", "columns"), [(64, 128), (128, None)])
def test_columns_that_tell_no_rows_apart_do_not_count(device, chosen, constant_columns, columns):
    x = X.copy()
    x[:, :constant_columns] = 1
    result = knngraph.pairs(x, radius=1.2, device=device)
    assert chosen == [columns]
    assert_honest(Truth(x, 1.2).recall_of_pairs(result), result)


def test_rows_that_agree_only_in_their_first_columns_get_a_wider_screen(device, chosen):
    """Such rows are far apart, so a query's nearest rows do not reveal them."""
    x = normal(np.random.default_rng(0), 3000, 260)
    x[:, :64] = 0.1 * x[np.arange(3000) % 30, :64]
    assert not len(knngraph.pairs(x, radius=0.4, algo="exact", device=device).rows)
    assert chosen == [128]


def test_inner_products_get_no_screen(device, chosen):
    knngraph.pairs(X, radius=-200, metric="inner-product", device=device)
    assert chosen == [None]
