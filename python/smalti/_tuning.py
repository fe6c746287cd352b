"""Finds the fastest of a kernel's settings: by timing on a GPU, and otherwise by the estimate."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from smalti import _arrays, _call, _native, _timing
from smalti._errors import Error, Refusal, error
from smalti._kernel import Compiled, Kernel
from smalti._targets import default_target

type Settings = Mapping[str, Any] | Iterable[Mapping[str, Any]]
"""Values for each name, of which every combination is tried, or else the combinations themselves."""
type Kernels = Sequence[tuple[Compiled, _timing.Supply]]

_BAD_SETTING = "E0006"


@dataclass(frozen=True)
class Tuned:
    """The best of some settings. `str` gives a table of them all, with those that were refused."""

    best: dict[str, Any]
    trials: tuple[tuple[dict[str, Any], float], ...]
    """Each setting that compiled, with its seconds. The fastest is first."""
    basis: Literal["timed", "remembered", "predicted"]
    """Whether those were measured now, measured earlier on this kind of GPU, or are estimates."""
    is_checked: bool
    """Whether the best was compared with a reference."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def tune(
    kernel: str | Callable[..., Kernel],
    settings: Settings,
    /,
    *inputs: Any,
    reference: Any = None,
    rtol: float = 0,
    atol: float = 0,
    target: str | None = None,
    cache: bool = True,
) -> Tuned:
    """Tries settings of a library kernel, or of a function that takes them and gives a `Kernel`.

    A GPU times them, and with `cache` keeps the times on disk. With none, they are ranked by their
    estimates. The best is run on `inputs`, and compared with `reference`: an array, or a tuple of them.
    """
    chosen = default_target() if target is None else target

    def compiled(setting: dict[str, Any]) -> Compiled:
        if isinstance(kernel, str):
            return _call.compile(kernel, *inputs, target=chosen, **setting)
        return _call.compile(kernel(**setting), *inputs, target=chosen)

    def kernels(setting: dict[str, Any]) -> Kernels:
        made = compiled(setting)
        return [(made, made._supply(inputs))]

    def run(setting: dict[str, Any]) -> Sequence[Any]:
        return compiled(setting).run(
            *inputs, device="gpu" if _native.has_gpu_for(chosen) else "sim"
        )

    wanted = reference if reference is None or isinstance(reference, tuple) else (reference,)
    return Subject(settings, kernels, run, wanted, rtol, atol).tune(chosen, cache)


def _choices(values: Any) -> Iterable[Any]:
    """A number or a string is the only choice."""
    return values if isinstance(values, Iterable) and not isinstance(values, str) else [values]


class Subject:
    """What the native search calls. It names settings, kernels and inputs by their positions."""

    def __init__(
        self,
        settings: Settings,
        kernels: Callable[[dict[str, Any]], Kernels],
        run: Callable[[dict[str, Any]], Sequence[Any]],
        reference: Sequence[Any] | None,
        rtol: float,
        atol: float,
    ) -> None:
        if isinstance(settings, Mapping):
            combinations = itertools.product(*map(_choices, settings.values()))
            settings = [dict(zip(settings, values, strict=True)) for values in combinations]
        self._settings = [dict(setting) for setting in settings]
        self._names = [
            ", ".join(f"{key}={value!r}" for key, value in setting.items()) or "the defaults"
            for setting in self._settings
        ]
        self._compile, self._run, self._reference = kernels, run, reference
        self._rtol, self._atol = rtol, atol
        self._kernels: dict[int, Kernels] = {}
        self._shown = 0

    def tune(self, target: str, cache: bool) -> Tuned:
        ranked, basis, is_checked, text = _native.tune(self, self._names, target, cache)
        trials = tuple((self._settings[index], seconds) for index, seconds in ranked)
        return Tuned(trials[0][0], trials, basis, is_checked, text)

    def compile(self, index: int) -> list[_native.Compiled] | tuple[str, str]:
        with self._blaming(index):
            try:
                self._kernels[index] = kernels = self._compile(self._settings[index])
            except Error as refused:
                if not isinstance(refused, Refusal) and refused.code != _BAD_SETTING:
                    raise
                return refused.code, refused.report.partition("]: ")[2].partition("\n")[0]
            if not kernels:
                help = "pass a function that calls a Pallas kernel, and returns its result"
                raise error("bad-arguments", "there is no kernel to tune", help)
        return [compiled._native for compiled, _ in kernels]

    def input(self, index: int, kernel: int, position: int) -> Any:
        return _timing.packed(self._kernels[index][kernel][1], position)

    def check(self, index: int) -> bool:
        if self._reference is None:
            return False
        with self._blaming(index):
            outputs = self._run(self._settings[index])
            if len(outputs) != len(self._reference):
                message = f"there are {len(outputs)} outputs, and the reference has {len(self._reference)}"
                raise error("bad-arguments", message, "give one array for each output, in order")
            for position, pair in enumerate(zip(outputs, self._reference, strict=True)):
                if difference := self._difference(*map(_arrays.to_numpy, pair)):
                    message = f"output {position} differs from the reference: {difference}"
                    help = (
                        "correct the kernel, or set `rtol` and `atol` if it only rounds differently"
                    )
                    raise error("wrong-result", message, help)
        return True

    def _difference(self, got: Any, want: Any) -> str | None:
        if got.shape != want.shape:
            return f"its shape is {got.shape}, and not {want.shape}"
        if got.dtype.kind in "biu" and want.dtype.kind in "biu" and not (self._rtol or self._atol):
            is_right = got == want
        else:
            got, want = got.astype(np.float64), want.astype(np.float64)
            is_right = np.isclose(got, want, self._rtol, self._atol, equal_nan=True)
        if is_right.all():
            return None
        first = tuple(map(int, np.unravel_index(np.argmin(is_right), got.shape)))
        return (
            f"{np.sum(~is_right)} elements do, and {list(first)} is {got[first]}, not {want[first]}"
        )

    def show(self, progress: str) -> None:
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            print(f"\r{' ' * self._shown}\r{progress}", end="", file=sys.stderr, flush=True)
            self._shown = len(progress)

    @contextmanager
    def _blaming(self, index: int) -> Iterator[None]:
        try:
            yield
        except Exception as failure:
            failure.add_note(f"this is with the setting {self._names[index]}")
            raise
