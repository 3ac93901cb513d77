"""Defers SIGINT, SIGTERM and SIGHUP, so that training can stop between two steps."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any

# How long Ctrl-C waits for the current step to finish before it interrupts the step.
GRACE_SECONDS = 1


class DeferredSignals:
    """Records signals until release(). It replaces only default handlers, and only on the main thread."""

    def __init__(self, has_folder: bool) -> None:
        self.received = 0
        self._previous: dict[int, Any] = {}
        self._timer: threading.Timer | None = None
        self._has_raised = False
        defaults: dict[int, Any] = {signal.SIGINT: signal.default_int_handler}
        if has_folder:
            defaults |= {signal.SIGTERM: signal.SIG_DFL, signal.SIGHUP: signal.SIG_DFL}
        for number, handler in defaults.items():
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is handler:
                self._previous[number] = signal.signal(number, self._record)

    def _record(self, number: int, frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            self._has_raised = True
            raise KeyboardInterrupt
        self.received = self.received or number
        if self.received == signal.SIGINT and self._timer is None:
            self._timer = threading.Timer(GRACE_SECONDS, signal.pthread_kill, (threading.get_ident(), number))
            self._timer.start()

    def release(self) -> None:
        """Restores the previous handlers, and raises the signal that was received, if any."""
        try:
            if self._timer is not None:
                self._timer.cancel()
                self._timer.join()
        finally:
            for number, handler in self._previous.items():
                signal.signal(number, handler)
        if self.received != 0 and not self._has_raised:
            signal.raise_signal(self.received)
