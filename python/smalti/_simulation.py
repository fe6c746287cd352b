"""The simulator's options."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from smalti import _native
from smalti._errors import error

type Numerics = Literal["fma", "hardware"]


@dataclass(frozen=True)
class Simulation:
    """How a kernel is checked on the CPU."""

    checks: bool = True
    numerics: Numerics = "fma"
    keep_going: bool = False
    allow: tuple[str, ...] = ()

    @staticmethod
    def choose(
        target: str, checks: bool, numerics: Numerics, keep_going: bool, allow: Iterable[str]
    ) -> "Simulation":
        """Refuses what makes no sense, or none for `target`."""
        simulation = Simulation(bool(checks), numerics, bool(keep_going), _allowances(allow))
        if numerics not in ("fma", "hardware"):
            raise error(
                "bad-arguments", f"there are no numerics `{numerics}`", "use `fma` or `hardware`"
            )
        _native.check_simulation(target, simulation)
        return simulation

    @property
    def goes_past_faults(self) -> bool:
        return self.keep_going or bool(self.allow)


def _allowances(allow: Iterable[str]) -> tuple[str, ...]:
    texts = tuple(allow) if isinstance(allow, Iterable) and not isinstance(allow, str) else None
    if texts is None or not all(isinstance(text, str) for text in texts):
        raise error(
            "bad-arguments",
            f"`allow` is {allow!r}, and not a list of strings",
            'write one such as `["E0701@kernel.py:42"]`',
        )
    return texts
