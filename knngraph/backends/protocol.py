"""The operations that take most of a job's time. The CPU and the GPU each implement them.

These rules hold for every operation:
- Vectors are C-contiguous and finite, and are float32 or float64. One call never mixes the two.
- float32 values are below 2^50 in magnitude, so their squares cannot overflow. float64 values reach
  2^500, so they must be scaled before they are converted to a smaller type.
- Row numbers are int32, offsets into arrays are 64-bit, and -1 means "none".
- A row's result depends on that row alone. It does not depend on the other rows of the call, on
  their order, or on the number of threads.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from knngraph.data.arrays import Array
from knngraph.data.metrics import Metric
from knngraph.settings import Device

CODEWORDS = 256
"""The codewords in each subspace of the product quantizer. With 256, a code fits in one byte."""


@dataclass(frozen=True)
class Lists:
    """Inverted lists: the rows, grouped by their nearest centre (k-means centroid).

    List i holds `rows[starts[i]:starts[i + 1]]`, and may be empty. An index into `rows` is called a
    *position*. A row's *residual* is the row minus the centre of its list.
    """

    centres: Array
    """Shape (lists, d), in the vectors' type."""
    starts: Array
    """Shape (lists + 1,), int64."""
    rows: Array
    """The row numbers, list after list, as int32."""
    longest: int
    """No list is longer than this. It is kept on the host, so that the size of a kernel launch can
    be chosen without waiting for the GPU."""

    def __len__(self) -> int:
        return len(self.centres)


@dataclass(frozen=True)
class Codes:
    """The product-quantized residuals, in the order of their positions in the lists.

    The d columns are split into m subspaces. Subspace j covers the columns from j * d // m up to
    (j + 1) * d // m. To decode a residual, concatenate its m codewords and multiply by its length.
    """

    codebook: Array
    """Shape (m, 256, ceil(d / m)), float32. A narrower subspace is padded with zeros."""
    codes: Array
    """Shape (positions, m), uint8."""
    lengths: Array
    """Each residual's Euclidean length, in the vectors' type."""


class PackedLists(Protocol):
    """Lists laid out for one backend's `scan`."""

    @property
    def lists(self) -> Lists: ...


class DirectLists(NamedTuple):
    """The result of `Backend.view`: lists whose vectors are read straight from `x`."""

    lists: Lists
    x: Array


class Candidates(NamedTuple):
    """Each query's best rows, best first. If there are too few, -1 and infinity pad the tables."""

    ids: Array
    """Shape (queries, keep), int32."""
    scores: Array
    """Shape (queries, keep), float32."""


class Refined(NamedTuple):
    """Each query's nearest candidates, ordered by (distance, id) and padded with -1 and inf."""

    ids: Array
    distances: Array
    late: Array
    """For each query, how many of its `ids` came from the last quarter of its candidates, that is,
    from a column c with 4 * c >= 3 * columns."""


class Pruned(NamedTuple):
    ids: Array
    """Shape (rows, degree), int32, ordered by (distance, id) and padded with -1."""
    least: Array
    """Each row's squared distance to its nearest candidate, as float32; infinity if it has none."""


class Instant(Protocol):
    def __sub__(self, earlier: Any, /) -> float:
        """The seconds since an earlier instant of the same backend."""


