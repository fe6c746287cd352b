"""Has Triton compile as far as PTX, into a cache that real compilations never see."""

import os
from pathlib import Path
from typing import Any

from . import internals
from .patches import Patches


def _folder() -> Path:
    """Beside the times that tuning keeps."""
    users = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("SMALTI_CACHE") or Path(users, "smalti"), "triton")


class _Cache(internals.FileCacheManager):  # type: ignore[misc]
    def __init__(self, key: str) -> None:
        self.key, self.cache_dir = key, str(_folder() / key)
        self.lock_path = os.path.join(self.cache_dir, "lock")
        os.makedirs(self.cache_dir, exist_ok=True)


class _Kernel(internals.CompiledKernel):  # type: ignore[misc]
    def __del__(self) -> None:
        """The driver that Triton would ask to unload it may by now be a real one."""


def _key(original: Any, source: Any, *args: Any, **kwargs: Any) -> str:
    """Triton takes a kernel for its twin in another file, and reports would then show that file."""
    return f"{original(source, *args, **kwargs)}-{internals.place_of(getattr(source, 'fn', None))}"


def _note_pointer_casts(
    make_llir: Any, backend: object, module: Any, metadata: Any, *rest: Any
) -> Any:
    """Only a kernel that makes pointers of integers can reach a tensor that isn't an argument."""
    signs = ("tt.int_to_ptr", "!tt.ptr<!tt.ptr", "tt.elementwise_inline_asm")
    text = str(module)
    metadata["makes_pointers"] = any(sign in text for sign in signs)
    return make_llir(backend, module, metadata, *rest)


def hook(patches: Patches) -> None:
    patches.replace(internals.triton_compiler, "get_cache_manager", _Cache)
    patches.wrap(internals.triton_compiler, "get_cache_key", _key)
    patches.set(internals.triton_compiler, "CompiledKernel", _Kernel)
    patches.replace(internals.CUDABackend, "make_cubin", lambda backend, ptx, *rest: ptx.encode())
    patches.wrap(internals.CUDABackend, "make_llir", _note_pointer_casts)
