"""The `tachy` command, with Gymnasium's environments."""

import os
import signal
import sys

from tachy import _core


def main() -> None:
    # Python would only note the signal. A run sets a handler of its own.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # For an id such as my_module:MyEnv-v0.
    sys.path.append(os.getcwd())
    sys.exit(_core.command_line([os.fsencode(word) for word in ["tachy", *sys.argv[1:]]]))


if __name__ == "__main__":
    main()
