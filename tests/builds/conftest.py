import functools

import pytest

import knngraph


@pytest.fixture
def build(device):
    """`knngraph.build` on the device, of a kNN graph unless told otherwise."""
    return functools.partial(knngraph.build, device=device, kind="knn")


@pytest.fixture(params=["auto", "ivf-pq", "ivf-flat"])
def algo(request):
    return request.param


@pytest.fixture(params=["small", pytest.param("full", marks=pytest.mark.large)])
def full_size(request):
    return request.param == "full"
