"""The process that runs one library: a line of JSON in is a request, and a line out its outcome."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from ndfuse._bench import check, libraries, measure
from ndfuse._bench.expressions import Unsupported
from ndfuse._bench.suites import SUITES


def _answer(library: libraries.Library, request: dict[str, Any]) -> measure.Outcome:
    case, size = SUITES[request["suite"]].cases[request["case"]], request["size"]
    expected = Path(request["directory"], "expected.npz")
    match request["action"]:
        case "expect":
            np.savez(expected, *check.expected_results(case, size))
            return {"status": "ok"}
        case "memory":
            return measure.memory(library, case, size)
        case _:
            with np.load(expected) as file:
                results = list(file.values())
            budget = measure.QUICK_SECONDS if request["quick"] else measure.SECONDS
            return measure.speed(library, case, size, results, budget)


def serve(name: str) -> None:
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    library = libraries.start(name)
    for line in sys.stdin:
        try:
            outcome = _answer(library, json.loads(line))
        except Unsupported as error:
            outcome = {"status": "unsupported", "detail": str(error)}
        except Exception as error:
            summary = str(error).strip().partition("\n")[0]
            outcome = {"status": "error", "detail": f"{type(error).__name__}: {summary}"}
        print(json.dumps(outcome), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
