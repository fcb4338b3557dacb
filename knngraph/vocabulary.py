"""The named choices that the command line, the library and the graph file share."""

from typing import Literal, TypeAlias

Metric: TypeAlias = Literal["euclidean", "cosine", "inner-product"]
Kind: TypeAlias = Literal["search", "knn"]
Algo: TypeAlias = Literal["auto", "ivf-pq", "ivf-flat", "exact"]
Device: TypeAlias = Literal["auto", "gpu", "cpu"]
