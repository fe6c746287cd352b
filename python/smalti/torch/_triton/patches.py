"""Replaces attributes, and puts them back."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from .. import _options

_MISSING = object()


class Patches(ExitStack):
    """Closing it undoes them all."""

    def set(self, owner: Any, name: str, value: Any) -> None:
        """Of a module, a class or an instance, which needn't have had it."""
        self.callback(_restore, owner, name, vars(owner).get(name, _MISSING))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """Calls go to `wrapper(original, ...)`. Whoever keeps the function gets the original afterwards."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def call(*args: Any, **kwargs: Any) -> Any:
            if _options.stack:
                return wrapper(original, *args, **kwargs)
            return original(*args, **kwargs)

        self.set(owner, name, call)

    def replace(self, owner: Any, name: str, function: Callable[..., Any]) -> None:
        """As `wrap`, with no use for the original. A release or a build may lack it."""
        if hasattr(owner, name):
            self.wrap(owner, name, lambda _, *args, **kwargs: function(*args, **kwargs))
        else:
            self.set(owner, name, function)


def _restore(owner: Any, name: str, value: Any) -> None:
    if value is _MISSING:
        delattr(owner, name)
    else:
        setattr(owner, name, value)
