"""Audit, repair and export of .h5ad files agree on which vectors a graph is of."""

import json

import pytest
from sklearn.neighbors import kneighbors_graph

from audit_cases import gaussian

anndata = pytest.importorskip("anndata")

N = 200
PCA, LATENT, COUNTS = gaussian(N, 20), gaussian(N, 6, 1), gaussian(N, 60, 2)


def write_cells(vectors, **params):
    anndata.AnnData(
        gaussian(N, 60, 3),
        obsm={"X_pca": PCA, "X_scvi": LATENT},
        layers={"counts": COUNTS},
        obsp={"distances": kneighbors_graph(vectors, 8, mode="distance")},
        uns={"neighbors": {"params": {"metric": "euclidean", **params}}},
    ).write_h5ad("cells.h5ad")


def recall(run, source):
    return json.loads(run(f"audit {source} --json").stdout)["knn_recall"]["mean"]


def test_a_setting_of_none_is_no_setting(run):
    write_cells(PCA, use_rep=None, n_pcs=None)
    assert recall(run, "cells.h5ad") == 1
