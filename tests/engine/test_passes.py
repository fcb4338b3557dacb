"""The probes of a search within a radius, with parameters that calibration would seldom choose."""

import numpy as np
import pytest

import knngraph
from hard_data import normal
from knngraph.engine import centres, state
from knngraph.engine.radius import passes, verified
from knngraph.engine.radius.params import RadiusParams
from knngraph.engine.radius.recall import Recall
from radius_truth import Truth


@pytest.fixture
def force(monkeypatch):
    """Fixes the parameters, and keeps the verification from widening them."""

    def fix(**fields):
        search = verified.VerifiedSearch
        monkeypatch.setattr(search, "calibrate", lambda _, radius: RadiusParams(radius, **fields))
        monkeypatch.setattr(search, "_measure", lambda *_: Recall(1.0, 1.0, 1.0))

    return fix


@pytest.mark.parametrize("most_ranked", [8, passes.MOST_RANKED])
@pytest.mark.parametrize("is_dense", [False, True])
def test_later_passes_reach_every_list_within_the_margin(
    device, force, monkeypatch, is_dense, most_ranked
):
    """A match's centre is at most twice the radius farther than the nearest, so none is missed."""
    random = np.random.default_rng(0)
    x = normal(random, 2500, 8)
    x[:150] = x[0] + 0.1 * normal(random, 150, 8)
    monkeypatch.setattr(passes, "MOST_RANKED", most_ranked)
    force(margin=2.6, ranked=2, is_dense=is_dense)
    flags, truth = {"radius": 1.3, "algo": "ivf-flat", "device": device}, Truth(x, 1.3)
    assert truth.recall_of_dedup(knngraph.dedup(x, **flags)) == 1
    assert truth.recall_of_pairs(knngraph.pairs(x, **flags)) == 1


def test_a_row_probes_its_own_list_even_if_another_centre_is_nearer(device, force, monkeypatch):
    def table_of_wrong_centres(self, step):
        return centres.CentreTable(self.base, self.array(step, "centres")[::-1].copy())

    x = normal(np.random.default_rng(0), 2500, 8)
    x[1::2] = x[::2] * np.float32(1 + 1e-6)
    monkeypatch.setattr(state.State, "assigning_table", table_of_wrong_centres)
    force(margin=0, ranked=4)
    result = knngraph.dedup(x, radius=1e-4, algo="ivf-flat", device=device)
    assert np.mean(result.duplicate_of[1::2] == np.arange(0, 2500, 2)) > 0.99
