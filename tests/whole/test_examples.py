"""The programs in examples/ run, and find what they should."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_digits(tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.setattr("sys.argv", ["digits.py", str(tmp_path / "plot.png")])
    found = run("digits")
    pyplot.close("all")
    assert found["accuracy"] >= 0.97
    assert set(found["held_out"].tolist()).isdisjoint(found["training"].tolist())
    assert found["train"].traces <= 1
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_mixture():
    from sklearn.mixture import GaussianMixture

    found = run("mixture")
    points, means = np.asarray(found["points"]), [centre for centre, *_ in found["clusters"]]
    fitted = GaussianMixture(3, covariance_type="diag", tol=1e-9, means_init=means, random_state=0)
    fitted.fit(points)
    assert found["log_likelihood"]().item() == pytest.approx(fitted.score(points), abs=1e-6)
    np.testing.assert_allclose(np.asarray(found["means"]), fitted.means_, atol=1e-3)
    np.testing.assert_allclose(np.asarray(found["weights"]), [0.5, 0.3, 0.2], atol=0.01)


def test_minimize():
    from scipy.optimize import rosen_der, rosen_hess_prod

    found = run("minimize")
    for result in (found["quasi_newton"], found["newton"]):
        assert result.success
        np.testing.assert_allclose(result.x, 1, atol=1e-3)
    x, v = np.random.default_rng(0).normal(size=(2, 100))
    np.testing.assert_allclose(np.asarray(found["value_and_gradient"](x)[1]), rosen_der(x))
    np.testing.assert_allclose(np.asarray(found["hessian_times"](x, v)), rosen_hess_prod(x, v))


def test_gpt2(capsys):
    pytest.importorskip("huggingface_hub")
    pytest.importorskip("tokenizers")
    runpy.run_path(str(EXAMPLES / "gpt2.py"))["main"]("A good array library should")
    # This is what the transformers library generates; tools/time_gpt2.py compares the two afresh.
    expected = (
        "A good array library should be used to create"
        + " a library that can be used to create" * 3
    )
    assert capsys.readouterr().out == f"{expected} a library that can\n"
