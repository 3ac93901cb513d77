"""The `tachy` command, with Gymnasium's environments."""

import os
import signal
import sys

from tachy import _core


def main() -> None:
    # Python's SIGINT handler cannot run while C++ does. A training run installs its own handler.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Lets an id such as my_module:MyEnv-v0, or a part's name, import a module from the working directory.
    sys.path.append(os.getcwd())
    sys.exit(_core.command_line([os.fsencode(word) for word in ["tachy", *sys.argv[1:]]]))


if __name__ == "__main__":
    main()
