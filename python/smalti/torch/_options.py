"""The target and options that `install` or `use` has put in force."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from smalti import _native
from smalti._errors import error
from smalti._simulation import Numerics, Simulation
from smalti._targets import Hardware, default_target, hardware

type Autotune = Literal["first", "all"]


@dataclass(frozen=True, eq=False)
class Options:
    """Those of one `install` or `use`."""

    target: str
    hardware: Hardware
    simulation: Simulation
    autotune: Autotune
    placed: set[str] = field(default_factory=set)
    """The allowances whose line some kernel has had."""

    @staticmethod
    def choose(
        target: str | None,
        checks: bool,
        numerics: Numerics,
        keep_going: bool,
        allow: Iterable[str],
        autotune: Autotune,
    ) -> "Options":
        """Refuses what makes no sense. With no target, takes the one in force, if any."""
        if target is None:
            target = stack[-1].target if stack else default_target()
        if autotune not in ("first", "all"):
            raise error("bad-arguments", f"`autotune` is {autotune!r}", 'use "first" or "all"')
        features = hardware(target)
        simulation = Simulation.choose(target, checks, numerics, keep_going, allow)
        return Options(target, features, simulation, autotune)

    @property
    def architecture(self) -> int:
        """Such as 90."""
        major, minor = self.hardware.compute_capability
        return 10 * major + minor

    def simulation_of(self, has_line_of: Callable[[str], bool]) -> Simulation:
        """With only the allowances for one kernel's lines, so that the others don't warn in it."""
        if not self.simulation.allow:
            return self.simulation
        allow = tuple(filter(has_line_of, self.simulation.allow))
        self.placed.update(allow)
        return replace(self.simulation, allow=allow)

    def warn_of_stray_allowances(self) -> None:
        for allowance in self.simulation.allow:
            if allowance not in self.placed:
                _native.warn_of_stray_allowance(allowance)


stack: list[Options] = []
"""The last is in force, in every thread."""


def current() -> Options:
    if not stack:
        raise error(
            "bad-arguments",
            "something that was made for the simulator is used after `smalti.torch.use` has ended",
            "move this call into the `with` block",
        )
    return stack[-1]
