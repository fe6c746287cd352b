"""Has jaxlib parse, deserialise and verify a module, and copies it into plain Python objects."""

import functools
import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.passmanager import PassManager
from jaxlib.mosaic.python import tpu

# Integers have no sign in MLIR: each operation says how it reads them.
DTYPES = {
    "i1": np.bool_,
    "i4": ml_dtypes.int4,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "index": np.int64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "!tpu.dma_semaphore": np.int64,
    "!tpu.semaphore": np.int64,
}
# In a shape or a grid, a size that an operand gives.
DYNAMIC = -(2**63)


class Rejected(Exception):
    """The module is invalid, whatever its inputs."""


@dataclass(frozen=True)
class Type:
    kind: str  # "scalar", "vector" or "memref"
    element: str
    shape: tuple = ()
    space: str | None = None

    @property
    def dtype(self):
        return np.dtype(DTYPES[self.element])

    @property
    def bits(self):
        return {"i1": 1, "i4": 4}.get(self.element, 8 * self.dtype.itemsize)


@dataclass(eq=False, slots=True)
class Name:
    """An SSA value."""

    type: Type


@dataclass
class Block:
    arguments: list
    operations: list


@dataclass
class Operation:
    name: str
    operands: list
    results: list
    attributes: dict
    regions: list  # A `Block` each, or `None` for an empty one.

    @property
    def type(self):
        return self.results[0].type

    def walk(self):
        yield self
        for block in filter(None, self.regions):
            for operation in block.operations:
                yield from operation.walk()


@dataclass
class Module:
    functions: dict

    @property
    def main(self):
        kernels = [f for f in self.functions.values() if "tpu.core_type" in f.attributes]
        if len(kernels) != 1:
            raise Rejected(f"{len(kernels)} functions have a `tpu.core_type`")
        return kernels[0]

    @property
    def is_sparse(self):
        return "sc_" in self.main.attributes["tpu.core_type"]

    @property
    def grid(self):
        return self.main.attributes.get("iteration_bounds", [])

    def arguments(self):
        """The types of the scalar prefetch, of the inputs and outputs, and of the scratch."""
        types = [name.type for name in self.main.regions[0].arguments[len(self.grid) :]]
        start = self.main.attributes.get("scalar_prefetch", 0)
        end = len(types) - self.main.attributes.get("scratch_operands", 0)
        return types[:start], types[start:end], types[end:]

    def windows(self):
        """The parameters of each input's and output's window, which are empty if it has none."""
        return self.main.attributes.get("window_params", [{}] * len(self.arguments()[1]))

    def walk(self):
        for function in self.functions.values():
            yield from function.walk()


def parse(text):
    """`text` is a serialised module, as text or as bytecode."""
    functions = [_operation(view.operation, {}) for view in _deserialize(text).body]
    return Module({function.attributes["sym_name"]: function for function in functions})


def downgrade(text, version):
    """The same module, for an older Mosaic."""
    module = _deserialize(text)
    _serde(module, f"serialize=true target-version={version}")
    return module.operation.get_asm(print_generic_op_form=True)


@functools.cache
def _context():
    context, dialects = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    _jax_mlir_ext.register_dialects(dialects)
    context.append_dialect_registry(dialects)
    context.load_all_available_dialects()
    tpu.register_dialect(context)
    context.allow_unregistered_dialects = True  # For `stable_mosaic`.
    return context


def _serde(module, options):
    pipeline = f"builtin.module(mosaic-serde{{{options}}})"
    PassManager.parse(pipeline, _context()).run(module.operation)


def _deserialize(text):
    try:
        module = ir.Module.parse(text, _context())
        _serde(module, "serialize=false")
        module.operation.verify()
    except ir.MLIRError as error:
        raise Rejected(str(error)) from None
    return module


def _operation(operation, names):
    operands = [names[value] for value in operation.operands]
    regions = [
        _block(region.blocks[0], names) if len(region.blocks) else None
        for region in operation.regions
    ]
    attributes = {key: _attribute(operation.attributes[key]) for key in operation.attributes}
    return Operation(
        operation.name, operands, _define(operation.results, names), attributes, regions
    )


def _block(block, names):
    arguments = _define(block.arguments, names)
    return Block(arguments, [_operation(view.operation, names) for view in block.operations])


def _define(values, names):
    return [names.setdefault(value, Name(_type(value.type))) for value in values]


@functools.cache
def _type(mlir):
    element = str(getattr(mlir, "element_type", mlir))
    if element not in DTYPES:
        raise Rejected(f"a TPU has no `{element}`")
    if isinstance(mlir, ir.MemRefType):
        space = re.search(r"memory_space<(\w+)", str(mlir))
        return Type("memref", element, tuple(mlir.shape), space and space[1])
    if isinstance(mlir, ir.VectorType):
        return Type("vector", element, tuple(mlir.shape))
    return Type("scalar", element)


@functools.cache
def _attribute(mlir):
    """Numbers, lists and dictionaries as Python's, and any other attribute as its text."""
    match mlir:
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.StringAttr():
            return mlir.value
        case ir.FlatSymbolRefAttr():
            return mlir.value
        case ir.DenseBoolArrayAttr() | ir.DenseI32ArrayAttr() | ir.DenseI64ArrayAttr():
            return list(mlir)
        case ir.DenseElementsAttr():
            return _attribute(mlir.get_splat_value()) if mlir.is_splat else np.array(mlir)
        case ir.ArrayAttr():
            return [_attribute(item) for item in mlir]
        case ir.DictAttr():
            return {entry.name: _attribute(entry.attr) for entry in mlir}
    return str(mlir)
