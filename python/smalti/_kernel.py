"""Kernels, before and after compiling."""

import json
import linecache
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from smalti import _arrays, _dtypes, _native, _timing
from smalti._arrays import Shaped
from smalti._errors import error, reporting_memory_errors
from smalti._simulation import Numerics, Simulation
from smalti._targets import default_target, platform_of

type Setting = bool | int | float | str | Sequence[int]


@dataclass(frozen=True)
class Param:
    """An array that a kernel takes or gives."""

    name: str
    access: Literal["in", "out", "inout", "zeroed"]
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Fallback:
    """An operation that the hardware can't do directly, and that was compiled a slower way."""

    file: str
    line: int
    message: str
    help: str


class Kernel:
    """A verified kernel, for fixed shapes and no particular hardware. `str` gives its text.

    Make one with `parse`, `load` or `library`.
    """

    name: str
    params: tuple[Param, ...]
    """Every parameter, in the order declared."""
    inputs: tuple[Param, ...]
    """What a run takes, in order: the `in` and `inout` parameters."""
    outputs: tuple[Param, ...]
    """What a run gives, in order: the `out`, `inout` and `zeroed` parameters."""

    def __init__(self, native: _native.Kernel) -> None:
        self._native = native
        self.name = native.name()
        self.params = tuple(
            Param(name, access, _dtypes.BY_NAME[dtype], tuple(shape))
            for name, access, dtype, shape in native.params()
        )
        self.inputs = tuple(param for param in self.params if param.access in ("in", "inout"))
        self.outputs = tuple(param for param in self.params if param.access != "in")

    @staticmethod
    def parse(text: str, file_name: str = "<kernel>") -> "Kernel":
        """Reads the text form. Reports call the text `file_name`."""
        return Kernel(_native.Kernel.parse(file_name, text))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Kernel":
        """Reads a `.smalti` file, or a module of Mosaic GPU's from a `.mlir` or `.mlirbc` file."""
        return Kernel(_native.Kernel.load(path))

    @staticmethod
    def library(
        name: str, /, *inputs: Shaped, target: str | None = None, **settings: Setting
    ) -> "Kernel":
        """A library kernel for the types and shapes of `inputs`, with sizes that suit `target`."""
        types = [_arrays.type_of(array) for array in inputs]
        spelt = [(key, _spell(value)) for key, value in settings.items()]
        return Kernel(_native.Kernel.library(name, types, spelt, target))

    def compile(self, target: str | None = None, *, allow_fallback: bool = True) -> "Compiled":
        """Without `allow_fallback`, what the hardware can't do directly is refused."""
        target = default_target() if target is None else target
        return Compiled(self, target, self._native.compile(target, allow_fallback))

    def _given_to[T](self, function: "Callable[[Kernel], T]") -> T:
        """`torch.compile` can call an object's method while it traces, but not a function of it."""
        return function(self)

    def _check_inputs(self, arrays: Sequence[Shaped]) -> None:
        self._native.check_inputs([_arrays.type_of(array) for array in arrays])

    def __str__(self) -> str:
        return self._native.text()

    def __repr__(self) -> str:
        return f"<smalti.Kernel {self.name}>"


