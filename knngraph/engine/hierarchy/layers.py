"""Makes the layers of an HNSW or Vamana index, from the top down.

The base layer holds all the rows, and each upper layer holds a random sixteenth of the layer below.
A layer gets its edges in two stages:

- *Pruning.* Each row links to some of its nearest rows, and those link back to it.
- *Routing.* Such short edges do not connect clusters. So a *trial search* looks for each row,
  starting at the top layer, and an edge is added wherever a trial fails to find its row.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from knngraph.backends.cpu.edge_lists import add_edges, add_reverse_edges, connect_strongly
from knngraph.backends.cpu.loops import Workers
from knngraph.backends.cpu.routing import Hierarchy, Trials, link_missed_goals
from knngraph.backends.protocol import Backend
from knngraph.data.arrays import Array, spans
from knngraph.data.metrics import Metric
from knngraph.engine.hierarchy import products
from knngraph.engine.hierarchy.pruning import Pruner
from knngraph.engine.hierarchy.rows import Searches, choose_rows, gathered, table_of
from knngraph.engine.space import ROUNDING
from knngraph.formats.stored import Layer
from knngraph.progress import Progress

M = 16
"""HNSW's M. A row has at most M edges in an upper layer, which has 1 / M of the rows below it."""
TABLE_WIDTH = 4 * M
"""Room for a row's own edges and for those that point to it, before any are pruned again."""
BATCH_ROWS = 1 << 17
CLOSE_COLUMNS = 8
"""`_near_together` looks at this many of each row's nearest rows."""
LEAST_ROUND, MOST_ROUNDS, FEW_FAILURES = 1000, 32, 0.02
"""Trial searches from random rows run in rounds of at least LEAST_ROUND searches. The rounds stop
once the share that fails is below FEW_FAILURES. Most data needs only one round."""


class Recipe(NamedTuple):
    """How the edges of one layer are chosen."""

    candidates: int
    """How many of a row's nearest rows its edges are chosen from."""
    forward: int
    """The most edges that a row chooses itself."""
    degree: int
    """The most edges that a row keeps once the reverse edges have been added."""
    width: int
    """The most edges that a row has after the trial searches."""
    slack: float
    """See `Backend.prune_by_distance`."""
    beam: int
    """The beam width of the trial searches."""
    tolerance: float
    """A trial search for row r succeeds once it finds a row whose squared distance from r is at
    most this many times that of r's nearest neighbour."""


UPPER = Recipe(candidates=16, forward=3, degree=8, width=M, slack=1.0, beam=1, tolerance=1.3)
"""A search scores every edge of each row that it passes on its way down, so these layers get few
edges beyond those that the trials show to be needed."""
BASE = Recipe(48, forward=24, degree=2 * M - 2, width=2 * M - 1, slack=1.1, beam=3, tolerance=1.0)
"""The base layer has 2 * M places in a row. `degree` leaves one free for an edge to an identical
row, and `width` leaves the last for `connect_strongly`."""
ANYWHERE = BASE._replace(beam=8, tolerance=1.3)
"""A search from a random row only has to find the right cluster."""


class GivenEdges(NamedTuple):
    """The edges of the graph from which the index is made."""

    ids: Array
    has_nearest: bool
    """Whether each row of `ids` begins with most of its nearest rows. If so, no search is needed to
    find them."""


class IndexEdges(NamedTuple):
    layers: list[Layer]
    """The base layer first."""
    entry_point: int


