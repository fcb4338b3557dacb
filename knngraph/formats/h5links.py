"""Follows HDF5's links by the library's own rules, to learn which files lie on the way."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import h5py

from knngraph.errors import InputError

MOST_LINKS = 16
"""HDF5 gives up after following this many soft or external links in a row."""

Files = dict[Path, None]
"""A set of absolute paths that keeps their order."""


class MissingValues(InputError):
    """A file refers to values that are not there."""


def follow(group: h5py.Group, path: str | bytes, files: Files, links: int = 0) -> h5py.HLObject:
    """The group or dataset at `path`. Each file that a link leads to is added to `files`."""
    path = path.encode() if isinstance(path, str) else path
    node = group["/"] if path.startswith(b"/") else group
    for name in path.split(b"/"):
        if name in (b"", b"."):
            continue
        if not (isinstance(node, h5py.Group) and node.id.links.exists(name)):
            raise MissingValues(
                f"{group.file.filename} has nothing named {decoded(path)!r}, though a link or a "
                "virtual dataset points there. Restore it, or correct what points to it."
            )
        kind = node.id.links.get_info(name).type
        if kind == h5py.h5l.TYPE_HARD:
            node = node[name]
            continue
        if links == MOST_LINKS:
            raise MissingValues(f"the link {decoded(name)!r} leads in a circle. Correct it.")
        target = node.id.links.get_val(name)
        if kind == h5py.h5l.TYPE_EXTERNAL:
            other, target = target
            found = locate(node.file, os.fsdecode(other), "HDF5_EXT_PREFIX")
            node = open_source(found, f"the link {decoded(name)!r}", files)
        node = follow(node, target, files, links + 1)
    return node


def locate(holder: h5py.File, name: str, variable: str, prefix: str = "") -> Path:
    """The file that HDF5 opens when `holder` names another. If there is none, where it should be.

    An absolute name is tried as it is, and then without its folder. The folders to search are
    those in the environment `variable`, `prefix`, the holder's folder, the working folder, and
    the holder's folder after symbolic links are resolved.
    """
    wanted, origin = Path(name), Path(holder.filename).absolute()
    folders = [*os.environ.get(variable, "").split(os.pathsep), prefix]
    folders += [str(origin.parent), os.curdir, str(origin.resolve().parent)]
    relative = wanted.name if wanted.is_absolute() else wanted
    places = [wanted] if wanted.is_absolute() else []
    places += [Path(folder, relative).absolute() for folder in folders if folder]
    return next((place for place in places if os.path.isfile(place)), origin.parent / wanted)


def open_source(path: Path, referrer: str, files: Files) -> h5py.File:
    require_file(path, referrer, files)
    try:
        return h5py.File(path)
    except OSError as error:
        raise MissingValues(
            f"{referrer} reads from {path}, which cannot be opened ({error})."
        ) from error


def require_file(path: Path, referrer: str, files: Files) -> None:
    if not os.path.isfile(path):
        raise MissingValues(
            f"{referrer} reads from {path}, which does not exist. Put that file back."
        )
    files[path] = None


def walk(root: h5py.Group) -> Iterator[tuple[bytes, bool]]:
    """The path of every link under `root`, and whether it is indirect.

    Soft links are indirect, and so is all that lies in a group behind a soft or external link.
    Each such group is entered once.
    """
    seen, pending = {root["."].id}, [(b"", root)]
    for prefix, group in pending:
        paths: list[bytes] = []
        group.id.links.visit(paths.append)
        linked = []
        for path in paths:
            kind = group.id.links.get_info(path).type
            yield prefix + path, bool(prefix) or kind == h5py.h5l.TYPE_SOFT
            with suppress(MissingValues):
                if not isinstance(node := follow(group, path, {}), h5py.Group):
                    continue
                if kind == h5py.h5l.TYPE_HARD:
                    seen.add(node.id)
                else:
                    linked.append((prefix + path + b"/", node))
        for path, node in linked:
            if node.id not in seen:
                seen.add(node.id)
                pending.append((path, node))


def decoded(name: bytes) -> str:
    return name.decode(errors="replace")
