"""Holds back Ctrl-C and its kin, so that training can stop between two steps."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any

# How long a step may take to end before Ctrl-C breaks into it.
PATIENCE_SECONDS = 1


class HeldSignals:
    """It leaves alone any handler of the user's. Only the main thread has signals."""

    def __init__(self, has_folder: bool) -> None:
        self.received = 0
        self._before: dict[int, Any] = {}
        self._timer: threading.Timer | None = None
        self._has_raised = False
        usual: dict[int, Any] = {signal.SIGINT: signal.default_int_handler}
        if has_folder:
            usual |= {signal.SIGTERM: signal.SIG_DFL, signal.SIGHUP: signal.SIG_DFL}
        for number, handler in usual.items():
            if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is handler:
                self._before[number] = signal.signal(number, self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            self._has_raised = True
            raise KeyboardInterrupt
        self.received = self.received or number
        if self.received == signal.SIGINT and self._timer is None:
            self._timer = threading.Timer(
                PATIENCE_SECONDS, signal.pthread_kill, (threading.get_ident(), number)
            )
            self._timer.start()

    def release(self) -> None:
        """Lets one that has come take its usual course."""
        try:
            if self._timer is not None:
                self._timer.cancel()
                self._timer.join()
        finally:
            for number, handler in self._before.items():
                signal.signal(number, handler)
        if self.received != 0 and not self._has_raised:
            signal.raise_signal(self.received)
