"""What tests need from the operating system, in the forms that POSIX and Windows have."""

import ctypes
import os
import signal
import sys
import threading

import numpy as np
import pytest

IS_WINDOWS = sys.platform == "win32"

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_timers = pytest.mark.skipif(IS_WINDOWS, reason="needs a timer's signal")
needs_limits = pytest.mark.skipif(IS_WINDOWS, reason="needs limits on a process's resources")

# The signal that `alarm` sends.
ALARM = signal.SIGINT if IS_WINDOWS else signal.SIGALRM
_ringing = []


def alarm(seconds, interval=0):
    """Send `ALARM` after a delay, and then at each interval. A delay of 0 cancels it.

    Windows has no such timer. There another thread raises the signal, as it does for Ctrl-C.
    """
    if not IS_WINDOWS:
        signal.setitimer(signal.ITIMER_REAL, seconds, interval)
        return

    def ring(delay):
        while delay and not is_cancelled.wait(delay):
            signal.raise_signal(ALARM)
            delay = interval

    while _ringing:
        thread, event = _ringing.pop()
        event.set()
        thread.join()
    if seconds:
        is_cancelled = threading.Event()
        thread = threading.Thread(target=ring, args=[seconds], daemon=True)
        thread.start()
        _ringing.append((thread, is_cancelled))


def let_others_write(path, whom):
    """Give `whom`, which is "group" or "all", the right to write to a file or a directory."""
    if not IS_WINDOWS:
        path.chmod(path.stat().st_mode | {"group": 0o020, "all": 0o002}[whom])
        return
    security, descriptor = ctypes.windll.advapi32, ctypes.c_void_p()
    # Full access for the administrators and the owner, and write access for all users or everyone.
    rights = "D:(A;;FA;;;BA)(A;;FA;;;OW)(A;;FW;;;{})".format({"group": "BU", "all": "WD"}[whom])
    parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
    assert parse(rights, 1, ctypes.byref(descriptor), None)
    only_the_list = 4
    assert security.SetFileSecurityW(str(path), only_the_list, descriptor)


def judgeable(z):
    """Return the arguments at which NumPy's complex functions can serve as a reference.

    On Windows they overflow early, lose subnormal numbers, and depart from C99 at infinities.
    """
    if not (IS_WINDOWS and z.dtype.kind == "c"):
        return z
    limits, parts = np.finfo(z.dtype), abs(np.stack([z.real, z.imag]))
    is_ordinary = (parts >= limits.smallest_normal) & (parts < np.log(limits.max))
    return z[(is_ordinary | (parts == 0)).all(0)]


def need_wider_than(dtype):
    """Skip a test whose reference is a long double, where that is float64: on Windows and macOS."""
    if np.finfo(np.longdouble).nmant <= np.finfo(dtype).nmant:
        pytest.skip("the reference needs a long double that is wider than float64")
