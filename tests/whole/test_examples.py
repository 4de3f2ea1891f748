"""The programs in examples/ run, and find what they should."""

import doctest
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._bench import libraries
from ndfuse._bench.suites import gradients
from ndfuse._jit.report import report

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def assert_one_region(function, *args):
    found = function.explain(*args)
    assert (len(found.regions), found.python_lines) == (1, ()), found


def test_digits(tmp_path, monkeypatch):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    monkeypatch.setattr("sys.argv", ["digits.py", str(tmp_path / "plot.png")])
    found = run("digits")
    pyplot.close("all")
    assert found["accuracy"] >= 0.97
    assert set(found["held_out"].tolist()).isdisjoint(found["training"].tolist())
    assert_one_region(found["train"], found["batch"])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def demo(script):
    command = [sys.executable, EXAMPLES.parent / "tools" / "demo.py", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_demo_finds_the_cavitys_vortex_both_ways(tmp_path):
    source = (EXAMPLES / "cavity.py").read_text().replace("END_TIME = 32.0", "END_TIME = 12.0")
    (script := tmp_path / "cavity.py").write_text(source)
    done = demo(script)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "The outputs agree.")
    assert "The vortex is at (0.609, 0.734), with psi = -0.10" in done.stdout


def test_the_demo_fails_if_the_outputs_differ(tmp_path):
    (script := tmp_path / "loaded.py").write_text("import sys; print('ndfuse' in sys.modules)")
    done = demo(script)
    assert done.returncode == 1 and "The outputs differ" in done.stderr


def test_mixture():
    from sklearn.mixture import GaussianMixture

    found = run("mixture")
    points, means = np.asarray(found["points"]), [centre for centre, *_ in found["clusters"]]
    fitted = GaussianMixture(3, covariance_type="diag", tol=1e-9, means_init=means, random_state=0)
    fitted.fit(points)
    assert found["log_likelihood"]().item() == pytest.approx(fitted.score(points), abs=1e-6)
    np.testing.assert_allclose(np.asarray(found["means"]), fitted.means_, atol=1e-3)
    np.testing.assert_allclose(np.asarray(found["weights"]), [0.5, 0.3, 0.2], atol=0.01)
    assert_one_region(found["improve"])


def test_minimize():
    from scipy.optimize import rosen_der, rosen_hess_prod

    found = run("minimize")
    for result in (found["quasi_newton"], found["newton"]):
        assert result.success
        np.testing.assert_allclose(result.x, 1, atol=1e-3)
    x, v = np.random.default_rng(0).normal(size=(2, 100))
    np.testing.assert_allclose(np.asarray(found["value_and_gradient"](x)[1]), rosen_der(x))
    np.testing.assert_allclose(np.asarray(found["hessian_times"](x, v)), rosen_hess_prod(x, v))
    assert_one_region(found["first_order"], x)
    assert_one_region(found["second_order"], x, v)


def test_each_step_of_a_small_gpt2_is_one_region():
    kind, rng = runpy.run_path(str(EXAMPLES / "gpt2.py"))["GPT2"], nd.random.Generator(0)
    shapes = {"wte": (9, 4), "wpe": (8, 4), "ln_f": (4,)}
    parts = {"ln_1": (4,), "ln_2": (4,), "attn.c_attn": (4, 12), "attn.c_proj": (4, 4)}
    parts |= {"mlp.c_fc": (4, 16), "mlp.c_proj": (16, 4)}
    shapes |= {f"h.{n}.{name}": shape for n in range(2) for name, shape in parts.items()}
    model = object.__new__(kind)
    model.config = {"n_head": 2, "n_embd": 4, "n_layer": 2, "n_positions": 8}
    model.config["layer_norm_epsilon"], model.weights = 1e-5, {}
    for name, shape in shapes.items():
        model.weights[f"{name}.weight"] = rng.standard_normal(shape, nd.float32)
        model.weights[f"{name}.bias"] = rng.standard_normal(shape[-1], nd.float32)
    kind.advance = kind.advance.__wrapped__
    expected = list(model.generate([1, 2], 5))
    kind.advance = nd.jit(kind.advance, strict=True)
    assert list(model.generate([1, 2], 5)) == expected
    assert kind.advance.traces == 2


@pytest.mark.parametrize("case", gradients.traced.cases.values(), ids=lambda case: case.name)
def test_a_gradient_benchmark_is_one_region(case):
    step = libraries.ndfuse().prepare(case.program, is_traced=True)
    assert_one_region(step, *map(nd.asarray, case.inputs(500)))


@pytest.mark.parametrize("page", ["docs/optimisers.md", "docs/tour.md", "nd.jit"])
def test_a_documented_example_is_one_region(page, monkeypatch, tmp_path):
    text = nd.jit.__doc__ if page == "nd.jit" else (EXAMPLES.parent / page).read_text()
    functions, jit = [], nd.jit
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nd, "jit", lambda f: functions.append(jit(f)) or functions[-1])
    examples = doctest.DocTestParser().get_doctest(text, {"nd": nd, "np": np}, page, None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(examples).failed and functions
    for found in (report(function._project) for function in functions):
        assert (len(found.regions), found.python_lines) == (1, ()), found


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
