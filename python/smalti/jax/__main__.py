"""`python -m smalti.jax`: runs a script or module, unchanged, with its kernels through smalti."""

import argparse
import os
import runpy
import sys

import smalti

from . import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m smalti.jax",
        description="Run a Python program with its Pallas kernels compiled by smalti.",
    )
    parser.add_argument(
        "--target", help="such as sm_80 or tpu_v5e (default: the GPU present, else sm_90a)"
    )
    parser.add_argument("--no-checks", action="store_true", help="don't look for races")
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
    parser.add_argument(
        "--lowering",
        choices=["smalti", "mosaic"],
        help="whose lowering of Pallas GPU kernels is compiled (default: smalti)",
    )
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT names a module")
    parser.add_argument("script", metavar="SCRIPT")
    passed_on = parser.add_argument("args", nargs=argparse.REMAINDER, help="the script's arguments")
    passed_on.required = False
    options = parser.parse_args()
    if not options.module and not os.path.exists(options.script):
        parser.error(f"there is no file {options.script}")
    try:
        install(
            options.target,
            checks=not options.no_checks,
            numerics=options.numerics,
            keep_going=options.keep_going,
            allow=options.allow,
            lowering=options.lowering,
        )
    except smalti.Error as error:
        parser.error(str(error))

    sys.argv = [options.script, *options.args]
    if options.module:
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        # As `python script.py` does, in place of the working directory that `-m` put there.
        sys.path[0] = os.path.dirname(os.path.realpath(options.script))
    runpy.run_path(options.script, run_name="__main__")


if __name__ == "__main__":
    main()
