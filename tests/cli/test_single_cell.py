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


def test_the_data_defaults_to_the_vectors_that_the_graph_names(run):
    write_cells(LATENT, use_rep="X_scvi")
    assert recall(run, "cells.h5ad --data cells.h5ad") == 1
    assert "wrong_data" in run("audit cells.h5ad --data cells.h5ad --key X_pca", status=1).stdout
    run("export cells.h5ad --data cells.h5ad -k 4 -o out.h5ad")
    assert recall(run, "out.h5ad") == 1


def test_the_key_overrules_a_guess(run):
    write_cells(LATENT)
    assert recall(run, "cells.h5ad --data cells.h5ad --key X_scvi") == 1


@pytest.mark.parametrize("key", ["X", "X_scvi", "layers/counts"])
def test_an_export_names_its_vectors(run, key):
    write_cells(PCA)
    run(f"build cells.h5ad --key {key} --kind knn -k 5 --device cpu -o g.h5")
    run(f"export g.h5 --data cells.h5ad --key {key} -o out.h5ad")
    assert recall(run, "out.h5ad") == 1


def test_a_graph_of_the_leading_components_survives_repair_and_export(run):
    write_cells(PCA[:, :10], n_pcs=10)
    run("repair cells.h5ad -o g.h5")
    assert recall(run, "g.h5 --data cells.h5ad") == 1
    for graph in ("g.h5", "cells.h5ad"):
        run(f"export {graph} --data cells.h5ad -o out.h5ad")
        assert recall(run, "out.h5ad") == 1