class Compiled:
    """A kernel as PTX, with what it needs to start, or as Mosaic text for a TPU."""

    kernel: Kernel
    target: str

    def __init__(self, kernel: Kernel, target: str, native: _native.Compiled) -> None:
        self.kernel, self.target, self._native = kernel, target, native

    @cached_property
    def ptx(self) -> str:
        """The PTX module."""
        return self._for_gpu("`ptx`").ptx()

    @cached_property
    def mlir(self) -> str:
        """The Mosaic module, for a TPU."""
        return self._for_tpu("`mlir`").mlir()

    @cached_property
    def legalized(self) -> str:
        """The kernel's text as it was rewritten for a TPU, which is what `run` evaluates."""
        return self._for_tpu("`legalized`").legalized()

    @cached_property
    def ir(self) -> str:
        """The kernel's text, which `Kernel.parse` reads."""
        return str(self.kernel)

    @property
    def params(self) -> tuple[Param, ...]:
        """The kernel's parameters."""
        return self.kernel.params

    @property
    def launch(self) -> dict[str, Any]:
        """The launch file that goes with the PTX: the grid, the parameters and the tensor maps."""
        return dict(json.loads(self._for_gpu("`launch`").launch_json()))

    @property
    def shared_bytes(self) -> int:
        """The shared memory that each block uses."""
        return self._for_gpu("`shared_bytes`").shared_bytes()

    @property
    def vmem_bytes(self) -> int:
        """The VMEM that a TPU kernel's windows and scratch use."""
        return self._for_tpu("`vmem_bytes`").shared_bytes()

    @property
    def fallbacks(self) -> tuple[Fallback, ...]:
        """The operations that were compiled a slower way."""
        return tuple(Fallback(*fields) for fields in self._native.fallbacks())

    @reporting_memory_errors()
    def run(
        self,
        *inputs: Any,
        device: Literal["sim", "gpu"] = "sim",
        checks: bool = True,
        numerics: Numerics = "fma",
        keep_going: bool = False,
        allow: Iterable[str] = (),
    ) -> list[NDArray[Any]]:
        """Runs on copies of NumPy arrays or DLPack tensors, and gives the kernel's outputs.

        `checks` is whether the simulator looks for races and undefined values, and `numerics` is
        how it adds up MMAs. With `keep_going` it reports each distinct fault, and it lets those in
        `allow` pass, such as `E0701@kernel.smalti:7`. A kernel for a TPU runs on the evaluator instead.
        """
        if device not in ("sim", "gpu"):
            raise error("bad-arguments", f"there is no device `{device}`", 'use "sim" or "gpu"')
        simulation = Simulation.choose(self.target, checks, numerics, keep_going, allow)
        if device == "gpu" and simulation.goes_past_faults:
            raise error(
                "bad-arguments",
                "`keep_going` and `allow` are for the simulator, and mean nothing on a GPU",
                'leave them out, or use `device="sim"`',
            )
        arrays = [_arrays.to_numpy(array) for array in inputs]
        self.kernel._check_inputs(arrays)
        packed = [(_arrays.type_of(array), _arrays.to_bytes(array)) for array in arrays]
        native = self._for_gpu('`device="gpu"`') if device == "gpu" else self._native
        outputs, printed = native.run(packed, device == "gpu", simulation)
        print(printed, end="", file=sys.stdout)
        return [
            _arrays.from_bytes(data, param.dtype, param.shape)
            for data, param in zip(outputs, self.kernel.outputs, strict=True)
        ]

    def floor(
        self, *inputs: Any, warm: bool = False, multiprocessors: int | None = None
    ) -> _timing.Floor:
        """A lower bound on its time on the target's usual card, for sm_80, sm_90a and sm_100a.

        It needs `inputs` only if some decide an address or a branch, as lengths and indices do. The
        others may then be None. With `warm`, L2 starts full of the kernel's data.
        """
        return _timing.floor(self._native, self._supply(inputs), warm, multiprocessors)

    def estimate(
        self, *inputs: Any, warm: bool = False, multiprocessors: int | None = None
    ) -> _timing.Estimate:
        """A prediction of its time, with its floor. The arguments are those of `floor`."""
        return _timing.estimate(self._native, self._supply(inputs), warm, multiprocessors)

    def _supply(self, inputs: Sequence[Any]) -> _timing.Supply:
        if not inputs:
            return lambda _: None
        params = dict(enumerate(self.kernel.inputs))
        types = [params.get(at, np.empty(0)) if it is None else it for at, it in enumerate(inputs)]
        self.kernel._check_inputs(types)
        return inputs.__getitem__

    def _describe(self, simulation: Simulation, *, is_recorded: bool = False) -> str:
        """The attribute of its XLA custom call."""
        return self._native.describe(simulation, is_recorded, text_in_no_file)

    def _has_line_of(self, allowance: str) -> bool:
        return self._for_gpu("`allow`").has_line_of(allowance)

    def _buffers(self) -> list[list[Param]]:
        """The operands and the results of its `tpu_custom_call`, with the types that they have there."""
        return [
            [
                replace(self.params[index], dtype=_dtypes.BY_NAME[dtype], shape=tuple(shape))
                for index, dtype, shape in buffers
            ]
            for buffers in self._for_tpu("a TPU call").buffers()
        ]

    def _for_gpu(self, what: str) -> _native.Compiled:
        if platform_of(self.target) == "cuda":
            return self._native
        message = f"{what} is for GPU targets, and this kernel is compiled for {self.target}"
        raise error("bad-arguments", message, "compile it for one of `smalti.TARGETS`")

    def _for_tpu(self, what: str) -> _native.Compiled:
        if platform_of(self.target) == "tpu":
            return self._native
        message = f"{what} is for TPU targets, and this kernel is compiled for {self.target}"
        raise error("bad-arguments", message, "compile it for one of `smalti.TPU_TARGETS`")

    def __repr__(self) -> str:
        return f"<smalti.Compiled {self.kernel.name} for {self.target}>"


def text_in_no_file(file_name: str) -> str | None:
    """Python keeps a notebook's cells under names that aren't on disk."""
    return None if os.path.isfile(file_name) else "".join(linecache.getlines(file_name)) or None


def _spell(value: Setting) -> str:
    """As on the command line."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
