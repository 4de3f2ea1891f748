"""The programs in examples/ports/ give what NumPy does."""

import runpy
from pathlib import Path

import numpy as np
import pytest

PORTS = Path(__file__).parents[2] / "examples" / "ports"

# Odd sizes, at which the larger arrays are compiled.
SIZES = {"wind_tunnel": (97, 45, 6), "backtest": (631, 54, 61), "cell_count": (191, 14)}


def main_of(name):
    return runpy.run_path(str(PORTS / f"{name}.py"))["main"]


@pytest.mark.parametrize("name", SIZES)
def test_a_numpy_program_needs_only_its_import_changed(name):
    source = (PORTS / f"{name}.py").read_text()
    original = {"__name__": name}
    exec(source.replace("ndfuse", "numpy"), original)
    expected, found = original["main"](*SIZES[name]), main_of(name)(*SIZES[name])
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        value = np.asarray(value)
        # The micrograph is filtered in float32.
        tolerance = 1e-5 if key == "peak" else 1e-9
        scale = float(np.nanmax(np.abs(value.astype(float)), initial=0))
        np.testing.assert_allclose(
            np.asarray(found[key]), value, tolerance, tolerance * scale, err_msg=key, strict=True
        )


def test_djl_attention():
    from scipy.special import log_softmax, softmax

    found = main_of("djl_attention")(120)
    parameters, (tokens, lengths, labels) = found["parameters"], found["batch"]
    embedded = parameters["embedding"][tokens]
    scores = embedded @ parameters["query"][:, 0] / 4
    weights = softmax(np.where(np.arange(12) < lengths[:, None], scores, -np.inf), axis=1)
    expected = log_softmax(np.einsum("bl,blw->bw", weights, embedded) @ parameters["output"], 1)
    np.testing.assert_allclose(found["predicted"], expected, atol=1e-4)
    assert np.mean(expected.argmax(1) == labels) == pytest.approx(found["accuracy"])
    assert found["accuracy"] > 0.99


def test_mxnet_factors():
    found = main_of("mxnet_factors")()
    scores = np.asarray(found["parameters"]["user"]) @ np.asarray(found["parameters"]["item"]).T
    users, items, ratings = map(np.asarray, found["held_out"])
    assert found["error"] == pytest.approx(np.sqrt(np.mean((scores[users, items] - ratings) ** 2)))
    # The ratings' noise is 0.1, and their own spread about 2.
    assert found["error"] < 0.2
    np.testing.assert_array_equal(found["favourites"], np.argsort(-scores)[:, :3])


def test_nd4j_clusters():
    found = {key: np.asarray(x) for key, x in main_of("nd4j_clusters")(7005).items()}
    data = np.where(np.isnan(found["raw"]), np.nanmean(found["raw"], 0), found["raw"])
    data = (data - data.mean(0)) / data.std(0, ddof=1)
    points = np.linalg.solve(np.linalg.cholesky(np.cov(data.T) + np.eye(6) / 2), data.T).T
    np.testing.assert_allclose(found["points"], points, atol=1e-12)
    nearest = np.square(points[:, None] - found["centres"]).sum(2).argmin(1)
    np.testing.assert_array_equal(found["nearest"], nearest)
    means = [points[nearest == cluster].mean(0) for cluster in range(5)]
    np.testing.assert_allclose(found["centres"], means, atol=1e-12)
    table = np.histogram2d(found["labels"], nearest, 5)[0]
    assert table.max(1).sum() > 0.99 * len(points)
