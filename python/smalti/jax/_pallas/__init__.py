"""Translates a Pallas kernel's jaxpr into smalti's IR, through the native module's builder.

The translation is literal: simplifying, layouts, waits and every check are left to the compiler.
To add a primitive, write a function with `translator.rule` in the module for its kind.
"""

# Importing these registers their rules.
from . import (  # noqa: F401
    allocation,
    arithmetic,
    barriers,
    control,
    copies,
    debug,
    dma,
    expansions,
    gathers,
    memory,
    packing,
    products,
    random_bits,
    reductions,
    scatters,
    semaphores,
    shapes,
    sorting,
    special_functions,
    tensor_cores,
    tensor_memory,
)
from .kernel import translate
from .traits import GPU, TPU
from .translator import Choices

__all__ = ["GPU", "TPU", "Choices", "translate"]
