"""Measures of a model's predictions. `docs/calibration.md` is the manual."""

from ndfuse._metrics.calibration import Calibration, Histogram, ReliabilityCurve

__all__ = ["Calibration", "Histogram", "ReliabilityCurve"]
