"""The benchmark's programs give NumPy's answers, and its harness reports what happened."""

import json
import sys

import numpy as np
import pytest

import ndfuse as nd
from ndfuse._bench import check, child, libraries, limits, measure, race
from ndfuse._bench.case import QUICK_SIZE, Job, Suite
from ndfuse._bench.suites import SUITES, wide
from ndfuse.cli import main

TINY = 2_003
GRADIENTS = ["gradients", "gradients-eager"]
CASES = {
    name if title not in ("standard", "extras", "single") else f"{title}.{name}": case
    for title, suite in SUITES.items()
    for name, case in suite.cases.items()
    if title not in GRADIENTS
}
GELU = Job("gelu", TINY)


def results_of(library, case):
    results = library.prepare(case.program, case.is_traced)(*map(library.load, case.inputs(TINY)))
    return [np.asarray(result) for result in libraries.as_tuple(results)]


def ok(seconds):
    return {"status": "ok", "seconds": seconds}


@pytest.mark.parametrize("mode", ["auto", "compiled"])
@pytest.mark.parametrize("name", CASES)
def test_program_gives_numpys_answer(name, mode):
    case = CASES[name]
    with nd.config(mode=mode):
        found = results_of(libraries.ndfuse(), case)
    assert check.fault(case, found, check.expected_results(case, TINY)) == ""
    assert [x.dtype for x in found] == [x.dtype for x in results_of(libraries.numpy(), case)]


@pytest.mark.parametrize("suite", GRADIENTS)
@pytest.mark.parametrize("name", SUITES["gradients"].cases)
def test_gradient_step_agrees_with_finite_differences(suite, name):
    case = SUITES[suite].cases[name]
    found = results_of(libraries.ndfuse(), case)
    assert check.fault(case, found, check.expected_results(case, TINY)) == ""
    assert {x.dtype for x in found} == {np.dtype(np.float32)}


def test_the_judge_does_not_trust_a_wrong_gradient():
    wrong = libraries.reference().xp.value_and_grad(lambda xp, x: x[0] @ xp.stop_gradient(x[0]))
    with pytest.raises(ValueError, match="finite differences"):
        wrong([np.ones(3)])


def test_small_arrays_lose_only_to_pytorch():
    rows = [
        race.Row(Job(name, 16), {"ndfuse": ok(2), "numpy": ok(0.5), "torch": ok(seconds)})
        for name, seconds in (("a", 3), ("b", 1))
    ]
    assert race.summarise(SUITES["small"], rows).figures["losses"] == ["b at 16: 0.50x torch"]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([np.array([1.0, 2.1])], "differs in 1 of 2"),
        ([np.array([1.0, np.nan])], "differs in 1 of 2"),
        ([np.array([[1.0, 2.0]])], "shape"),
        ([], "0 results"),
    ],
)
def test_faults_are_found(results, message):
    assert message in check.fault(CASES["gelu"], results, [np.array([1.0, 2.0])])


def test_float32_accuracy_is_not_enough_for_a_float64_program():
    case = CASES["haversine"]
    expected = check.expected_results(case, TINY)
    assert check.fault(case, [expected[0].astype(np.float32)], expected)


@pytest.mark.parametrize("right_calls", [0, 1])
def test_a_wrong_result_gets_no_time(right_calls):
    errors = iter([0] * right_calls)
    library = libraries.Library(np, wrap=lambda function: lambda x: function(x) + next(errors, 1))
    case = CASES["gelu"]
    outcome = measure.speed(library, case, TINY, check.expected_results(case, TINY), 0.001)
    assert outcome["status"] == "wrong"
    assert "seconds" not in outcome


def test_ratios_means_and_losses():
    wrong = {"status": "wrong", "detail": "differs"}
    report = race.summarise(
        Suite(kind="bounded"),
        [
            race.Row(Job("a", 1), {"ndfuse": ok(1), "numpy": ok(9), "torch": ok(8), "jax": wrong}),
            race.Row(Job("b", 1), {"ndfuse": ok(2), "numpy": ok(4), "torch": ok(5), "jax": ok(1)}),
            race.Row(Job("c", 1), {"ndfuse": wrong, "numpy": ok(1), "torch": ok(1), "jax": ok(1)}),
        ],
    )
    means = {"eager": 4, "compilers": 0.5, "best": 2}
    assert report.figures["geometric_means"] == pytest.approx(means)
    assert report.figures["losses"] == ["b at 1: 0.50x jax", "c at 1: wrong"]
    assert report.figures["results"][1]["share_of_bound"] == pytest.approx(2 / 5.000002)
    assert len(report.notes["Problems"]) == 2
    assert report.failures == 1


