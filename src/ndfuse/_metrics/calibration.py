"""Whether a classifier's probabilities mean what they say. Memory does not grow with the data."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from ndfuse import pickling
from ndfuse._array.ndarray import NDArray
from ndfuse._autograd.overrides import stop_gradient
from ndfuse._basics.dtypes import Data, float64, int64, kind_of
from ndfuse._core.contents import data_of
from ndfuse._core.convert import Operand, as_array
from ndfuse._core.scope import composite
from ndfuse._ops.creation.basic import asarray


@pickling.register
class ReliabilityCurve(NamedTuple):
    """For each bin that has any: the mean probability, how often it came true, and how many."""

    predicted: NDArray
    observed: NDArray
    counts: NDArray


@pickling.register
class Histogram(NamedTuple):
    """Equal bins from 0 to 1. Each has its lower edge, and the last has 1 too."""

    counts: NDArray
    edges: NDArray


def _edges(bins: int) -> Data:
    return np.arange(bins + 1) / bins


def _tally(values: Data, rows: Data, shape: tuple[int, int], weights: Data | None = None) -> Data:
    """Count each value in its bin of the row that is given for it."""
    # Cast the edges to the values' dtype, so 0.7 falls in the same bin in float32 and float64.
    inner = _edges(shape[1])[1:-1].astype(values.dtype)
    places = (np.searchsorted(inner, values, "right") + rows * shape[1]).ravel()
    weights = None if weights is None else weights.ravel()
    return np.bincount(places, weights, shape[0] * shape[1]).reshape(shape)


def _elements(x: Operand) -> Data:
    return data_of(stop_gradient(as_array(x, "update")))


def _checked_probabilities(given: Data) -> Data:
    if given.ndim not in (1, 2) or 0 in given.shape[1:] or kind_of(given.dtype) == "c":
        got = f"{given.dtype}{list(given.shape)}"
        raise ValueError(f"update: needs a row of probabilities for each example, got {got}")
    found = given if given.dtype == np.float32 else given.astype(float64)
    if (strays := found[~((found >= 0) & (found <= 1))]).size:
        raise ValueError(f"update: needs probabilities from 0 to 1, got {strays[0]}")
    if found.ndim == 1 or found.shape[1] == 1:
        return np.column_stack([1 - found, found])
    return found


def _checked_labels(labels: Data, count: int, classes: int) -> Data:
    """Return the number of each example's class."""
    if labels.shape == (count, classes):
        if not (((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all()):
            raise ValueError("update: needs one-hot labels, got a row that is not a 1 among 0s")
        return np.asarray(labels.argmax(1))
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"update: needs labels of shape {(count,)} or {(count, classes)}, got {labels.shape}"
        )
    if (strays := labels[~np.isin(labels, np.arange(classes))]).size:
        raise ValueError(f"update: needs labels from 0 to {classes - 1}, got {strays[0]}")
    return labels.real.astype(int64).ravel()


@pickling.register
class Calibration:
    """Counts, reliability curves and histograms of predictions, accumulated over batches.

    >>> calibration = nd.metrics.Calibration(reliability_bins=2)
    >>> calibration.update([0, 1, 1], [[0.75, 0.25], [0.75, 0.25], [0.0, 1.0]])
    >>> calibration.label_counts.tolist(), calibration.prediction_counts.tolist()
    ([1, 2], [2, 1])
    >>> [x.tolist() for x in calibration.reliability_curve(1)]
    [[0.25, 1.0], [0.5, 1.0], [2, 1]]
    """

    def __init__(self, reliability_bins: int = 10, histogram_bins: int = 50) -> None:
        self._bins = operator.index(reliability_bins), operator.index(histogram_bins)
        if min(self._bins) < 1:
            raise ValueError(f"Calibration: needs at least 1 bin, got {min(self._bins)}")
        # Each table has a row for each class. Some have one more, for all classes or the likeliest.
        self._tables: dict[str, Data] = {}

    def reset(self) -> None:
        """Forget every batch."""
        self._tables = {}

    @composite
    def update(self, labels: Operand, probabilities: Operand) -> None:
        """Add a batch.

        Args:
            labels: Each example's class, as a number or as a one-hot row.
            probabilities: A row for each example. One number each is the probability of class 1.
        """
        given = _checked_probabilities(_elements(probabilities))
        count, classes = given.shape
        truth, choice = _checked_labels(_elements(labels), count, classes), given.argmax(1)
        examples, columns = np.arange(count), np.arange(classes + 1)
        is_true = truth[:, None] == columns[:-1]
        claims = np.column_stack([given, given[examples, choice]])
        outcomes = np.column_stack([is_true, choice == truth])
        curves, histograms = ((classes + 1, bins) for bins in self._bins)
        tables = {
            "labels": np.bincount(truth, minlength=classes),
            "predictions": np.bincount(choice, minlength=classes),
            "counts": _tally(claims, columns, curves),
            "claims": _tally(claims, columns, curves, claims).astype(float64),
            "outcomes": _tally(claims, columns, curves, outcomes).astype(float64),
        }
        for name, values in (("probabilities", given), ("residuals", abs(is_true - given))):
            tables[name] = _tally(values[examples, truth], truth, histograms)
            tables[name][-1] = _tally(values, np.zeros((), int64), (1, histograms[1]))
        self._add(tables, "update")

    @composite
    def merge(self, other: Calibration) -> None:
        """Add all the batches of another, such as one from another process."""
        if not isinstance(other, Calibration):
            raise TypeError(f"merge: needs a Calibration, got {type(other).__name__}")
        if other._bins != self._bins:
            raise ValueError(f"merge: needs {self._bins} bins, got {other._bins}")
        if other._tables:
            self._add(other._tables, "merge")

    def _add(self, tables: dict[str, Data], name: str) -> None:
        if self._tables and (classes := len(tables["labels"])) != self.classes:
            raise ValueError(f"{name}: needs {self.classes} classes as before, got {classes}")
        self._tables = {key: table + self._tables.get(key, 0) for key, table in tables.items()}

    def _table(self, name: str) -> Data:
        if not self._tables:
            raise ValueError("Calibration: needs a batch first; call update(labels, probabilities)")
        return self._tables[name]

    def _row(self, name: str, label: int | None) -> Data:
        if label is not None and not 0 <= operator.index(label) < self.classes:
            raise IndexError(f"Calibration: needs a class under {self.classes}, got {label}")
        return np.asarray(self._table(name)[-1 if label is None else operator.index(label)])

    @property
    def classes(self) -> int:
        """The number of classes."""
        return len(self._table("labels"))

    @property
    def label_counts(self) -> NDArray:
        """How many examples each class had."""
        return asarray(self._table("labels"))

    @property
    def prediction_counts(self) -> NDArray:
        """How often each class was the likeliest. A tie goes to the first."""
        return asarray(self._table("predictions"))

    @composite
    def reliability_curve(self, label: int | None = None) -> ReliabilityCurve:
        """Return the curve of one class, or by default of each example's likeliest class."""
        counts = self._row("counts", label)
        kept = counts > 0
        means = (self._row(name, label)[kept] / counts[kept] for name in ("claims", "outcomes"))
        return ReliabilityCurve(*map(asarray, (*means, counts[kept])))

    @composite
    def expected_error(self, label: int | None = None) -> float:
        """Return the mean distance of `reliability_curve(label)` from the diagonal, by example."""
        gaps = abs(self._row("claims", label) - self._row("outcomes", label))
        return float(gaps.sum() / max(self._row("counts", label).sum(), 1))

    @composite
    def probability_histogram(self, label: int | None = None) -> Histogram:
        """Count every probability, or only that of `label` in the examples of that class."""
        return Histogram(asarray(self._row("probabilities", label)), asarray(_edges(self._bins[1])))

    @composite
    def residual_histogram(self, label: int | None = None) -> Histogram:
        """Count each `abs(one_hot - probability)`, chosen as in `probability_histogram`."""
        return Histogram(asarray(self._row("residuals", label)), asarray(_edges(self._bins[1])))

    def plot(self, label: int | None = None) -> Any:
        """Return a matplotlib figure of the counts, the curve and both histograms."""
        from ndfuse._metrics.plot import figure_of

        return figure_of(self, label)
