"""The build as a scikit-learn transformer, which scanpy accepts too."""

from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from knngraph.data.arrays import Array, to_host
from knngraph.errors import InputError
from knngraph.formats.converters import require_true_distances, sparse_rows, with_self
from knngraph.jobs.pipeline import build_graph, find_neighbors
from knngraph.progress import Progress
from knngraph.settings import Algo, Device, MetricName, Settings


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns rows into a sparse graph of their nearest fitted rows, as scikit-learn's class does.

    A fitted row counts as its own neighbour. So in "distance" mode each row has
    `n_neighbors + 1` entries, nearest first; in "connectivity" mode it has `n_neighbors` ones.
    `fit_transform` builds a graph, and the other parameters are those of `knngraph.build`.
    `transform` searches exactly.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: Literal["distance", "connectivity"] = "distance",
        metric: MetricName = "euclidean",
        recall: float = 0.95,
        algo: Algo = "auto",
        device: Device = "auto",
        seed: int = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall
        self.algo = algo
        self.device = device
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        self._settings()
        self._fitted_rows = self._dense(X, ensure_min_samples=2)
        self.n_samples_fit_ = self._n_features_out = len(self._fitted_rows)
        if self._entries() > self.n_samples_fit_:
            raise InputError(
                f"n_neighbors={self.n_neighbors} needs at least {self._entries()} rows, "
                f"and n_samples={self.n_samples_fit_}. Ask for fewer."
            )
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        graph = build_graph(self.fit(X)._fitted_rows, self._settings(), Progress())
        return self._matrix(*with_self(to_host(graph.neighbors), to_host(graph.distances)))

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        queries = self._dense(X, reset=False)
        found = find_neighbors(queries, self._fitted_rows, self._entries(), self._settings())
        return self._matrix(*map(to_host, found))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.input_tags.sparse = True
        return tags

    def _dense(self, X: Any, **checks: Any) -> Array:
        rows = validate_data(self, X, accept_sparse="csr", **checks)
        return rows.toarray() if issparse(rows) else rows

    def _entries(self) -> int:
        return int(self.n_neighbors) + (self.mode == "distance")

    def _settings(self) -> Settings:
        if not isinstance(self.n_neighbors, Integral) or self.n_neighbors < 1:
            raise InputError(f"n_neighbors is {self.n_neighbors!r}. Give a whole number above 0.")
        if self.mode not in ("distance", "connectivity"):
            raise InputError(f'mode is {self.mode!r}. Give "distance" or "connectivity".')
        require_true_distances(self.metric, "KNeighborsTransformer")
        return Settings(
            degree=max(1, self._entries() - 1),
            kind="knn",
            metric=self.metric,
            recall=self.recall,
            algo=self.algo,
            device=self.device,
            seed=self.seed,
        )

    def _matrix(self, ids: Array, distances: Array) -> Any:
        values = distances if self.mode == "distance" else np.ones_like(distances)
        kept = np.s_[:, : self._entries()]
        return sparse_rows(ids[kept], values[kept], self.n_samples_fit_)
