import numpy as np
import pytest
from scipy.stats import chisquare

from knngraph.data.arrays import to_host
from knngraph.errors import InputError
from knngraph.sampler import WeightedSampler


class ExtremeUniforms(np.random.Generator):
    """Gives 0 and the largest value under 1, in turn."""

    def __init__(self):
        super().__init__(np.random.PCG64(0))

    def random(self, size):
        return np.resize([0.0, np.nextafter(1.0, 0.0)], size)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("size", "first"), [(2048, 1024), (2048, 0), (2048, 2044), (1_000_003, 500_000)]
)
def test_extreme_uniforms_land_on_the_outermost_positive_weights(xp, dtype, size, first):
    for seed in range(20):
        weights = np.zeros(size, dtype)
        weights[first : first + 4] = np.random.default_rng(seed).uniform(0.49, 0.51, 4)
        drawn = WeightedSampler(ExtremeUniforms()).draw(xp.asarray(weights), 2)
        assert drawn.tolist() == [first, first + 3]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("step", [1, -1])
def test_weights_that_span_sixty_decades(xp, dtype, step):
    weights = np.zeros(2 * 61 + 1, dtype)
    weights[1::2] = np.logspace(-30, 30, 61)[::step]
    edges = to_host(WeightedSampler(ExtremeUniforms()).draw(xp.asarray(weights), 2))
    drawn = to_host(WeightedSampler(0).draw(xp.asarray(weights), 100_000))
    assert (weights[edges] > 0).all()
    assert (weights[drawn] > 0).all()
    assert np.mean(drawn == weights.argmax()) == pytest.approx(0.9, abs=0.005)


@pytest.mark.parametrize("scale", [1, 1e-300, 3e307])
def test_draws_follow_the_weights_at_any_scale(xp, scale):
    weights = np.array([1, 2, 3, 4, 5])
    drawn = WeightedSampler(1).draw(xp.asarray(weights * scale), 150_000)
    assert isinstance(drawn, xp.ndarray)
    assert chisquare(np.bincount(to_host(drawn)), weights * 10_000).pvalue > 0.001


def test_successive_calls_are_independent(xp):
    sampler, weights = WeightedSampler(0), xp.ones(1_000_000, "float32")
    drawn = np.concatenate([to_host(sampler.draw(weights, 100_000)) for _ in range(100)])
    assert 0.001 < chisquare(np.bincount(drawn, minlength=len(weights))).pvalue < 0.999


def test_the_seed_decides_the_draws_on_either_device(xp):
    weights = np.random.default_rng(0).random(5000)
    on_device = xp.array(weights)
    drawn = WeightedSampler(7).draw(on_device, 1000).tolist()
    assert drawn == WeightedSampler(7).draw(weights, 1000).tolist()
    assert drawn != WeightedSampler(8).draw(weights, 1000).tolist()
    assert on_device.tolist() == weights.tolist()


def test_no_draws(xp):
    assert WeightedSampler(0).draw(xp.ones(3), 0).shape == (0,)


@pytest.mark.parametrize(
    ("weights", "count", "complaint"),
    [
        ([1, -1], 1, "not negative"),
        ([1, np.nan, 2], 1, "finite"),
        ([1, np.inf], 1, "finite"),
        ([0, 0], 1, "every weight is zero"),
        ([], 1, "at least one"),
        ([[1, 2]], 1, "vector"),
        ([1j], 1, "real"),
        ([1], -1, "count"),
        ([1], 2.5, "count"),
    ],
)
def test_bad_arguments_are_refused(xp, weights, count, complaint):
    with pytest.raises(InputError, match=complaint):
        WeightedSampler(0).draw(xp.asarray(weights), count)
