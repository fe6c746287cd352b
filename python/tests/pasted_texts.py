"""Texts that people paste, each with the code that it must find. The command and the site share them."""

import json
import textwrap

GPU = "experimental/mosaic/gpu"

# Mosaic's file, its last line, and the page.
MOSAIC = [
    (f"{GPU}/utils.py", "NotImplementedError: complete_tx is only supported on Hopper+ hardware", "E0406"),
    (f"{GPU}/utils.py", "NotImplementedError: arrive_expect_tx is only supported on Hopper+ hardware", "E0406"),
    (f"{GPU}/launch_context.py", "NotImplementedError: Subclasses should override this method", "E0320"),
    (f"{GPU}/dialect_lowering.py", "ValueError: A custom return op must terminate the block.", "E0314"),
    ("_src/pallas/mosaic/lowering.py", "NotImplementedError: Only gathers along the two minormost dimensions supported on TC", "E1001"),
    ("_src/pallas/mosaic/lowering.py", "NotImplementedError: Unsupported gather", "E1001"),
    (f"{GPU}/dialect_lowering.py", "NotImplementedError: Unsupported transform: #mosaic_gpu.tile<[8, 64]>", "E0320"),
    (f"{GPU}/tcgen05.py", "NotImplementedError: Unsupported dtype: f16, only i2 supported", "E0305"),
    (f"{GPU}/dialect_lowering.py", "ValueError: Value(%7 = arith.constant 0 : i32) is not a memref.", "E0303"),
    (f"{GPU}/dialect_lowering.py", "ValueError: %3 = vector.broadcast %2 : f32 to vector<64xf32> has an unsupported layout: #mosaic_gpu.WGSplatFragLayout<[64]>", "E0321"),
    (f"{GPU}/dialect_lowering.py", "ValueError: Value(%4) has a memory space #gpu.address_space<workgroup> that is not TMEM.", "E0303"),
    ("_src/pallas/mosaic_gpu/core.py", "NotImplementedError: Only SMEM and TMEM refs are supported.", "E0901"),
    ("_src/pallas/mosaic_gpu/core.py", "NotImplementedError: Non-trivial indexing on WGMMAAbstractAccumulatorRef is not supported for stores.", "E0303"),
    ("_src/pallas/mosaic_gpu/helpers.py", "NotImplementedError: Sparse metadata format not implemented for operand_dtype=dtype('float32')", "E0901"),
    ("_src/compiler.py", "XlaRuntimeError: INTERNAL: Mosaic failed to compile TPU kernel: Padded transposes unsupported", "E1006"),
    ("_src/compiler.py", "XlaRuntimeError: INTERNAL: Mosaic failed to compile TPU kernel: unsupported shape cast", "E1006"),
    ("_src/compiler.py", "XlaRuntimeError: INTERNAL: Mosaic failed to compile TPU kernel: Only 32-bit types supported", "E1002"),
    ("_src/pallas/mosaic/interpret/interpret_pallas_call.py", 'IndexError: Out-of-bounds block index (2, 0) for input "args[0]" in iteration (2,)', "E1005"),
    (f"{GPU}/fragmented_array.py", "NotImplementedError: Number of tiles is not a multiple of 4", "E0406"),
    (f"{GPU}/launch_context.py", "NotImplementedError: Only 2D copies implemented", "E0406"),
    (f"{GPU}/launch_context.py", "NotImplementedError: (TileTransform(tiling=(16, 64), rounding=None),)", "E0406"),
    (f"{GPU}/dialect_lowering.py", "ValueError: gpu.launch op not found.", "E0399"),
    (f"{GPU}/utils.py", "ValueError: Mosaic GPU does not yet support AMD ROCm devices. Got compute_capability: gfx942", "E0801"),
]  # fmt: skip


def traceback_of(file, last_line):
    return f"""Traceback (most recent call last):
  File "train.py", line 88, in <module>
    loss = step(weights, batch)
           ^^^^^^^^^^^^^^^^^^^^
  File "venv/lib/python3.12/site-packages/jax/{file}", line 1411, in lower
    raise {last_line.split(":")[0]}(
{last_line}
--------------------
For simplicity, JAX has removed its internal frames from the traceback.
"""


def with_frames_hidden(last_line):
    return f"""Traceback (most recent call last):
  File "train.py", line 88, in <module>
    loss = step(weights, batch)
{last_line}
--------------------
For simplicity, JAX has removed its internal frames from the traceback.
"""


