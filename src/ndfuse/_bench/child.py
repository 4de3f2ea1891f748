"""The parent's end of a worker. A crash or a hang costs one answer, and the next gets a new one."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ndfuse._bench.case import Job
from ndfuse._bench.measure import Outcome

TIMEOUT_SECONDS = 180.0
PYTHON = (sys.executable, "-P")

# The first two can pin BLAS to a slow kernel, and the last would put compiling into import times.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _UNSET}
    # Otherwise torch.compile starts helper processes, which run while others are timed.
    return kept | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}


class Child:
    """One library's process, started when first asked. Its children share `directory`."""

    def __init__(self, library: str, directory: str, **variables: str) -> None:
        self._command = [*PYTHON, "-m", "ndfuse._bench.worker", library]
        self._directory = directory
        self._log = Path(directory, f"{library}.log")
        self._environment = environment() | variables
        self._process: subprocess.Popen[str] | None = None

    def _start(self) -> subprocess.Popen[str]:
        with self._log.open("w") as log:
            return subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self._environment,
                text=True,
            )

    def ask(self, action: str, suite: str, job: Job, quick: bool = False) -> Outcome:
        """Have the worker `expect` a job's results, or measure its `speed` or `memory`."""
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        request = {"action": action, "suite": suite, "quick": quick, "directory": self._directory}
        deadline = time.monotonic() + TIMEOUT_SECONDS
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        try:
            with suppress(OSError):
                print(json.dumps(request | job._asdict()), file=process.stdin, flush=True)
            if line := process.stdout.readline():
                outcome: Outcome = json.loads(line)
                return outcome
            status = process.wait()
        finally:
            watchdog.cancel()
        self.close()
        if time.monotonic() >= deadline:
            return {"status": "timeout", "detail": f"no answer in {TIMEOUT_SECONDS:g} s"}
        last_words = self._log.read_text(errors="replace").strip().splitlines()[-1:]
        return {"status": "crashed", "detail": ": ".join([f"exit status {status}", *last_words])}

    def close(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
            self._process = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
