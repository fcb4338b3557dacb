"""A user's vectors, whether they came as an array or as a file."""

from dataclasses import dataclass
from pathlib import Path

from knngraph.data.arrays import Array
from knngraph.settings import MetricName


@dataclass(frozen=True)
class Dataset:
    values: Array
    """A matrix of real numbers: a NumPy array (perhaps mapped), a CuPy array or a `LazyArray`."""
    metric: MetricName | None = None
    """The metric that the file names, if it names one that knngraph has."""
    unsupported_metric: str | None = None
    """The metric that the file names, if knngraph lacks it, such as "hamming"."""
    path: Path | None = None
    """The absolute path of the file. With `key`, it lets another process open the same vectors."""
    key: str | None = None
    """The name of the array that was taken from a file that holds several."""
    files: tuple[Path, ...] = ()
    """Every file that the values are read from."""
    notes: tuple[str, ...] = ()
    """What was chosen for the user, as sentences. `open_dataset` reports each as a notice."""
