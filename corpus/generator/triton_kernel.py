"""Compiles Triton and Gluon kernels without a GPU."""

import inspect
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon

from .arrays import dtype_name
from .case import Argument, Buffer, Compiled, Edit, Json, TensorMap, param
from .ptx import compact, without_dwarf

_FLOATS = {"f8e4m3": "fp8e4nv", "f8e5m2": "fp8e5", "f16": "fp16", "f32": "fp32", "f64": "fp64"}
_SWIZZLE_BYTES = [0, 32, 64, 128]


def _element_type(buffer: Buffer) -> str:
    name = dtype_name(buffer.like)
    return _FLOATS.get(name, name)


def _descriptor_params(tensor_map: TensorMap, chosen: Json) -> list[Json]:
    """A descriptor expands to the map that Triton chose, the shape, then the strides."""
    view = tensor_map.view()
    swizzle = _SWIZZLE_BYTES[chosen["swizzle"]]
    *outer, inner = chosen["block_size"]
    # Triton counts a box of padded 4-bit values in values, and a launch file in bytes.
    box = [*outer, inner // 2 if chosen["fp4_padded"] else inner]
    return [
        replace(tensor_map, box=box, swizzle=swizzle).param(),
        *({"i32": size} for size in view.shape),
        *({"i64": stride // view.itemsize} for stride in view.strides),
    ]


@dataclass(frozen=True)
class Triton:
    """A `triton.jit` or `gluon.jit` function, whose constants follow its other parameters."""

    function: Any
    capability: int
    constants: Mapping[str, object] = field(default_factory=dict)
    warps: int = 4
    stages: int = 2
    cluster: int = 1
    # Changes the TTGIR before Triton lowers it, for what its Python can't ask for.
    edit_ir: Edit | None = None

    def with_constants(self, **constants: object) -> "Triton":
        return replace(self, constants={**self.constants, **constants})

    def source(self) -> tuple[str, str]:
        path = Path(inspect.getfile(self.function.fn))
        return path.name, path.read_text()

    def compile(self, arguments: Sequence[Argument], line_info: bool) -> Compiled:
        triton.knobs.compilation.disable_line_info = not line_info
        kernel = self._lower(arguments)
        if self.edit_ir:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "kernel.ttgir"
                path.write_text(self.edit_ir(kernel.asm["ttgir"]))
                kernel = self._lower(arguments, ir_override=str(path))
        metadata = kernel.metadata
        if metadata.global_scratch_size:
            raise RuntimeError("the kernel needs Triton's global scratch memory")
        chosen_maps = iter(metadata.tensordesc_meta or [])
        params: list[Json] = []
        for argument in arguments:
            if isinstance(argument, TensorMap):
                params += _descriptor_params(argument, next(chosen_maps))
            else:
                params.append(param(argument))
        return Compiled(
            ptx=compact(without_dwarf(kernel.asm["ptx"])),
            entry=metadata.name,
            block=[32 * metadata.num_warps],
            cluster=self.cluster,
            dynamic_shared_bytes=metadata.shared,
            # The scratch pointers for descriptors and for the profiler.
            params=[*params, {"null": True}, {"null": True}],
        )

    def _lower(self, arguments: Sequence[Argument], **options: object) -> Any:
        return triton.compile(
            self._program(arguments),
            target=GPUTarget("cuda", self.capability, 32),
            options={
                "num_warps": self.warps,
                "num_stages": self.stages,
                "num_ctas": self.cluster,
                "enable_fp_fusion": True,
                **options,
            },
        )

    def _program(self, arguments: Sequence[Argument]) -> Any:
        names = [name for name in self.function.arg_names if name not in self.constants]
        types = {n: self._type(a) for n, a in zip(names, arguments, strict=True)}
        signature = {name: types.get(name, "constexpr") for name in self.function.arg_names}
        # The same specialisation as Triton's launcher makes.
        attributes = {
            (index,): [["tt.divisibility", 16]]
            for index, argument in enumerate(arguments)
            if isinstance(argument, Buffer) or (isinstance(argument, int) and argument % 16 == 0)
        }
        source = gluon.GluonASTSource if self.function.is_gluon() else ASTSource
        return source(self.function, signature, dict(self.constants), attributes)

    def _type(self, argument: Argument) -> str:
        if isinstance(argument, Buffer):
            return f"*{_element_type(argument)}"
        if not isinstance(argument, TensorMap):
            return "i32" if isinstance(argument, int) else "fp32"
        block = f"{_element_type(argument.buffer)}{list(argument.box)}"
        if not self.function.is_gluon():
            return f"tensordesc<{block}>"
        layout = gluon.language.NVMMASharedLayout(
            argument.swizzle,
            8 * argument.buffer.like.itemsize,
            rank=len(argument.box),
            fp4_padded=argument.options.get("format") == "b4x16_p64",
            cga_layout=[list(basis) for basis in argument.cluster_layout],
        )
        if "im2col" in argument.options:
            return f"tensordesc_im2col<{block},input_rank={argument.view().ndim},{layout!r}>"
        return f"tensordesc<{block},{layout!r}>"
