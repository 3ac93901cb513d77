"""Brings daemon threads out of the engine before Python ends, since ending them inside it would abort."""

from __future__ import annotations

import atexit
import sys
import threading
import time

from tachy import _core

# How long to wait for an environment or a callback: first to return, and then to heed SystemExit.
PATIENCE_SECONDS = 1
# A thread whose innermost Python frame is in one of these is running the engine's own code.
ENGINE_CALLERS = ("tachy._agent", "tachy._vision")


def _wait_for_threads() -> list[int]:
    """It waits for the engine's own work, such as a checkpoint, and gives the threads that are stuck."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        # A forked process has none of its parent's other threads.
        frames = sys._current_frames()
        threads = list((frames.keys() & _core.threads_in_engine()) - {threading.get_ident()})
        works = any(frames[thread].f_globals.get("__name__") in ENGINE_CALLERS for thread in threads)
        if not threads or (time.monotonic() > deadline and not works):
            return threads
        time.sleep(0.005)


def _stop_threads() -> None:
    _core.begin_exit()
    for thread in _wait_for_threads():
        _core.raise_system_exit_in(thread)
    _wait_for_threads()


def stop_threads_first_at_exit() -> None:
    """Exit handlers run last to first, and an earlier one may close an environment that a thread steps."""
    atexit.unregister(_stop_threads)
    atexit.register(_stop_threads)


stop_threads_first_at_exit()
