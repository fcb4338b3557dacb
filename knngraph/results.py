"""What `knngraph.query` returns."""

from dataclasses import dataclass, field
from typing import Any

from knngraph.data.arrays import Array


@dataclass(frozen=True, eq=False)
class QueryResult:
    """Each query's nearest rows of the base, nearest first, as NumPy or CuPy arrays."""

    neighbors: Array
    """queries x k int32 row numbers of the base."""
    distances: Array
    """queries x k float32: Euclidean, 1 - cosine, or minus the dot product."""
    summary: dict[str, Any] = field(repr=False)
    """What `knngraph query --json` prints."""
