"""The steps by name, and the runner that performs them in this process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from knngraph.data.arrays import staged
from knngraph.errors import InputError
from knngraph.graph import Graph
from knngraph.parts import layout, neighbors, optimize, output
from knngraph.parts.site import Site
from knngraph.parts.store import Piece, facts_of

Save = Callable[[str, int, Piece, str], None]

STEPS = {
    step.__name__: step
    for step in (
        layout.survey, layout.train, layout.assign, layout.arrange, layout.encode,
        neighbors.calibrate, neighbors.search, neighbors.verify, optimize.prune, optimize.merge,
    )
}  # fmt: skip


def perform(site: Site, step: str, part: int, save: Save) -> Piece:
    """The facts of a piece, which is made unless the store holds it intact."""
    store, origin = site.store, site.origin(step)
    held = facts_of(store.load(step, part)) if store.holds(step, part, origin) else None
    if held is not None and step != "survey":  # that one reads the data, which may have changed
        return held
    piece = _make(site, step, part)
    facts = facts_of(piece)
    if held is not None and held != facts:
        raise InputError(
            "the data has changed since the parts in --work-dir were built. "
            "Delete them, or give another folder."
        )
    if held is None and "not_finite" not in facts:
        save(step, part, piece, origin)
    return facts


def _make(site: Site, step: str, part: int) -> Piece:
    """A pool's free memory can be in pieces too small to use. Smaller blocks change no result."""
    site.paged.release()
    with suppress(MemoryError):
        return STEPS[step](site, part)
    site.paged.release()
    site.paged.memory = site.paged.memory * 2 // 3
    return STEPS[step](site, part)


class Local:
    def __init__(self, site: Site) -> None:
        self.site, self.hardware = site, site.backend.describe()

    def run(self, step: str, parts: Iterable[int]) -> Iterator[Piece]:
        """Each piece is written while the next one is being made."""
        store, parts, writing = self.site.store, list(parts), list[Future[None]]()

        def save(step: str, part: int, piece: Piece, origin: str) -> None:
            facts = facts_of(piece)
            arrays = {name: staged(value) for name, value in piece.items() if name not in facts}
            if writing:
                writing.pop().result()
            writing.append(writer.submit(store.save, step, part, facts | arrays, origin))

        overlapped = self.site.job.folder and len(parts) > 1
        with ThreadPoolExecutor(1) as writer:
            for part in parts:
                yield perform(self.site, step, part, save if overlapped else store.save)
        if writing:
            writing.pop().result()

    def write(self, graph: Graph, path: Path) -> float:
        return output.write(self.site, graph, path)
