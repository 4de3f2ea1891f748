"""What `--check` prints."""

from collections import Counter, defaultdict

from ndfuse._run.checking.comparing import Check
from ndfuse._run.checking.differences import Difference
from ndfuse._run.wording import counted, label


def _described(x: Difference) -> str:
    name = x.name if x.name.startswith("the ") else f"`{x.name}`"
    if x.text:
        return f"{name} is {x.text}"
    ulps = f", {x.ulps:.3g} ULP" if x.ulps else ""
    return f"{name} differs by {x.absolute:.2g} (relative {x.relative:.2g}{ulps})"


def written(checks: list[Check]) -> str:
    """The regions that the same lines have, for different types, are taken together."""
    places: dict[str, list[Check]] = defaultdict(list)
    for check in sorted((x for x in checks if x.attempts), key=lambda x: (x.filename, x.lines)):
        places[label(check.filename, *check.lines, check.function)].append(check)
    ran = [x for group in places.values() for x in group]
    compared = sum(bool(x.comparisons) for x in ran)
    lines = [f"ndfuse check: {compared} of {counted(len(ran), 'region')} compared with Python"]
    largest: dict[str, Difference] = {}
    for place, group in places.items():
        lines.append(f"  {place}")
        if found := [x.largest for x in group if x.largest]:
            largest[place] = max(found)
        if count := sum(x.comparisons for x in group):
            result = _described(largest[place]) if found else "no difference"
            lines.append(f"      {counted(count, 'execution')}: {result}")
        skipped = sum((x.skipped for x in group), Counter[str]())
        for reason, times in skipped.items():
            lines.append(f"      {counted(times, 'execution')} skipped: it {reason}")
        if not (count or skipped):
            lines.append("      It handed its first statement to Python each time.")
    if largest:
        place = max(largest, key=largest.__getitem__)
        lines.append(f"Largest difference: {_described(largest[place])}, at {place}.")
    elif compared:
        lines.append("No difference was found.")
    return "\n".join(lines)
