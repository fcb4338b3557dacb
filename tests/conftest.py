import functools
import importlib

import pytest

from knngraph.backends.choice import choose_backend, gpu_obstacle
from knngraph.progress import Progress

cached_obstacle = functools.cache(gpu_obstacle)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and cached_obstacle():
        pytest.skip(cached_obstacle())


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def backend(device):
    return choose_backend(device, Progress())


@pytest.fixture
def xp(device):
    """The array module of the device."""
    return importlib.import_module("cupy" if device == "gpu" else "numpy")
