"""Makes daemon threads return from C++ before interpreter shutdown, where killing them would abort."""

from __future__ import annotations

import atexit
import sys
import threading
import time

from tachy import _core

# How long to wait for an environment or a callback: first to return, and then to handle SystemExit.
GRACE_SECONDS = 1
# A thread whose innermost Python frame is in one of these is running tachy's C++, and not user code.
ENGINE_CALLERS = ("tachy._agent", "tachy._vision")


def _wait_for_threads() -> list[int]:
    """Waits for C++ work, such as a checkpoint, and returns the threads that are stuck in user code."""
    deadline = time.monotonic() + GRACE_SECONDS
    while True:
        # A forked process has none of its parent's other threads.
        frames = sys._current_frames()
        threads = list((frames.keys() & _core.threads_in_engine()) - {threading.get_ident()})
        in_cpp = any(frames[thread].f_globals.get("__name__") in ENGINE_CALLERS for thread in threads)
        if not threads or (time.monotonic() > deadline and not in_cpp):
            return threads
        time.sleep(0.005)


def _stop_threads() -> None:
    _core.begin_exit()
    for thread in _wait_for_threads():
        _core.raise_system_exit_in(thread)
    _wait_for_threads()


def stop_threads_first_at_exit() -> None:
    """Makes this module's exit handler run first, since another may close an environment that is in use."""
    atexit.unregister(_stop_threads)
    atexit.register(_stop_threads)


stop_threads_first_at_exit()
