"""Programs from many fields, one file for each subject."""

from ndfuse._bench.case import Suite
from ndfuse._bench.suites.wide import (
    finance,
    geometry,
    images,
    learning,
    networks,
    physics,
    signals,
    statistics,
)

SUBJECTS = {
    "finance": finance.suite,
    "geometry": geometry.suite,
    "images": images.suite,
    "learning": learning.suite,
    "networks": networks.suite,
    "physics": physics.suite,
    "signals": signals.suite,
    "statistics": statistics.suite,
}

suite = Suite(cases={name: case for x in SUBJECTS.values() for name, case in x.cases.items()})