def choose_edges(
    x: Array, metric: Metric, given: GivenEdges, backend: Backend, searches: Searches, seed: int,
    is_layered: bool, progress: Progress,
) -> IndexEdges:  # fmt: skip
    """Chooses the edges of every layer. `x` is the float32 vectors as the index holds them.

    An index that is not layered, such as Vamana, gets the edges of all the layers in one layer of
    twice the width. `backend` does the pruning. The trial searches always run on the CPU.
    """
    random = np.random.default_rng(seed)
    rows = choose_rows(x, metric.unit_rows, random)
    builder = LayerBuilder(x, metric, rows.shuffled, backend, searches, random, progress)
    for level in reversed(range(1, len(builder.sizes))):
        progress.stage("upper layers")
        builder.prune(level, UPPER, None)
        builder.route(level, UPPER)

    progress.stage("prune")
    builder.prune(0, BASE, None if builder.is_inner else given)
    base, entry_point = builder.edges_of(0), builder.graph.entry_point
    add_edges(base, *rows.copy_edges, BASE.width)
    recipe = BASE if is_layered else BASE._replace(width=TABLE_WIDTH - 1)
    if not is_layered:
        builder.flatten(recipe.width)
    progress.stage("connect")
    if not builder.is_inner:
        builder.route_from_anywhere(ANYWHERE._replace(width=recipe.width))
    builder.route(0, recipe)
    connect_strongly(base, entry_point, recipe.width + 1)

    layers = [_layer(np.arange(len(x)), base[:, : recipe.width + 1])]
    for level in range(1, len(builder.sizes)):
        members = builder.members_of(level)
        layers.append(_layer(members, builder.edges_of(level)[builder.graph.ranks[members], :M]))
    return IndexEdges(layers, entry_point)


