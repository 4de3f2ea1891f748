"""Starting afresh: in a new process, or with no plan or kernel loaded."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ndfuse._backends.cpu import program
from ndfuse._ops.linalg import products
from ndfuse._runtime.force import clear_plans


def run(code, timeout=120, **environment):
    """Return what a program prints, with an empty kernel cache. It must succeed with no message."""
    paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {"NDFUSE_MODE": "auto", "PYTHONPATH": os.pathsep.join(paths)}
    if "nd.jit" in code:
        # What `python -c` runs has no source, so it would not be compiled.
        code = f"import sources; sources.defined({code!r}, globals())"
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | settings | {"NDFUSE_CACHE_DIR": empty} | environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    assert (done.returncode, done.stderr) == (0, ""), f"status {done.returncode}: {done.stderr}"
    return done.stdout.strip()


def forget_kernels():
    """Empty every cache that could hold a plan, a kernel or a choice made for a processor."""
    clear_plans()
    for name, module in list(sys.modules.items()):
        if name.startswith((program.__package__, products.__name__)):
            for cached in vars(module).values():
                if hasattr(cached, "cache_info") and cached.cache_info().maxsize:
                    cached.cache_clear()
