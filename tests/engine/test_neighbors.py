from dataclasses import replace

import numpy as np
import pytest

import knngraph
from knngraph.data.arrays import to_host
from knngraph.engine import neighbors
from knngraph.engine.recall import Estimate
from truth import assert_valid, row_recalls


@pytest.fixture
def x():
    rng = np.random.default_rng(0)
    return (rng.standard_normal((8000, 8)) @ rng.standard_normal((8, 40))).astype("f4")


def test_a_calibration_that_is_wrong_is_caught_on_fresh_rows(device, x, monkeypatch):
    tuned_on, verified_on = [], []
    verify = neighbors.NeighborTable._verify

    class Optimistic(neighbors.Calibration):
        def effort(self):
            tuned_on.extend(to_host(self._sample.rows))
            effort = super().effort()
            return replace(effort, probes=effort.probes // 3, reach=None)

    def recording(self, sample, rows):
        verified_on.append(to_host(sample.rows))
        return verify(self, sample, rows)

    monkeypatch.setattr(neighbors, "Calibration", Optimistic)
    monkeypatch.setattr(neighbors.NeighborTable, "_verify", recording)
    graph = knngraph.build(x, 15, kind="knn", device=device)

    assert_valid(graph, x)
    assert graph.summary["algo"] == "ivf-pq"
    assert row_recalls(graph, x, np.arange(0, 8000, 4)).mean() >= 0.95
    assert len(verified_on) > 1
    assert min(map(len, verified_on)) >= 500
    used = np.concatenate([tuned_on, *verified_on])
    assert len(np.unique(used)) == len(used)


@pytest.mark.parametrize("share_of_bad_rows", [0.0005, 0.005, 0.05])
def test_the_interval_covers_a_mean_that_rests_on_rare_bad_rows(share_of_bad_rows):
    rng = np.random.default_rng(0)
    recalls = np.where(rng.random(100_000) < share_of_bad_rows, 0.2, 1.0)
    intervals = [
        Estimate.of(rng.choice(recalls, 600, replace=False), len(recalls)).interval()
        for _ in range(400)
    ]
    assert np.mean([each["low"] <= recalls.mean() <= each["high"] for each in intervals]) >= 0.9


def test_strata_are_weighted_by_their_rows():
    pooled = Estimate.pooled([Estimate(900, 1.0, 0.0), Estimate(100, 0.5, 0.1)])
    assert (pooled.mean, pooled.error) == pytest.approx((0.95, 0.01))
