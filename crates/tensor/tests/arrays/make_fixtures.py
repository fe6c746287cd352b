"""Writes the fixtures with NumPy, ml_dtypes and safetensors. The tests don't run it."""

from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

FIXTURES = Path(__file__).parent / "fixtures"


def main() -> None:
    counting = np.arange(12).reshape(2, 3, 2)
    arrays = {
        "f16": counting.astype("f2"),
        "bf16": counting.astype(ml_dtypes.bfloat16),
        "f8e4m3": counting.astype(ml_dtypes.float8_e4m3fn),
        "f8e5m2": np.array([0.5, -3, np.inf]).astype(ml_dtypes.float8_e5m2),
        "i4": np.asfortranarray((counting - 6).astype(ml_dtypes.int4)),
        "fortran_big_endian": np.asfortranarray(counting.astype(">f4")),
        "scalar": np.array(-7, "i8"),
        "empty": np.zeros((0, 3), "u2"),
        "bool": np.array([True, False]),
        "complex": np.zeros(1, "c8"),
        "objects": np.array([None]),
        "records": np.zeros(1, [("x", "f4"), ("y", "i2", (2,))]),
    }
    for name, array in arrays.items():
        np.save(FIXTURES / f"{name}.npy", array)
    for version in (2, 3):
        with (FIXTURES / f"format{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, counting.astype("i2"), (version, 0))
    np.savez(FIXTURES / "archive.npz", x=arrays["bool"])
    save_file({"x": arrays["bf16"]}, FIXTURES / "one.safetensors", {"format": "np"})
    several = {"a": arrays["f16"], "b": arrays["f8e4m3"], "c": arrays["scalar"]}
    save_file(several, FIXTURES / "several.safetensors")


if __name__ == "__main__":
    main()
