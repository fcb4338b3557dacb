"""How a search within a radius works. Calibration chooses these numbers."""

from dataclasses import dataclass

import numpy as np

from knngraph.data.conversion import FLOAT32_MAX


@dataclass(frozen=True)
class RadiusParams:
    radius: float
    """The largest distance of a match, in the same units as the distances that a user gets."""
    margin: float | None = None
    """A query probes its own list, and each list whose centre is at most this much farther away
    than the nearest centre. With None the search is exact."""
    ranked: int = 0
    """How many lists a query ranks at first. If all are within the margin, it ranks more."""
    regional: bool = False
    """Whether a query ranks only the lists of its region."""
    is_dense: bool = False
    """Whether many rows of the base are likely to be crowded."""
    columns: int | None = None
    """How many leading columns the screen scans. With None there is no screen."""

    @property
    def is_exact(self) -> bool:
        return self.margin is None

    def exact(self) -> "RadiusParams":
        return RadiusParams(self.radius, columns=self.columns)

    @property
    def limit(self) -> np.float32:
        """Distances are rounded to float32, so the radius is rounded in the same way."""
        return np.float32(np.clip(self.radius, -FLOAT32_MAX, FLOAT32_MAX))

    @property
    def largest_distance(self) -> np.float32:
        """The largest distance that is reported. Rounding may put `limit` just above the radius.
        The next lower float32 is then used, so that a user's test `distance <= radius` holds in
        float64."""
        limit = self.limit
        return limit if float(limit) <= self.radius else np.nextafter(limit, -np.inf)
