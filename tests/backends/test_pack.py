from dataclasses import replace

import numpy as np
import pytest

from backend_cases import (
    MAGNITUDES,
    all_scores,
    clustered,
    make_packed,
    residuals,
    rounding_slack,
    true_scores,
)

either_score = pytest.mark.parametrize("inner", [False, True])


def check_bounds(backend, queries, x, lists, inner):
    scores = all_scores(backend, queries, make_packed(backend, "pack", x, lists), lists, inner)
    queries, x = (each[:, : lists.centres.shape[1]] for each in (queries, x))
    truth = true_scores(queries, x[lists.rows], inner)
    assert (scores <= truth).all()
    assert inner or (scores >= 0).all()
    lengths = np.linalg.norm(residuals(x, lists), axis=1)
    shortfall = truth - scores if inner else truth**2 - scores**2
    assert (shortfall <= rounding_slack(queries, lists, lengths, truth, inner) + 1e-70).all()


@either_score
@pytest.mark.parametrize("d", [3, 40, 128, 200, 1000])
def test_scores_are_tight_lower_bounds(backend, d, inner):
    x, lists = clustered([0, 1, 33, 0, 530 if d < 1000 else 70], d)
    check_bounds(backend, x[:25], x, lists, inner)


@pytest.mark.parametrize(
    ("columns", "d", "dtype"), [(64, 131, "f4"), (192, 400, "f4"), (64, 130, "f8")]
)
def test_narrower_centres_compare_only_the_leading_columns(backend, columns, d, dtype):
    x, lists = clustered([0, 33, 200], d, dtype)
    check_bounds(
        backend, x[:25], x, replace(lists, centres=lists.centres[:, :columns].copy()), False
    )


@pytest.mark.parametrize("magnitude", MAGNITUDES)
def test_distances_of_any_magnitude(backend, magnitude):
    x, lists = clustered([40, 90], 40, **MAGNITUDES[magnitude])
    check_bounds(backend, x[:25], x, lists, False)


@pytest.mark.parametrize("magnitude", ["large", "offset", "float64 offset"])
def test_products_of_any_magnitude(backend, magnitude):
    x, lists = clustered([40, 90], 40, **MAGNITUDES[magnitude])
    check_bounds(backend, x[:25], x, lists, True)


@either_score
def test_queries_a_million_radii_away_and_at_the_centre(backend, inner):
    x, lists = clustered([40, 90], 40)
    queries = np.vstack([x[:20] * 1e6, lists.centres, lists.centres + 1e-6, 0 * x[:1]])
    check_bounds(backend, queries, x, lists, inner)


@either_score
def test_a_spike_in_one_list_and_only_copies_of_the_centre_in_another(backend, inner):
    x, lists = clustered([40, 90], 200)
    x[lists.rows[:40]] = lists.centres[0]
    x[lists.rows[50], 7] = 1e9
    check_bounds(backend, x[lists.rows[35:55]], x, lists, inner)


@either_score
def test_rounding_errors_that_all_point_one_way(backend, inner):
    """Every column of a row is the same, so no error cancels."""
    x, lists = clustered([60], 1000)
    x[:], lists.centres[:] = x[:, :1], 0
    check_bounds(backend, x[:25], x, lists, inner)
