"""`nd.metrics.Calibration` against scikit-learn and NumPy."""

import pickle
import sys

import numpy as np
import pytest

import ndfuse as nd
from ndfuse.metrics import Calibration

RANDOM = np.random.default_rng(0)
PROBABILITIES = RANDOM.dirichlet([0.5, 1, 2], 12_001)
LABELS = RANDOM.integers(0, 3, 12_001)
ONE_HOT = np.eye(3)[LABELS]


@pytest.fixture
def calibration(mode):
    found, other = Calibration(5, 7), Calibration(5, 7)
    found.update(LABELS[:11_000], nd.asarray(PROBABILITIES[:11_000].T).T * 1)
    found.update(LABELS[:0], PROBABILITIES[:0])
    other.update(nd.asarray(ONE_HOT[11_000:]), PROBABILITIES[11_000:])
    found.merge(pickle.loads(pickle.dumps(other)))
    return found


def test_counts(calibration):
    assert calibration.label_counts.tolist() == ONE_HOT.sum(0).tolist()
    assert calibration.prediction_counts.tolist() == np.bincount(PROBABILITIES.argmax(1)).tolist()


@pytest.mark.parametrize("label", [None, 0, 2])
def test_reliability(calibration, label):
    from sklearn.calibration import calibration_curve

    chosen = PROBABILITIES.argmax(1) if label is None else np.full_like(LABELS, label)
    claims = PROBABILITIES[np.arange(len(LABELS)), chosen]
    observed, predicted = calibration_curve(chosen == LABELS, claims, n_bins=5, strategy="uniform")
    curve = calibration.reliability_curve(label)
    np.testing.assert_allclose(np.asarray(curve.predicted), predicted)
    np.testing.assert_allclose(np.asarray(curve.observed), observed)
    error = np.average(abs(observed - predicted), weights=np.asarray(curve.counts))
    assert calibration.expected_error(label) == pytest.approx(error)


@pytest.mark.parametrize("label", [None, 1])
def test_histograms(calibration, label):
    where = ... if label is None else (label == LABELS, label)
    for found, values in (
        (calibration.probability_histogram(label), PROBABILITIES),
        (calibration.residual_histogram(label), abs(ONE_HOT - PROBABILITIES)),
    ):
        counts, edges = np.histogram(values[where], 7, (0, 1))
        assert found.counts.tolist() == counts.tolist()
        np.testing.assert_allclose(np.asarray(found.edges), edges)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_edges_belong_to_the_bin_above(dtype):
    calibration = Calibration(10, 10)
    calibration.update(np.ones(11, bool), (np.arange(11) / 10).astype(dtype))
    assert calibration.probability_histogram(1).counts.tolist() == [1] * 9 + [2]


def test_predictions_that_are_being_recorded():
    logits, calibration = nd.zeros((1, 2)), Calibration()
    logits.attach_gradient()
    with nd.GradientCollector():
        calibration.update([1], nd.softmax(logits))
    assert calibration.expected_error() == 0.5


@pytest.mark.parametrize(
    ("labels", "probabilities", "words"),
    [
        ([0], [[2.0, -1.0]], "from 0 to 1"),
        ([0], [[np.nan, 0.5]], "from 0 to 1"),
        ([2], [[0.5, 0.5]], "labels from 0 to 1"),
        ([0.5], [[0.5, 0.5]], "labels from 0 to 1"),
        ([[1, 1]], [[0.5, 0.5]], "one-hot"),
        ([0, 1], [[0.5, 0.5]], "shape"),
        ([0], [[[1.0]]], "a row"),
        ([0], [[0.5, 0.25, 0.25]], "2 classes"),
    ],
)
def test_a_bad_batch_changes_nothing(labels, probabilities, words):
    calibration = Calibration()
    calibration.update([1], [0.75])
    with pytest.raises(ValueError, match=words):
        calibration.update(labels, probabilities)
    assert calibration.label_counts.tolist() == [0, 1]


def test_other_mistakes(calibration):
    with pytest.raises(IndexError, match="under 3"):
        calibration.reliability_curve(3)
    with pytest.raises(ValueError, match="bins"):
        calibration.merge(Calibration())
    with pytest.raises(ValueError, match="bin"):
        Calibration(0)
    calibration.reset()
    with pytest.raises(ValueError, match="batch first"):
        calibration.residual_histogram()


def test_the_plot_shows_the_curve():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    calibration = Calibration()
    calibration.update(LABELS, PROBABILITIES)
    figure = calibration.plot(1)
    pyplot.close(figure)
    drawn = figure.axes[0].lines[1].get_ydata()
    assert drawn.tolist() == calibration.reliability_curve(1).observed.tolist()


def test_without_matplotlib_the_plot_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "ndfuse._metrics.plot", raising=False)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        Calibration().plot()
