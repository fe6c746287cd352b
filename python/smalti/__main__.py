"""The `smalti` command."""

import signal
import sys

from smalti import _native


def main() -> int:
    # Python would act on Ctrl-C only after the command has ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["smalti", *sys.argv[1:]], sys.path)


if __name__ == "__main__":
    sys.exit(main())