class LayerBuilder:
    def __init__(
        self, x: Array, metric: Metric, shuffled: Array, backend: Backend, searches: Searches,
        random: np.random.Generator, progress: Progress,
    ) -> None:  # fmt: skip
        self._x, self._shuffled, self._searches, self._random = x, shuffled, searches, random
        self._backend, self._workers = backend, Workers(progress)
        self._points, self.is_inner = x, False
        """The vectors between which the pruning measures distances."""
        if metric.inner and products.differ_in_length(x):
            self._points, self.is_inner = products.inverted(x), True

        self.sizes = [len(shuffled)]
        while self.sizes[-1] >= 2 * M:
            self.sizes.append(self.sizes[-1] // M)
        self._bounds = np.cumsum([0, len(x), *self.sizes[1:]])
        total, ranks = int(self._bounds[-1]), np.full(len(x), -1, np.int32)
        ranks[shuffled] = np.arange(len(shuffled))
        edges = table_of((total, TABLE_WIDTH), np.int32, lambda rows: -1)
        self.graph = Hierarchy(edges, self._bounds[:-1], ranks, int(shuffled[0]))
        self._least = np.empty(len(x), np.float32)
        """Each row's squared distance to its nearest neighbour in the layer being made."""

    def members_of(self, level: int) -> Array:
        return np.sort(self._shuffled[: self.sizes[level]])

    def edges_of(self, level: int) -> Array:
        return self.graph.edges[self._bounds[level] : self._bounds[level + 1]]

    def prune(self, level: int, recipe: Recipe, given: GivenEdges | None) -> None:
        """Gives a layer its short edges, in both directions."""
        table, ranks = self.edges_of(level), self.graph.ranks
        members, lengths = self.members_of(level), np.zeros(len(table), np.int32)
        # An upper layer's table has a row for each rank (place in the shuffled order). So its ids
        # are ranks in this method, and become row numbers at the end.
        points = gathered(self._points, self._shuffled[: len(table)]) if level else self._points
        pruner = Pruner(self._backend, points)

        def keep(rows: Array, candidates: Array, degree: int, sparse: bool) -> Array:
            ids, least = pruner.prune(rows, candidates, degree, recipe.slack, sparse)
            table[rows, :degree], table[rows, degree:] = ids, -1
            lengths[rows] = np.count_nonzero(ids >= 0, axis=1)
            return least

        for rows, candidates in self._candidates(members, recipe.candidates, given, pruner):
            own, ids = (ranks[rows], ranks[candidates]) if level else (rows, candidates)
            self._least[rows] = keep(own, ids, recipe.forward, sparse=not level)
        add_reverse_edges(self._workers, table, lengths)
        crowded = np.flatnonzero(table[:, recipe.degree] >= 0)
        for batch in spans(len(crowded), BATCH_ROWS):
            keep(crowded[batch], table[crowded[batch]], recipe.degree, sparse=False)
        if level:
            table[:] = np.where(table < 0, -1, self._shuffled[table])

    def _candidates(
        self, members: Array, k: int, given: GivenEdges | None, pruner: Pruner
    ) -> Iterator[tuple[Array, Array]]:
        """Yields batches of a layer's rows, each with the near rows that its edges may lead to."""
        ranks = self.graph.ranks

        def usable(ids: Array) -> Array:
            return ids if len(members) == len(ranks) else np.where(ranks[ids] < 0, -1, ids)

        def ordered(nearest: Array) -> Array:
            return _near_together(nearest) if pruner.needs_order else np.arange(len(nearest))

        if given and given.has_nearest:
            order = ordered(given.ids)
            order = order[ranks[order] >= 0]
            for batch in spans(len(order), BATCH_ROWS):
                yield order[batch], usable(given.ids[order[batch], :k])
        elif len(members) > k + 1:
            found = self._searches.nearest(gathered(self._points, members), k)
            order = ordered(found)
            for batch in spans(len(order), BATCH_ROWS):
                rows, ids = members[order[batch]], members[found[order[batch]]]
                yield rows, np.hstack([ids, usable(given.ids[rows, :k])]) if given else ids
        else:
            yield members, np.tile(members, (len(members), 1))

    def route(self, level: int, recipe: Recipe) -> None:
        """Adds the edges that a search from the top layer needs to find each row of a layer."""
        rows = self._shuffled[: self.sizes[level]]
        if not self.is_inner:
            self._link(level, self._trials_for(rows, recipe), recipe)
            return
        members = self.members_of(level)
        given = self._x, members, members.searchsorted(rows), self._searches
        if level:
            self._link(level, products.upper_trials(*given), recipe)
            return
        all_trials = products.base_trials(*given, self._random)
        # A query's largest products may lie in many clusters. So each row gets one edge to a random
        # row that is among the best answers to some query.
        exits = self._random.choice(all_trials[-1].goals.ravel(), len(rows))
        add_edges(self.edges_of(0), rows, exits, recipe.width)
        for trials in all_trials:
            self._link(0, trials, recipe)

    def route_from_anywhere(self, recipe: Recipe) -> None:
        """Adds the edges that a search of the base layer needs to get from any row to any other.

        The trials from the top cover only the rows at which their own descents ended. A real search
        may enter the base layer elsewhere, above all after the user has added rows to the index.
        """
        count = max(len(self._shuffled) // M, min(len(self._shuffled), LEAST_ROUND))
        for _ in range(MOST_ROUNDS):
            rows, starts = self._random.choice(self._shuffled, (2, count))
            trials = self._trials_for(rows, recipe)._replace(starts=starts)
            if self._link(0, trials, recipe) < FEW_FAILURES:
                break

    def _trials_for(self, rows: Array, recipe: Recipe) -> Trials:
        # The pruning may have run on a GPU, which rounds the same distance differently.
        limits = recipe.tolerance * (1 + ROUNDING) * self._least[rows]
        return Trials(self._x, rows, rows[:, None], limits, recipe.beam)

    def _link(self, level: int, trials: Trials, recipe: Recipe) -> float:
        return link_missed_goals(
            self._workers, self._x, self.is_inner, self.graph, level, trials, recipe.width
        )

    def flatten(self, most: int) -> None:
        """Moves the edges of the upper layers into the base layer."""
        for level in reversed(range(1, len(self.sizes))):
            sources = self._shuffled[: self.sizes[level]].repeat(M)
            add_edges(self.edges_of(0), sources, self.edges_of(level)[:, :M].ravel(), most)
        self.sizes, self.graph = self.sizes[:1], self.graph._replace(starts=self._bounds[:1])


def _layer(members: Array, neighbors: Array) -> Layer:
    batches = spans(len(neighbors), BATCH_ROWS)
    lengths = [np.count_nonzero(neighbors[rows] >= 0, axis=1) for rows in batches]
    return Layer(members, neighbors, np.concatenate(lengths))


def _near_together(nearest: Array) -> Array:
    """An order in which consecutive rows share neighbours, whose vectors are then still cached.

    The rows are sorted by the lowest id that is within three edges of them. Ties are broken by the
    lowest id within two edges, and then within one.
    """
    labels = [np.arange(len(nearest), dtype=np.int32)]
    for _ in range(3):
        batches = spans(len(nearest), BATCH_ROWS)
        lowest = [labels[-1][nearest[rows, :CLOSE_COLUMNS]].min(axis=1) for rows in batches]
        labels.append(np.minimum(labels[-1], np.concatenate(lowest)))
    return np.lexsort(labels[1:])