class Backend(Protocol):
    name: Device
    """Either "cpu" or "gpu"."""
    xp: Any
    """numpy or cupy."""
    decoded_bytes: int
    """The bytes that one value takes in the lists that `decode` returns."""

    def describe(self) -> str:
        """The hardware, for the summary."""

    def free_memory(self) -> int:
        """Bytes that can still be allocated."""

    def borrow(self, limit: int | None, expected: int = 0) -> AbstractContextManager[None]:
        """Lend a job at most `limit` bytes. The job expects to use about `expected` bytes of
        scratch.

        Memory that is unused at the end goes back to the system. The CPU cannot enforce a limit.
        """

    def empty_result(self, shape: tuple[int, int], dtype: type) -> Array:
        """An uninitialised array that may be kept after the `borrow` block has ended."""

    def now(self) -> Instant:
        """The instant at which the work queued so far will be done. This does not wait for it."""

    def anticipate(self, x: Array, metric: Metric) -> None:
        """Announce a build on `x`, so that its kernels can start to compile in the background."""

    def survey(self, x: Array) -> tuple[Array, Array]:
        """Each row's largest absolute value (float64) and its hash (uint64).

        This is the only operation that accepts NaN and infinity. A row that holds either gets
        infinity as its largest value. Equal rows have equal hashes, and -0 counts as equal to 0.
        """

    def normalize(self, x: Array, out: Array) -> None:
        """Scale each row to length 1, and write it into the first columns of `out`.

        `out` may be wider than `x`, and of the other float type. The work is done in float64, and
        is right for values of any magnitude. A zero row stays zero.
        """

    def take(self, table: Array, rows: Array) -> Array:
        """`table[rows]`, where `rows` is int32 or int64, of any shape. -1 means the last row."""

    def put(self, table: Array, rows: Array, values: Array) -> None:
        """`table[rows] = values`. The table must be C-contiguous, and `values` is not broadcast."""

    def means(self, x: Array, rows: Array, labels: Array, centres: Array) -> Array:
        """The new centres after one round of k-means: the mean of the rows with each label.

        `labels[i]` (int32) is the centre of `x[rows[i]]`, or -1 to leave that row out. Sums are
        taken in float64. A centre that has no rows stays where it is.
        """

    def choose_probes(
        self, ranked: Candidates, limits: Array | None, own: Array, count: int
    ) -> Array:
        """The lists that each query probes: the first `count` of its row of `ranked`.

        A list whose score is over the query's limit is replaced by -1, unless it is the first.
        Query i always probes the list `own[i]`, which takes the last column if it is missing.
        """

    def find_ranks(self, ranked: Candidates, wanted: Array) -> tuple[Array, Array]:
        """For each list `wanted[i, j]`, its column and its score in row i of `ranked`.

        A row of `ranked` must hold no list twice. A list that is not in the row gets the width of
        `ranked` as its column, and a meaningless score.
        """

    def encode(self, x: Array, lists: Lists, codebook: Array) -> Codes:
        """Scale each residual to length 1, and find its nearest codeword in each subspace."""

    def centre_codewords(self, x: Array, codes: Array, codebook: Array) -> None:
        """Move each codeword, in place, to the mean of the rows of `x` (float32) that have its
        code. A codeword that no row uses stays where it is."""

    def decode(self, codes: Codes, lists: Lists) -> PackedLists:
        """Lay the lists out for `scan`, whose scores are then the distances to the decoded rows."""

    def pack(self, x: Array, lists: Lists) -> PackedLists:
        """Lay the residuals out in 16 bits for `scan`, whose scores are then *lower bounds*.

        A score never exceeds the true distance, whatever the rounding, and a Euclidean score is
        never negative. The gap to the true distance grows with the residuals of the query and of
        the row. So the bound is tight only if the centre is near both.

        The centres may be narrower than `x`, if their width is a multiple of 64. Only that many
        leading columns of the rows and of the queries are then compared.
        """

    def view(self, x: Array, lists: Lists) -> PackedLists:
        """Let `scan` subtract the original vectors from each other (*direct differences*).

        Such a scan is slow, but it has the full precision of the vectors' type, however far the
        rows are from their centres.
        """

    def scan(
        self, queries: Array, rows: Array, packed: PackedLists, probes: Array, keep: int,
        inner: bool, ceilings: Array | None = None,
    ) -> Candidates:  # fmt: skip
        """For each query `queries[rows[i]]`, the `keep` best rows in the lists `probes[i]`.

        A score is the Euclidean distance (not squared). With `inner`, it is minus the dot product.
        The result is exactly the `keep` smallest by (score, position), and may hold the query's own
        row.

        `probes` is int32. Each of its rows names the nearest list first, names no list twice, and
        may hold -1 in any column but the first. `ceilings` is float32 and contiguous. Rows that
        score over `ceilings[i]` are left out, which saves much of the work. The scratch memory is
        bounded, however many queries there are.
        """

    def merge(self, first: Candidates, second: Candidates) -> Candidates:
        """Merge two tables of equal width, keeping as many of each query's best candidates as one
        table holds. The inputs and the result are ordered by (score, id)."""

    def refine(
        self, queries: Array, rows: Array, base: Array, candidates: Array, k: int,
        metric: Metric, skip_own: bool,
    ) -> Refined:  # fmt: skip
        """The `k` rows of `base` among `candidates[i]` that are nearest to `queries[rows[i]]`.

        Candidates are int32 or int64. Repeats are ignored, and so are ids outside [0, len(base)),
        which are tested before any cast to 32 bits. With `skip_own`, `rows[i]` is ignored too.

        Distances are float32 and come from direct differences. Their relative error is about 1e-6,
        even where float32 squares would underflow. A distance that is too large for float32 becomes
        infinite, and a nonzero one that is too small gets the magnitude 2^-126.
        """

    def offer_edges(self, ids: Array, distances: Array, rows: Array) -> None:
        """For each edge a -> b between two of `rows`, add b -> a if it is among b's k best.

        `ids` and `distances` are changed in place. They must be results of `refine` for every row
        of a base, because `refine` gives a pair the same distance in both directions. Rows that are
        not in `rows` are neither read nor changed.
        """

    def prune(self, graph: Array, degree: int, order: Array) -> Array:
        """Each row's `degree` edges with the fewest detours, ordered by (detours, column).

        An edge a -> c has one *detour* for each b that comes before c in a's row and has its own
        edge b -> c. `graph` is int32 or int64, and the result is int32. Ids out of range, self
        edges and repeats are ignored.

        `order` names the rows to prune, and should keep near rows together for the cache's sake.
        The other rows of the result are undefined.
        """

    def prune_by_distance(
        self, x: Array, rows: Array, candidates: Array, degree: int, slack: float, sparse: bool
    ) -> Pruned:
        """Keeps at most `degree` of `candidates[i]` as the neighbours of the row `x[rows[i]]`.

        The candidates are taken nearest first. A candidate c is dropped (*occluded*) if some kept
        neighbour b has slack * |b - c|^2 < |row - c|^2. With `sparse`, a row keeps only as many
        neighbours as it would with a slack of 1. That number grows with the local dimension of the
        data.

        `x` is float32. Ids out of range, repeats and the row itself are ignored.
        """

    def reverse(self, graph: Array) -> Array:
        """For each row, the rows that point to it, ordered by (the edge's column, source id).

        `graph` is int32 and may hold -1. The result is cut or padded to the same width.
        """

    def first_distinct(self, table: Array, rows: Array, n: int, degree: int) -> Array:
        """The first `degree` distinct ids of `table[i]` (int32) that are in [0, n) and are not
        `rows[i]`, padded with -1."""
