import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import knngraph
import sets

BASE, QUERIES = sets.manifold(3000, 12), sets.manifold(2100, 12, seed=2)


@pytest.fixture(autouse=True)
def files(run):
    np.save("base.npy", BASE)
    np.save("queries.npy", QUERIES)


def read_ground_truth(path):
    """As big-ann's `knn_result_read` and DiskANN's `load_truthset` do: the size must be exact."""
    rows, k = map(int, np.fromfile(path, "<u4", 2))
    assert Path(path).stat().st_size == 8 + 8 * rows * k
    ids, distances = np.fromfile(path, "<i4", offset=8).reshape(2, rows, k)
    return ids, distances.view("<f4")


@pytest.mark.parametrize("flags", [{}, {"work_dir": "parts"}], ids=["memory", "parts"])
def test_every_format_holds_what_python_returns(run, device, flags):
    expected = knngraph.query(QUERIES, BASE, 7, device=device, **flags)
    line = f"query queries.npy --against base.npy -k 7 --device {device} --json"
    line += " --work-dir parts" * bool(flags)
    printed = {
        end: json.loads(run(f"{line} -o out.{end}").stdout)
        for end in ("h5", "npz", "ibin", "ivecs")
    }
    with h5py.File("out.h5") as file, np.load("out.npz") as archive:
        for arrays in (file, archive):
            np.testing.assert_array_equal(arrays["neighbors"], expected.neighbors, strict=True)
            np.testing.assert_array_equal(arrays["distances"], expected.distances, strict=True)
        assert json.loads(file.attrs["summary"]) == printed["h5"]
        assert file.attrs["metric"] == archive["metric"] == "euclidean"
    np.testing.assert_array_equal(read_ground_truth("out.ibin")[0], expected.neighbors)
    records = np.fromfile("out.ivecs", "<i4").reshape(-1, 8)
    np.testing.assert_array_equal(records, np.insert(expected.neighbors, 0, 7, axis=1))
    assert printed["npz"].keys() == expected.summary.keys()
    assert printed["npz"]["recall"] == expected.summary["recall"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
def test_ground_truth_is_in_diskanns_convention(run, metric):
    run(f"query queries.npy --against base.npy --algo exact --metric {metric} -o truth.ibin")
    ids, values = read_ground_truth("truth.ibin")
    true = {
        "euclidean": cdist(QUERIES, BASE, "sqeuclidean"),
        "cosine": 2 * cdist(QUERIES, BASE, "cosine"),  # The squared distance of unit vectors.
        "inner-product": QUERIES.astype("f8") @ BASE.T,
    }[metric]
    best = -np.sort(-true)[:, :10] if metric == "inner-product" else np.sort(true)[:, :10]
    np.testing.assert_allclose(values, best, rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(values, np.take_along_axis(true, ids, 1), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner-product"])
@pytest.mark.parametrize("suffix", ["h5", "npz", "ibin", "ivecs"])
def test_the_audit_reads_and_passes_the_answers(run, metric, suffix):
    run(f"query queries.npy --against base.npy --algo exact --metric {metric} -o out.{suffix}")
    line = f"audit out.{suffix} --data queries.npy --against base.npy --samples 200 --json"
    report = json.loads(run(line).stdout)
    assert (report["metric"], report["knn_recall"]["mean"]) == (metric, 1)


@pytest.mark.parametrize("scale", [1e25, 1e-25])
def test_squares_that_leave_float32_are_not_written(run, scale):
    np.save("x.npy", BASE * np.float32(scale))
    assert "squared" in run("query x.npy --against x.npy -o out.ibin", 2).stderr
    assert not Path("out.ibin").exists()


def test_an_ann_benchmarks_file_brings_its_metric(run):
    with h5py.File("set.hdf5", "w") as file:
        file.update(train=BASE, test=QUERIES[:100])
        file.attrs["distance"] = "angular"
    result = run("query set.hdf5 --key test --against set.hdf5 --against-key train -o out.npz")
    assert "100 queries against 3,000 rows" in result.stdout
    assert "cosine" in result.stderr
    nearest = cdist(QUERIES[:100], BASE, "cosine").argmin(axis=1)
    np.testing.assert_array_equal(np.load("out.npz")["neighbors"][:, 0], nearest)
    notes = run("query set.hdf5 --against set.hdf5 -o out.npz").stderr
    assert "--against-key can choose another" in notes
    assert "each query will find itself" in notes


def test_the_base_has_the_queries_key_by_default(run):
    np.savez("a.npz", text=QUERIES[:50], image=QUERIES[:50, :5])
    np.savez("b.npz", text=BASE, image=BASE[:, :5])
    result = run("query a.npz --against b.npz --key image -o out.h5 --json")
    assert json.loads(result.stdout)["dimensions"] == 5
    assert "not given, so the base is also 'image'" in result.stderr
    same = run("query a.npz --against a.npz --key image -o out.h5")
    assert "each query will find itself" in same.stderr
    named = run("query a.npz --against b.npz --key image --against-key image -o out.h5")
    assert "--against-key" not in named.stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("narrow.npy --against base.npy -o out.h5", "5 dimensions and the base has 12"),
        ("nan.npy --against base.npy -o out.h5", "row 0, column 0"),
        ("queries.npy --against few.npy -o out.h5", "only 3 rows"),
        ("queries.npy --against base.npy -o out.csv", ".h5, .hdf5, .npz, .ibin, .ivecs"),
        ("queries.npy --against base.npy -o base.npy", "also an input"),
        ("queries.npy --against missing.npy -o out.h5", "does not exist"),
        ("queries.npy -o out.h5", "--against"),
    ],
)
def test_bad_input_is_status_2_and_writes_nothing(run, line, cause):
    np.save("narrow.npy", QUERIES[:, :5])
    np.save("nan.npy", QUERIES * np.nan)
    np.save("few.npy", BASE[:3])
    before = set(Path().iterdir())
    assert cause in run(f"query {line}", 2).stderr
    assert set(Path().iterdir()) == before
