"""Sends a build through the ordinary pipeline if it fits in memory, and into parts if not."""

from knngraph.backends.choice import choose_backend, machine_failures
from knngraph.engine.prepare import as_matrix
from knngraph.graph import Graph
from knngraph.jobs.pipeline import build_graph, device_of
from knngraph.parts.plan import fits_whole, whole_bytes
from knngraph.parts.resources import Files, Resources, limited
from knngraph.progress import Progress
from knngraph.settings import Settings

SURELY_FREE = 256 << 20


def build_within(
    x: object, settings: Settings, resources: Resources, progress: Progress,
    files: Files | None = None,
) -> Graph:  # fmt: skip
    """With `files` the graph is written, and only the result's summary is of use."""
    values = as_matrix(x)
    n, d = values.shape
    fitted = settings.fitted(n, d, Progress())
    device, whole = "cpu", not (resources.work_dir or resources.scheduler)
    with machine_failures(), device_of(values):
        small = max(whole_bytes(values, fitted, each) for each in ("cpu", "gpu")) < SURELY_FREE
        if whole and (resources.memory_limit is not None or not small):
            backend = choose_backend(settings.device, Progress())
            device, limit = backend.name, resources.limit_given(backend.free_memory())
            whole = fits_whole(values, fitted, device, limit)
        if not whole:
            from knngraph.parts.build import build_in_parts

            fitted = settings.fitted(n, d, progress)
            return build_in_parts(values, fitted, resources, progress, files)
        with limited(device, resources.memory_limit):
            graph = build_graph(values, settings, progress, moved=not files)
        if files:
            progress.stage("write")
            graph.save(files.output)
    return graph