def lines_of(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def cut(line, width):
    return "\n".join(line[start : start + width] for start in range(0, len(line), width))


def colored(line):
    return " ".join(f"\x1b[1;35m{word}\x1b[0m" for word in line.split(" "))


DISGUISES = {
    "plain": lambda text: text,
    "colored": lambda text: lines_of(text, colored),
    "cut in mid-word": lambda text: lines_of(text, lambda line: cut(line, 37)),
    "by pytest": lambda text: lines_of(
        textwrap.fill(text, 40, replace_whitespace=False), "E   {}".format
    ),
    "by CI": lambda text: lines_of(
        lines_of(text, lambda line: cut(line, 50)), "2026-01-05T10:00:01.5Z {}\r".format
    ),
    "in JSON": lambda text: json.dumps({"log": lines_of(text, colored)}),
}

REPORT = """warning[E0509]: 232 of the 1000 elements of `y` are never written
smalti.Refusal: smalti: refused
error[E0301]: `add` needs one shape, but has [256] and [128]
 --> kernel.smalti:5:3
"""

OTHERS = [
    (REPORT, "E0301"),
    (
        'File "x.py", line 3\nNotImplementedError: Only gathers along the two minormost\n dimensions supported on TC',
        "E1001",
    ),
    ("error[E0301]: a wording of another release\n  = more: `smalti explain E0301`", "E0301"),
    ("error[E0301]: `add` needs one sh", "E0301"),
    ('{"ok":false,"diagnostics":[{"code":"E0201","message":"expected `,`, found `x`"}]}', "E0201"),
    (with_frames_hidden("ValueError: A custom return op must terminate the block."), "E0314"),
    (with_frames_hidden("ValueError: Cannot store scalars to VMEM"), "E1006"),
    ("Out-of-bounds block index", "E1005"),
    ("unsupported shape cast", "E1006"),
    ("e301", "E0301"),
    ("error[E0301]", "E0301"),
    ("shape-mismatch", "E0301"),
    ("`mul` needs one shape, but has [4, 8] and [8]", "E0301"),
    ("`dot` can't multiply f16[64, 32] by f16[64, 32]", "E0301"),
    ("race on byte 132 of shared `tile`: nothing orders a read and a write", "E0701"),
    ("Unsupported dtype: ...", "E0305"),
    ("... is not a memref.", "E0303"),
    ("... has a memory space ...", "E0303"),
    ("Non-trivial indexing on WGMMAAbstractAccumulatorRef ...", "E0303"),
    # An exception matters more than a warning before it.
    (REPORT.splitlines()[0] + "\nValueError: Cannot store scalars to VMEM", "E1006"),
    # Of a chain of exceptions, the last.
    (traceback_of(*MOSAIC[0][:2]) + traceback_of(*MOSAIC[3][:2]), "E0314"),
]

UNRELATED = [
    "KeyError: 'shape'",
    traceback_of("_src/pallas/core.py", "KeyError: 'memref'"),
    traceback_of("_src/dtypes.py", "TypeError: Unsupported dtype: object"),
    traceback_of("_src/stages.py", "NotImplementedError: Subclasses should override this method"),
    with_frames_hidden("NotImplementedError: Subclasses should override this method"),
    # pytest shows a function's source, with the `raise` that it didn't reach.
    """    def flatten(refs):
        if not refs:
            raise NotImplementedError(
                "Only SMEM and TMEM refs are supported."
            )
>       return table[refs]
E       KeyError: 3

jax/_src/pallas/mosaic_gpu/core.py:667: KeyError""",
    """File jax/_src/pallas/mosaic_gpu/core.py:667, in flatten(refs)
    666   raise NotImplementedError("Only SMEM and TMEM refs are supported.")
--> 667 return table[refs]

KeyError: 3""",
    """Collecting smalti[jax]
ERROR: Could not find a version that satisfies the requirement jaxlib>=0.12.1 (from versions: none)
ERROR: No matching distribution found for jaxlib>=0.12.1""",
    """error: subprocess-exited-with-error
  × Building wheel for pallas-kernels (pyproject.toml) did not run successfully.
  │ exit code: 1
ERROR: Could not install packages due to an OSError: [Errno 28] No space left on device""",
    # rustc's codes look like smalti's.
    "error[E0308]: mismatched types",
    """   Compiling smalti-kernels v0.1.0
error[E0308]: mismatched types
 --> src/main.rs:4:18
  |
4 |     let n: i32 = "one";
  |                  ^^^^^ expected `i32`, found `&str`
For more information about this error, try `rustc --explain E0308`.""",
    "ModuleNotFoundError: No module named 'smalti'",
    "Segmentation fault (core dumped)",
    "E9999",
    "ValueError: can't read the archive",
    "NotImplementedError: not supported",
    "TypeError: 'x' is a file but has no name",
    "Error: 404",
    "∀ ✓",
]

MOSAIC_CASES = [
    (disguise(traceback_of(file, line)), code)
    for file, line, code in MOSAIC
    for disguise in DISGUISES.values()
] + [(line, code) for _, line, code in MOSAIC]
OWN_CASES = OTHERS + [(disguise(REPORT), "E0301") for disguise in DISGUISES.values()]
