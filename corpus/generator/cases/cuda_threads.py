"""CUDA kernels about control flow, memory spaces, warps, blocks and grids."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..arrays import Array, cast, integers
from ..case import Argument, Buffer, Case, given, result, scratch
from ..cuda_kernel import Cuda, with_twins

VALUES = integers("x", "i32", 128, low=-1000, high=1000)
X = given("x", VALUES)


def answer(expected: Array, name: str = "y") -> Buffer:
    return result(name, cast(expected, "i32"))


def cuda(
    file: str, entry: str, threads: int, *arguments: Argument, sm: str = "80", blocks: int = 1
) -> Case:
    kernel = Cuda(f"{file}.cu", entry, f"sm_{sm}", [threads])
    return Case(f"cuda_{entry}_sm{sm.removesuffix('a')}", kernel, arguments, [blocks])


def reshaped(case: Case, **changes: object) -> Case:
    """The case with other values for fields of its `Cuda`."""
    return replace(case, kernel=Cuda(**{**vars(case.kernel), **changes}))


def _collatz_steps(value: int) -> int:
    for count in range(101):
        if value == 1:
            return count
        value = 3 * value + 1 if value % 2 else value // 2
    return 0


def _control() -> Iterator[Case]:
    x = integers("x", "u32", 100, low=1, high=5000)
    steps = answer(np.array([_collatz_steps(int(value)) for value in x]))
    yield cuda("control", "collatz", 48, given("x", x), steps, 100, blocks=3)
    yield cuda("calls", "calls", 100, given("x", x), answer(x // np.gcd(x, 360)))

    y = x
    for _ in range(5):
        y = np.choose(y % 4, [3 * y + 1, (y ^ 0x57) >> 1, y >> 1, y])
    yield cuda("control", "jump_table", 100, given("x", x), answer(y))

    thread = np.arange(5 * 3 * 4)
    y = np.arange(2 * 3 * 2)[:, None] << 16 | thread << 8 | thread % 32
    case = reshaped(cuda("control", "coordinates", 0, answer(y)), block=[5, 3, 4])
    yield replace(case, grid=[2, 3, 2])


def _memory() -> Iterator[Case]:
    x = integers("x", "i16", 40, 12, low=-999, high=999)
    case = cuda("control", "local_sort", 40, given("x", x), result("y", np.sort(x)), 12)
    yield case
    longer = [given("x", x), scratch("y", x), 15]
    yield reshaped(case.twin("local_array_overrun", "out-of-bounds", arguments=longer), block=[32])

    i = np.arange(64)
    added = np.array([2, 3, 5, 7])[i % 4] * (i // 16 + 1) ** 2
    y = np.stack([VALUES[:64] + 1100 + i + added, 1 << i % 3])
    yield cuda("control", "generic_addresses", 64, X, answer(y))

    x = integers("x", "u8", 203, low=0, high=255)
    case = cuda("control", "copy_bytes", 32, given("x", x), result("y", cast(x[::-1], "u8")), 203)
    yield from with_twins(
        reshaped(case, dynamic_shared_bytes=203),
        read_one_byte_past_end="out-of-bounds",
        write_one_byte_past_end="out-of-bounds",
        write_one_byte_before_start="out-of-bounds",
        word_straddles_end="out-of-bounds",
        shared_one_byte_past_end="out-of-bounds",
        misaligned_vector_load="misaligned",
        misaligned_shared_load="misaligned",
    )


def _shuffles() -> Array:
    lane, x = np.arange(32), VALUES[:32]
    sources = [
        (7 * lane + 3) % 32,
        lane // 8 * 8 + 11 % 8,
        np.where(lane >= 3, lane - 3, lane),
        np.where(lane % 8 >= 2, lane - 2, lane),
        np.where(lane < 27, lane + 5, lane),
        np.where(lane % 16 < 13, lane + 3, lane),
        lane ^ 21,
        # A lane may read from an earlier group of eight, but not from a later one.
        np.where(lane & 8, lane ^ 9, lane),
    ]
    in_branches = np.where(lane % 2, x[lane ^ 2], -x[30])
    if_in_range = np.where(lane < 28, np.roll(x, -4), -1)
    return np.stack([*(x[source] for source in sources), in_branches, if_in_range])


def _votes() -> Array:
    x, bit = VALUES[:32], 1 << np.arange(32)
    unsigned = x.view(np.uint32)
    rows = [
        bit[x > 0].sum(),
        *[2, 1, 2],
        ((x[:, None] & 3) == (x & 3)) @ bit,
        -1,
        *[x.sum(), x.min(), x.max(), unsigned.min(), unsigned.max()],
        np.bitwise_and.reduce(x | 0x155),
        np.bitwise_or.reduce(x & 0x155),
        np.bitwise_xor.reduce(x),
        np.where(x > 0, x[x > 0].sum(), 0),
        1,
    ]
    return np.stack([np.broadcast_to(row, 32).astype(np.int64) for row in rows])


def _warps() -> Iterator[Case]:
    yield cuda("warp", "shuffles", 32, X, answer(_shuffles()), sm="90")
    yield cuda("warp", "votes", 32, X, answer(_votes()), sm="90")
    y = answer(2 * VALUES[31 - (np.arange(32) ^ 5)])
    case = cuda("warp", "warp_exchange", 32, X, y, sm="90")
    yield from with_twins(case, lanes_without_syncwarp="race")
    yield cuda("warp", "lane_lock", 64, X, answer(2 * VALUES[:32].sum(keepdims=True)), sm="90")


def _atomics() -> Case:
    x, threads = VALUES, 256
    y = [
        *(2 * np.bincount(x & 7, minlength=8)),
        *[x.min(), x.max(), x.view(np.uint32).max(), np.bitwise_or.reduce(x & 0x333)],
        np.bitwise_xor.reduce(x ^ (x + np.arange(128))),
        *[threads % 100, -threads % 100, threads, sum(range(threads)), 2 * x.sum()],
    ]
    wide = result("wide", 2 * x.view(np.uint32).sum(dtype=np.uint64, keepdims=True))
    real = result("real", x.sum(keepdims=True) * 0.5)
    return cuda("block", "atomics", 128, X, answer(np.array(y, np.int64)), wide, real, blocks=2)


def _blocks() -> Iterator[Case]:
    case = cuda("block", "tree_sum", 128, X, answer(VALUES[:100].sum(keepdims=True)), 100)
    yield from with_twins(case, tree_without_barrier="race", padding_never_written="uninitialized")

    y = VALUES
    for _ in range(3):
        y = y + np.roll(y, -33)
    tally = (y > 0).sum() + 1000 * (y > 0).all() + 2000 * (y > 0).any()
    yield from with_twins(
        cuda("block", "rotate", 128, X, answer(np.stack([y, np.full(128, tally)])), 3),
        overwrite_before_read="race",
        two_warps_write_one_element="race",
        barrier_in_half_a_warp="divergence",
        barrier_in_uneven_loop="divergence",
    )

    interleaved = result("y", cast(VALUES.reshape(4, 32).T, "u8"))
    yield cuda("block", "interleave_bytes", 128, X, interleaved)
    case = cuda("block", "named_barriers", 128, X, answer(6 * VALUES[63::-1]), 3)
    yield from with_twins(case, released_before_read="race", named_barrier_mixed_up="deadlock")
    yield from with_twins(_atomics(), plain_increment_among_atomics="race")


def _grids() -> Iterator[Case]:
    rows = VALUES.reshape(4, 32)
    suffix_sums, flags = answer(np.cumsum(rows[::-1], axis=0)[::-1]), answer(np.ones(4), "flags")
    yield from with_twins(
        cuda("grid", "chained_sum", 32, X, suffix_sums, flags, blocks=4),
        flag_ignored="race",
        flag_read_relaxed="race",
        flag_written_relaxed="race",
        flag_never_raised="deadlock",
    )

    count = answer(np.array([4]), "count")
    arguments = [X, scratch("partial", rows), count, answer(2 * rows.sum(axis=0))]
    case = cuda("grid", "last_block_sums", 32, *arguments, blocks=4)
    yield from with_twins(case, fence_of_block_scope="race")

    case = cuda("grid", "grid_barrier", 32, count, answer(np.array([4])), blocks=4)
    yield case
    # This much shared memory leaves room for one block on each multiprocessor.
    crowded = case.twin("blocks_not_all_resident", "deadlock", grid=[400])
    yield reshaped(crowded, dynamic_shared_bytes=100_000)

    y = result("y", np.tile(np.arange(1, 4, dtype=np.uint8), 32))
    case = cuda("grid", "byte_per_block", 32, y, blocks=3)
    yield from with_twins(case, blocks_write_one_byte="race")

    case = cuda("grid", "spin_in_block", 64, X, answer(VALUES[31::-1]))
    yield from with_twins(case, spin_on_wrong_value="deadlock")


def _libraries() -> Iterator[Case]:
    yield cuda("libraries", "cub_scan", 128, X, answer(np.cumsum(VALUES) - VALUES))
    yield cuda("libraries", "cub_sort", 64, X, answer(np.sort(VALUES)))
    peaks = VALUES.reshape(-1, 8).max(axis=1)
    yield cuda("libraries", "group_reduce", 128, X, answer(peaks.repeat(8)))
    sums = VALUES.reshape(4, 32).sum(axis=0)
    yield cuda("libraries", "library_pipeline", 32, X, answer(sums[::-1]), 4)


def cases() -> list[Case]:
    return [*_control(), *_memory(), *_warps(), *_blocks(), *_grids(), *_libraries()]
