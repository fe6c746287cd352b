"""Triton's autotuner, with nothing to time. It takes the first configuration that fits the GPU."""

from collections.abc import Callable, Iterable
from typing import Any

import smalti

from .. import _options
from . import internals, storages
from .patches import Patches

# As quantiles. Of equals, the autotuner takes the first.
_FITS, _MISFIT = [0.0] * 3, [float("inf")] * 3


def check(configuration: object, arguments: Iterable[Any], launch: Callable[[], object]) -> None:
    """Runs one configuration, and leaves its tensors as they were."""
    with storages.restoring(arguments):
        try:
            launch()
        except smalti.Error as fault:
            fault.add_note(f"The autotuner's configuration was: {configuration}")
            raise


def _prune(prune: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Each search starts with this."""
    tuner._smalti_has_choice = False
    return prune(tuner, *args, **kwargs)


@internals.hide_from_dynamo
def _bench(bench: Any, tuner: Any, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    checks_all = _options.current().autotune == "all"
    if getattr(tuner, "_smalti_has_choice", False) and not checks_all:
        return _MISFIT
    settings = {**kwargs, **config.all_kwargs()}
    named = {**tuner.nargs, **settings}

    def run() -> None:
        tuner.pre_hook(named)
        tuner.fn.run(*args, **settings)
        tuner.post_hook(named, exception=None)

    try:
        # The hook may set a descriptor's block, on which the code depends.
        with storages.restoring(named.values() if config.pre_hook else ()):
            if config.pre_hook:
                config.pre_hook(named)
            internals.load(tuner.fn.run(*args, **{**settings, "warmup": True}))
            if checks_all:
                check(config, named.values(), run)
    except internals.MISFITS:
        return _MISFIT
    tuner._smalti_has_choice = True
    return _FITS


def _search_afresh(tuner: Any, key: object, configurations: object, search: Any) -> bool:
    """In place of the cache on disk, which has a GPU's choices."""
    search()
    return False


def _choices(tuner: Any) -> Any:
    """Likewise in place of the one in memory."""
    chosen = _options.current()
    key = chosen.target, chosen.autotune, chosen.simulation
    return vars(tuner).setdefault("_smalti_choices", {}).setdefault(key, {})


def _set_choices(tuner: Any, choices: Any) -> None:
    vars(tuner)["cache"] = choices
    vars(tuner).pop("_smalti_choices", None)


def hook(patches: Patches) -> None:
    patches.wrap(internals.Autotuner, "prune_configs", _prune)
    patches.wrap(internals.Autotuner, "_bench", _bench)
    patches.replace(internals.Autotuner, "check_disk_cache", _search_afresh)
    patches.set(internals.Autotuner, "cache", property(_choices, _set_choices))
