"""Whether this process shares the cores with others that its program has started."""

import sys


def is_worker() -> bool:
    """Whether `multiprocessing` started it, as `concurrent.futures` and joblib's pools do too."""
    module = sys.modules.get("multiprocessing.process")
    return module is not None and module.parent_process() is not None
