"""Chooses among the named arrays of a container file (.npz or HDF5)."""

import posixpath
import re
from collections.abc import Mapping
from typing import Any

from knngraph.errors import InputError

ID_NAMES = ("neighbors", "neighbours", "indices", "ids", "knn_indices", "I")
DISTANCE_NAMES = ("distances", "dists", "knn_distances", "knn_dists", "D")
DISTANCE_HINT = "(?i)dist|score|sim|arr_|^d$"

Catalog = Mapping[str, Any]
"""Anything with a `shape` and a `dtype`, by name."""


def choose_vectors(catalog: Catalog, key: str | None, usual: str = "train") -> str:
    key = usual if key is None and usual in catalog else key
    return _choose(catalog, key, "biuf", "matrix of numbers", "--key")


def choose_ids(catalog: Catalog, key: str | None) -> str:
    if key is None:
        key = next((name for name in ID_NAMES if name in _matrices(catalog, "iu")), None)
    return _choose(catalog, key, "iu", "matrix of integer ids", "--graph-key")


def distances_beside(catalog: Catalog, ids: str) -> tuple[str | None, tuple[str, ...]]:
    """The name of the distances that belong to the array `ids`, where that is beyond doubt;
    and otherwise a note on each array that might be them."""
    folder = posixpath.dirname(ids)
    beside = {name: array for name, array in catalog.items() if posixpath.dirname(name) == folder}
    alike = [name for name in _matrices(beside, "f") if beside[name].shape == beside[ids].shape]
    named = [posixpath.join(folder, name) for name in DISTANCE_NAMES]
    likely = [name for name in named if name in beside] or [
        name for name in alike if re.search(DISTANCE_HINT, posixpath.basename(name))
    ]
    has_rivals = len(_matrices(beside, "iu")) > 1 and posixpath.basename(ids) not in ID_NAMES
    if len(likely) == 1 and not has_rivals:
        return likely[0], ()
    return None, tuple(
        f"{name!r} was not checked. If it holds the distances, save it as `distances` and the ids "
        "as `neighbors`."
        for name in alike
    )


def refuse_query_results(catalog: Catalog, ids: str) -> None:
    if ids == "neighbors" and "train" in catalog and "test" in catalog:
        rows = catalog[ids].shape[:1]
        if rows == catalog["test"].shape[:1]:
            raise InputError(
                "it is an ann-benchmarks file, whose `neighbors` belong to its queries (`test`) "
                "and are not a graph of `train`. Make that graph with `knngraph build`."
            )


def _choose(catalog: Catalog, key: str | None, kinds: str, wanted: str, flag: str) -> str:
    candidates = _matrices(catalog, kinds)
    listing = ", ".join("{} ({} x {})".format(name, *catalog[name].shape) for name in candidates)
    remedy = (
        f"Pass {flag} with one of: {listing}." if candidates else f"Give a file with a {wanted}."
    )
    if key is not None:
        if key.lstrip("/") not in catalog:
            raise InputError(f"it has no array named {key!r}. {remedy}")
        return key.lstrip("/")
    if len(candidates) != 1:
        raise InputError(f"it holds {'more than one' if candidates else 'no'} {wanted}. {remedy}")
    return candidates[0]


def _matrices(catalog: Catalog, kinds: str) -> list[str]:
    return [
        name
        for name, array in catalog.items()
        if len(array.shape or ()) == 2 and array.dtype.kind in kinds
    ]
