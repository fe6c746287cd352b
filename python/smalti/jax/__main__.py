"""`python -m smalti.jax`: runs a script or module, unchanged, with its kernels through smalti."""

from smalti import _script

from . import install


def main() -> None:
    description = "Run a Python program with its Pallas kernels compiled by smalti."
    parser = _script.parser("smalti.jax", description, "sm_80 or tpu_v5e")
    parser.add_argument(
        "--lowering",
        choices=["smalti", "mosaic"],
        help="whose lowering of Pallas GPU kernels is compiled (default: smalti)",
    )
    _script.run(parser, install)


if __name__ == "__main__":
    main()
