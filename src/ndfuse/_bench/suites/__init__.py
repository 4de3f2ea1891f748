"""The suites by name. To add one, write a file of cases and list it here."""

from dataclasses import replace

from ndfuse._bench.case import Suite
from ndfuse._bench.suites import core, extras, gradients, operations, standard, wide1, wide2, wide3

_FIRST_CALLS = {
    name: replace(case, sizes=case.sizes[:1]) for name, case in core.suite.cases.items()
}

SUITES = {
    "core": core.suite,
    "small": operations.small,
    "sweep": operations.sweep,
    "cold": Suite(peers=["numpy"], kind="cold", cases=_FIRST_CALLS),
    "gradients": gradients.traced,
    "gradients-eager": gradients.untraced,
    "standard": standard.suite,
    "extras": extras.suite,
    "wide": Suite(cases=wide1.suite.cases | wide2.suite.cases | wide3.suite.cases),
    "wide1": wide1.suite,
    "wide2": wide2.suite,
    "wide3": wide3.suite,
}
