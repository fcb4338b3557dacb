"""Every public function takes every form of the data, and treats it as the plain array."""

import numpy as np
import pytest

import knngraph
from input_forms import FORMS, ON_GPU, X, every_form
from knngraph.data.arrays import is_on_gpu, to_host

K = 5
pytestmark = every_form


@pytest.fixture
def data(form, tmp_path):
    return FORMS[form](tmp_path)


@pytest.fixture
def device(form):
    return "gpu" if form in ON_GPU else "cpu"


@pytest.fixture(scope="module")
def plain():
    return knngraph.build(X, K, kind="knn", device="cpu")


def assert_same(graph, expected, device):
    assert is_on_gpu(graph.neighbors) == (device == "gpu")
    assert graph.fingerprint == expected.fingerprint
    np.testing.assert_array_equal(to_host(graph.neighbors), expected.neighbors)
    np.testing.assert_allclose(to_host(graph.distances), expected.distances, rtol=1e-6)


def test_build(data, device, plain):
    assert_same(knngraph.build(data, K, kind="knn", device=device), plain, device)


def test_audit(data, plain):
    report = knngraph.audit(plain, data)
    assert report.passed
    assert report.to_dict()["knn_recall"]["mean"] == 1


def test_repair(data, device, plain):
    ids = plain.neighbors.copy()
    ids[7, 2] = -1
    mended = knngraph.repair(ids, data, metric="euclidean")
    assert_same(mended, knngraph.repair(ids, X, metric="euclidean"), device)


def test_transformer(data, device):
    transformer = knngraph.KNeighborsTransformer(K, device=device)
    expected = transformer.fit_transform(X).toarray()
    np.testing.assert_allclose(transformer.fit_transform(data).toarray(), expected, rtol=1e-6)
    np.testing.assert_allclose(transformer.transform(data).toarray(), expected, rtol=1e-6)
