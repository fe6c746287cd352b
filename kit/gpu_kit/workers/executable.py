"""A JAX function that is compiled first, so that the watchdog sees its execution alone."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from .watchdog import executing


class Executable:
    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Sequence[Any],
        options: Mapping[str, str] | None = None,
    ) -> None:
        self.jitted = jax.jit(function)
        self.compiled = self.jitted.lower(*inputs).compile(compiler_options=options)
        self._is_loaded = False

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Waits for the outputs."""
        # Before the first launch, the driver compiles the PTX, and that takes as long as it takes.
        with executing(may_hang=self._is_loaded):
            outputs = self.compiled(*inputs)
        self._is_loaded = True
        with executing():
            return list(jax.tree.leaves(jax.block_until_ready(outputs)))
