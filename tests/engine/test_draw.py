"""The samples on which a search within a radius measures its recall."""

from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import chisquare

from knngraph.engine.radius.verified import VerifiedSearch


@pytest.mark.parametrize("marked", [1000, 950, 850, 200, 30])
def test_a_sample_is_uniform_over_the_marked_rows(marked):
    search = SimpleNamespace(
        run=SimpleNamespace(settings=SimpleNamespace(seed=0)), _numbers=count()
    )
    mask = np.random.default_rng(0).permutation(1000) < marked
    samples = np.array([VerifiedSearch.draw(search, mask, 50) for _ in range(300)])
    assert samples.shape[1] == min(marked, 50)
    assert (np.diff(samples) > 0).all()
    assert mask[samples].all()
    assert chisquare(np.bincount(samples.ravel(), minlength=1000)[mask]).pvalue > 0.001
