"""What `python -m smalti.jax` and `python -m smalti.torch` share: their flags, and running a program."""

import argparse
import os
import runpy
import sys
from collections.abc import Callable

from smalti._errors import Error


def parser(name: str, description: str, targets: str) -> argparse.ArgumentParser:
    """Each flag is an argument of `install`."""
    parser = argparse.ArgumentParser(prog=f"python -m {name}", description=description)
    parser.add_argument(
        "--target", help=f"such as {targets} (default: the GPU present, else sm_90a)"
    )
    parser.add_argument(
        "--no-checks", dest="checks", action="store_false", help="don't look for races"
    )
    parser.add_argument(
        "--numerics",
        choices=["fma", "hardware"],
        default="fma",
        help="how the simulator adds up MMAs",
    )
    parser.add_argument(
        "--keep-going", action="store_true", help="report each of a kernel's distinct faults"
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="CODE@FILE:LINE",
        help="let this fault pass at this line; it may be repeated",
    )
    return parser


def run(parser: argparse.ArgumentParser, install: Callable[..., None]) -> None:
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("script", metavar="SCRIPT")
    passed_on = parser.add_argument("args", nargs=argparse.REMAINDER, help="the script's arguments")
    passed_on.required = False
    options = vars(parser.parse_args())
    is_module, script, args = (options.pop(name) for name in ("module", "script", "args"))
    if not is_module and not os.path.exists(script):
        parser.error(f"there is no file {script}")
    try:
        install(**options)
    except (ImportError, Error) as error:
        parser.error(str(error))

    sys.argv = [script, *args]
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        # As `python script.py` does, in place of the working directory that `-m` put there.
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")
