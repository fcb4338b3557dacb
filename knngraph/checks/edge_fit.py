"""Measures cheaply how well some vectors explain a graph's edges.

Under the vectors that a graph was made from, a row's edges lead to nearer rows than its
neighbours' edges do. No search for the true neighbours is needed to see that.
"""

import numpy as np

from knngraph.checks.blocks import pick_rows
from knngraph.checks.links import NONE, Links, is_among, others
from knngraph.checks.scorer import Scorer
from knngraph.data.arrays import Array

CHANCE = 0.5
"""The fit of vectors that have nothing to do with the graph."""
SAMPLED_EDGES = 12
"""How many edges of a row are compared with as many rows that it has no edge to."""


class Neighbourhoods:
    """Some rows, some of their edges, and some rows just beyond those.

    `members` are all these rows of the graph. The other arrays hold places in `members`, so that
    only those rows' vectors need be read.
    """

    def __init__(self, links: Links, count: int) -> None:
        rng, self.graph_rows = np.random.default_rng(0), pick_rows(links.n, count)
        rows = self.graph_rows[:, None]
        held = links.edges(self.graph_rows)
        self.columns = _some_edges(np.where(held == rows, NONE, held), rng)[:, :SAMPLED_EDGES]
        edges = np.take_along_axis(held, self.columns, axis=1)
        edges = np.where(edges == rows, NONE, edges)

        theirs = links.edges(np.where(edges == NONE, rows, edges).ravel())
        beyond = np.take_along_axis(theirs, _some_edges(theirs, rng)[:, :1], axis=1)
        beyond = beyond.reshape(edges.shape)
        # Neighbours may lead only to each other, and then any other row must do.
        is_inside = is_among(beyond, np.hstack([held, rows])) | (beyond == NONE)
        beyond = np.where(is_inside, rng.integers(links.n, size=beyond.shape), beyond)
        beyond = others(np.where(is_among(beyond, held), NONE, beyond), self.graph_rows)

        self.members = np.setdiff1d(np.hstack([rows, edges, beyond]), NONE)
        self.rows, self.edges, self._beyond = (
            np.where(ids == NONE, NONE, np.searchsorted(self.members, ids))
            for ids in (self.graph_rows, edges, beyond)
        )

    def fit(self, scorer: Scorer) -> float:
        """How often an edge is shorter than the way to a row beyond. `scorer` is of `members`."""
        near = scorer.scores(self.rows, self.edges)[:, :, None]
        far = scorer.scores(self.rows, self._beyond)[:, None, :]
        outcomes = np.where(near == far, CHANCE, near < far)[np.isfinite(near + far)]
        return float(outcomes.mean()) if len(outcomes) else CHANCE


def _some_edges(edges: Array, rng: np.random.Generator) -> Array:
    """The columns of each row in random order, with those that hold an edge first."""
    return np.argsort(rng.random(edges.shape) + (edges == NONE))
