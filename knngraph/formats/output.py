"""Output files: refused early if they cannot be written, and never left half done."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from knngraph.errors import InputError, MachineError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_output(path: Path, *inputs: Path | None) -> None:
    """Raise InputError unless `path` can be written without harm to `inputs`."""
    try:
        exists = path.exists()
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Choose another output."
        ) from error
    if exists:
        # A DiskANN graph is read together with the vectors beside it.
        read = [f"{each}{suffix}" for each in inputs if each for suffix in ("", ".data")]
        if any(os.path.exists(each) and path.samefile(each) for each in read):
            raise InputError(f"the output {path} is also an input. Choose another output.")
        if not path.is_file():
            raise InputError(f"the output {path} is a folder or a device. Name a file.")
        if not os.access(path, os.W_OK):
            raise InputError(f"the output {path} is read-only. Choose another output.")
    _create_draft(path).unlink()


@contextmanager
def atomic_output(path: Path, token: str = "") -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only if the block succeeds.

    With a `token`, the drafts that killed attempts left under that token are removed.
    """
    check_output(path)
    if token:
        for stale in Path(os.path.realpath(path)).parent.glob(f".knngraph-{token}*.partial"):
            stale.unlink(missing_ok=True)
    draft = _create_draft(path, token)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(os.path.realpath(path))
    except OSError as error:
        raise _write_failure(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def _create_draft(path: Path, token: str = "") -> Path:
    # Beside the real file, since a rename is atomic only within one file system.
    name = f".knngraph-{token}{secrets.token_hex(6)}.partial"
    draft = Path(os.path.realpath(path)).with_name(name)
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        if error.errno in DISK_FULL:
            raise _write_failure(path, error) from error
        raise InputError(
            f"cannot write {path}: {error.strerror}. Choose a folder that exists and is writable."
        ) from error
    return draft


def _write_failure(path: Path, error: OSError) -> MachineError:
    cause = os.strerror(error.errno) if error.errno else error
    return MachineError(f"cannot write {path}: {cause}. Free some space or write to another disk.")
