"""Writes a case's folder."""

import io
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from .arrays import Array, dtype_name
from .case import Case, Compiled, Json, fields_of
from .ptx import assemble

# For the bytes of each `.npy` file, the case that holds it and its name there.
Homes = dict[bytes, tuple[str, str]]


def _npy(array: Array) -> bytes:
    # NumPy's format can't tell the 8-bit floats apart, so they travel as bytes.
    if dtype_name(array).startswith("f8"):
        array = array.view(np.uint8)
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array))
    return file.getvalue()


def _arrays(case: Case) -> Iterator[tuple[str, Array]]:
    for buffer in case.buffers():
        if buffer.initial is not None:
            yield f"{buffer.name}.npy", buffer.initial
        if buffer.expected is not None and not case.fault:
            yield f"expected_{buffer.name}.npy", buffer.expected


def array_homes(cases: Sequence[Case]) -> Homes:
    """The first case to use an array holds it, and the others point there."""
    homes: Homes = {}
    for case in cases:
        for name, array in _arrays(case):
            homes.setdefault(_npy(array), (case.name, name))
    return homes


def _xyz(sizes: Sequence[int]) -> list[int]:
    return [*sizes, 1, 1][:3]


def _needs_version_2(launch: Json) -> bool:
    old_map_keys = {"buffer", "box", "swizzle", "dtype", "offset", "shape", "strides"}
    params = launch["params"]
    return (
        "cooperative" in launch
        or any("fields" in buffer for buffer in launch["buffers"].values())
        or any(
            "struct" in it or not old_map_keys.issuperset(it.get("tensor_map", ())) for it in params
        )
    )


def _launch(case: Case, compiled: Compiled, files: dict[str, str]) -> Json:
    launch: Json = {
        "entry": compiled.entry,
        "grid": _xyz([case.grid[0] * compiled.cluster, *case.grid[1:]]),
        "block": _xyz(compiled.block),
    }
    if compiled.cluster > 1:
        launch["cluster"] = _xyz([compiled.cluster])
    if case.cooperative is not None:
        launch["cooperative"] = case.cooperative
    launch["dynamic_shared_bytes"] = compiled.dynamic_shared_bytes
    launch["buffers"] = {
        b.name: (
            {"dtype": dtype_name(b.like), "shape": b.like.shape}
            if b.initial is None
            else {"file": files[f"{b.name}.npy"]}
        )
        | fields_of(b)
        for b in case.buffers()
    }
    launch["params"] = compiled.params
    if not case.fault:
        launch["expect"] = [
            {"buffer": b.name, "file": files[f"expected_{b.name}.npy"]}
            | {"atol": b.atol, "rtol": b.rtol}
            for b in case.buffers()
            if b.expected is not None
        ]
    return {"version": 2} | launch if _needs_version_2(launch) else launch


def _blamed_lines(case: Case) -> str:
    file, text = case.kernel.source()
    marker = f"blamed: {case.name.removeprefix('fault_')}"
    numbers = [n for n, line in enumerate(text.splitlines(), 1) if line.endswith(marker)]
    if not numbers:
        raise RuntimeError(f"no line of {file} ends with `{marker}`")
    return "".join(f"{file}:{number}\n" for number in numbers)


def write_case(case: Case, folder: Path, homes: Homes) -> None:
    compiled = case.kernel.compile(case.arguments, line_info=case.blame)
    ptx = case.edit(compiled.ptx) if case.edit else compiled.ptx
    assemble(ptx)

    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir()
    (folder / "kernel.ptx").write_text(ptx)
    files = {}
    for name, array in _arrays(case):
        contents = _npy(array)
        owner, file = homes[contents]
        files[name] = file if owner == case.name else f"../{owner}/{file}"
        if owner == case.name:
            (folder / file).write_bytes(contents)
    entries = _launch(case, compiled, files).items()
    lines = ",\n".join(f' "{key}": {json.dumps(value)}' for key, value in entries)
    (folder / "launch.json").write_text(f"{{\n{lines}\n}}\n")
    if case.fault:
        (folder / "fault.txt").write_text(f"{case.fault}\n")
    elif case.printed:
        (folder / "printed.txt").write_text(case.printed)
    if case.blame:
        (folder / "blamed.txt").write_text(_blamed_lines(case))
