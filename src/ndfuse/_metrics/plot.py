"""The picture of a calibration. Importing this module needs matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

try:
    from matplotlib import pyplot
    from matplotlib.ticker import MaxNLocator
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("plot: needs matplotlib; pip install matplotlib") from error

if TYPE_CHECKING:
    from ndfuse._metrics.calibration import Calibration


def figure_of(calibration: Calibration, label: int | None) -> Any:
    predicted, observed, _ = map(np.asarray, calibration.reliability_curve(label))
    figure, ((curve, counts), bottom) = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")
    subject = "the likeliest class" if label is None else f"class {label}"
    curve.plot([0, 1], [0, 1], ":", color="grey")
    curve.plot(predicted, observed, "o-")
    curve.set(
        title=f"Reliability of {subject} (error {calibration.expected_error(label):.3f})",
        xlabel="mean probability",
        ylabel="share that came true",
    )

    classes = np.arange(calibration.classes)
    counts.bar(classes - 0.2, np.asarray(calibration.label_counts), 0.4, label="labels")
    counts.bar(classes + 0.2, np.asarray(calibration.prediction_counts), 0.4, label="predictions")
    counts.set(title="Examples by class", xlabel="class", ymargin=0.2)
    counts.xaxis.set_major_locator(MaxNLocator(integer=True))
    counts.legend(ncols=2, loc="upper center")

    histograms = {
        "probability": calibration.probability_histogram(label),
        "residual": calibration.residual_histogram(label),
    }
    for axes, (name, histogram) in zip(bottom, histograms.items(), strict=True):
        axes.stairs(*map(np.asarray, histogram), fill=True)
        axes.set(xlabel=name, ylabel="count", yscale="symlog")
    return figure
