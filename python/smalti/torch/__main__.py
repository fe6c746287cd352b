"""`python -m smalti.torch`: runs a script or module, unchanged, with its Triton kernels on the simulator."""

from smalti import _script

from . import install


def main() -> None:
    description = "Run a PyTorch program with no GPU, and its Triton kernels on smalti's simulator."
    parser = _script.parser("smalti.torch", description, "sm_80 or sm_100a")
    parser.add_argument(
        "--autotune",
        choices=["first", "all"],
        default="first",
        help="which of an autotuner's configurations are checked",
    )
    _script.run(parser, install)


if __name__ == "__main__":
    main()
