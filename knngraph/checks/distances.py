"""What a graph's stored values mean, and whether they are right."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from knngraph.checks.links import NONE
from knngraph.checks.space import Space
from knngraph.data.arrays import Array
from knngraph.settings import MetricName

FLOAT32 = np.finfo(np.float32)


@dataclass(frozen=True)
class Form:
    """One way in which libraries write a metric's values."""

    metric: MetricName
    name: str
    to_score: Callable[[Array], Array]
    falling: bool = False
    """Larger values are nearer."""


def _square(values: Array) -> Array:
    return values * np.abs(values)  # a negative distance stays wrong


OUR_FORMS: dict[MetricName, Form] = {
    "euclidean": Form("euclidean", "Euclidean distances", _square),
    "cosine": Form("cosine", "cosine distances", lambda v: 2 * v),
    "inner-product": Form("inner-product", "negated dot products", lambda v: v),
}
FORMS = (
    OUR_FORMS["euclidean"],
    Form("euclidean", "squared Euclidean distances", lambda v: v),
    Form("euclidean", "negated Euclidean distances", lambda v: _square(-v), falling=True),
    Form("euclidean", "negated squared Euclidean distances", lambda v: -v, falling=True),
    OUR_FORMS["cosine"],
    Form("cosine", "cosine similarities", lambda v: 2 - 2 * v, falling=True),
    Form("cosine", "Euclidean distances between rows scaled to length 1", _square),
    Form("cosine", "squared Euclidean distances between rows scaled to length 1", lambda v: v),
    OUR_FORMS["inner-product"],
    Form("inner-product", "dot products (similarities)", lambda v: -v, falling=True),
    Form("inner-product", "1 minus the dot product", lambda v: v - 1),
)


def is_filler(values: Array) -> Array:
    """NaN, infinity, or the largest float, which libraries write for a missing neighbour."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape, bool)
    largest = min(FLOAT32.max, np.finfo(values.dtype).max)
    sizes = np.abs(values)
    return ~(sizes < np.finfo(values.dtype).max) | (sizes == largest)


def is_wrong(
    form: Form, space: Space, rows: Array, edges: Array, values: Array, scores: Array, strict: bool
) -> Array:
    """Marks the values that are not their `scores`. Our own graphs are held to their promise
    (`strict`); others to what float32 arithmetic on the expanded square can explain."""
    own, other = space.lengths[rows, None], space.lengths[edges]
    checked = (edges != NONE) & ~is_filler(values)
    if form.metric == "euclidean":
        allowed = (2.0001e-4 if strict else 2e-3) * scores + 4 * float(FLOAT32.tiny) ** 2
        if not strict:  # far from the origin that arithmetic explains anything, and excuses little
            farthest = np.where(edges == NONE, 0, scores).max(axis=1, keepdims=True)
            scale = np.maximum(farthest, np.median(farthest))
            allowed += np.minimum(4e-6 * (own**2 + other**2), np.where(scale, scale / 20, np.inf))
    elif form.metric == "cosine":
        allowed = 2e-6 if strict else 2e-3 * scores + 2e-5
        checked &= strict | ((own > 0) & (other > 0))  # libraries differ over zero rows
    else:
        allowed = 1e-4 * own * other + 2 * FLOAT32.tiny if strict else 1e-3 * own * other + 1e-7
    return checked & (_errors(form, values, scores) > allowed)


def typical_error(form: Form, edges: Array, values: Array, scores: Array) -> float:
    """The median error of the scores, as a share of their size."""
    telling = (edges != NONE) & ~is_filler(values) & (scores != 0)
    shares = _errors(form, values[telling], scores[telling]) / np.abs(scores[telling])
    return float(np.median(shares)) if len(shares) else 0.0


def _errors(form: Form, values: Array, scores: Array) -> Array:
    with np.errstate(invalid="ignore", over="ignore"):  # fillers are infinite or huge
        return np.abs(form.to_score(values.astype(np.float64)) - scores)