def test_shares_of_the_bandwidth():
    count = len(limits.FOOTPRINTS)
    machine = limits.Limits(2, [100e9] * (count - 1) + [10e9], [50e9] * (count - 1) + [5e9], 1e11)
    assert machine.least_seconds(3_000_000, 1_000_000) == pytest.approx(2e6 / 100e9 + 2e6 / 50e9)
    assert machine.least_seconds(0, 10**9) == pytest.approx(0.2)
    own = ok(0.4) | {"read_bytes": 10**9, "written_bytes": 0}
    row = race.Row(Job("a", 1), {"ndfuse": own, "numpy": ok(2), "one-thread": ok(0.2)})
    figures = race.summarise(Suite(), [row], [machine]).figures
    assert figures["results"][0]["share_of_bandwidth"] == pytest.approx(0.25)
    assert figures["geometric_means"] == pytest.approx({"eager": 5, "best": 5, "one-thread": 0.5})
    assert figures["losses"] == []


def test_limits_and_one_thread_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FOOTPRINTS", (2**16, 2**20))
    monkeypatch.setattr(limits, "_TRY_BYTES", 2**20)
    with nd.config(threads=3):
        figures = bench(tmp_path, "--suite scaling --only haversine --sizes 2K --limits")
    assert [(x["threads"], len(x["copy"])) for x in figures["limits"]] == [(1, 2), (3, 2)]
    [result] = figures["results"]
    assert result["libraries"]["ndfuse"]["written_bytes"] == 8 * 2000
    assert list(figures["geometric_means"]) == ["one-thread"]


def test_choosing_jobs():
    assert SUITES["core"].jobs(["gel", "k*s"], [5], False) == [
        ("gelu", 5),
        ("kmeans_distances", 5),
        ("black_scholes", 5),
    ]
    quick = SUITES["wide"].jobs(None, None, True)
    assert [job.case for job in quick] == list(SUITES["wide"].cases)
    assert max(job.size for job in quick) <= QUICK_SIZE


def test_each_wide_program_has_one_subject():
    by_subject = [name for subject in wide.SUBJECTS for name in SUITES[subject].cases]
    assert by_subject == list(SUITES["wide"].cases)
    assert len(by_subject) == 84


def test_a_crash_costs_one_answer(tmp_path):
    with child.Child("numpy", str(tmp_path)) as worker:
        assert worker.ask("expect", "core", GELU)["status"] == "ok"
        worker._process.kill()
        assert worker.ask("speed", "core", GELU, quick=True)["status"] == "crashed"
        assert worker.ask("speed", "core", GELU, quick=True)["status"] == "ok"


def test_a_hang_is_a_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "PYTHON", (sys.executable, "-c", "import time; time.sleep(60)"))
    monkeypatch.setattr(child, "TIMEOUT_SECONDS", 0.05)
    with child.Child("numpy", str(tmp_path)) as worker:
        assert worker.ask("speed", "core", GELU)["status"] == "timeout"


def test_children_do_not_inherit_a_pinned_blas(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    assert "OPENBLAS_CORETYPE" not in child.environment()


def bench(tmp_path, arguments):
    path = tmp_path / "figures.json"
    assert main(["bench", "--quick", "--json", str(path), *arguments.split()]) == 0
    return json.loads(path.read_text())


def test_a_race_from_end_to_end(tmp_path, capsys):
    [result] = bench(tmp_path, "--only jacobi --sizes 2K --markdown --peers")["results"]
    assert list(result["libraries"]) == ["ndfuse", "numpy"]
    assert set(result["ratios"]) == {"numpy", "eager", "best"}
    assert "| jacobi | 2,000 |" in capsys.readouterr().out


def test_an_interrupted_race_reports_what_it_finished(tmp_path, monkeypatch, capsys):
    def ask(self, action, suite, job, quick=False):
        if job.size == 3000:
            raise KeyboardInterrupt
        return {"status": "ok", "seconds": 1.0}

    monkeypatch.setattr(child.Child, "ask", ask)
    path = tmp_path / "figures.json"
    arguments = ["--only", "jacobi", "--sizes", "2K", "3K", "--peers"]
    assert main(["bench", "--json", str(path), *arguments]) == 130
    assert [x["size"] for x in json.loads(path.read_text())["results"]] == [2000]
    assert "jacobi" in capsys.readouterr().out


def test_cold_costs_from_end_to_end(tmp_path, capsys):
    figures = bench(tmp_path, "--suite cold --only gelu")
    assert set(figures["median_extra_seconds"]) == {"empty", "filled"}
    assert "import_seconds" in figures
    assert "filled cache" in capsys.readouterr().out
