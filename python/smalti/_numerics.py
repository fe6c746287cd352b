"""How the simulator adds up matrix products."""

from typing import Literal

from smalti._errors import error
from smalti._targets import TPU_TARGETS

type Numerics = Literal["fma", "hardware"]


def check_numerics(numerics: str, target: str) -> None:
    if numerics not in ("fma", "hardware"):
        raise error(
            "bad-arguments", f"there are no numerics `{numerics}`", "use `fma` or `hardware`"
        )
    if numerics == "hardware" and target in TPU_TARGETS:
        raise error(
            "bad-arguments",
            f"smalti has no model of how a {target} adds up products",
            "leave `numerics` out, or choose a GPU as the target",
        )
