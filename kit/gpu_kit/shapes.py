"""The shapes of real models. `benches/floors.py` counts their floors, and the kit times them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod

BF16, F32 = "bfloat16", "float32"


@dataclass(frozen=True)
class Problem:
    title: str
    kernel: str
    inputs: Sequence[tuple[int, ...]]
    output: tuple[int, ...]
    operations: float = 0
    exponentials: float = 0
    dtype: str = BF16
    settings: dict[str, bool] = field(default_factory=dict)
    is_headline: bool = False
    """The kit times these first."""

    @property
    def bytes(self) -> int:
        return sum(map(prod, [*self.inputs, self.output])) * {BF16: 2, F32: 4}[self.dtype]


def matmul(
    title: str, m: int, k: int, n: int, batch: Sequence[int] = (), turn: str = ""
) -> Problem:
    """`turn` names the operands that are stored transposed."""
    title += f", {'×'.join(map(str, [*batch, m, k, n]))}" + "".join(f", {it}ᵀ" for it in turn)
    a, b = (k, m) if "a" in turn else (m, k), (n, k) if "b" in turn else (k, n)
    inputs, operations = [(*batch, *a), (*batch, *b)], 2 * prod(batch) * m * k * n
    settings = {f"transpose_{it}": True for it in turn}
    return Problem(title, "matmul", inputs, (*batch, m, n), operations, settings=settings)


def attention(
    title: str, shape: tuple[int, int, int, int], key_heads: int, keys: int, causal: bool = False
) -> Problem:
    batch, heads, queries, size = shape
    scores = batch * heads * queries * ((keys + 1) / 2 if causal else keys)
    title = f"{title}, {'×'.join(map(str, shape))}, {key_heads}×{keys} keys"
    inputs = [shape, *2 * [(batch, key_heads, keys, size)]]
    settings = {"causal": causal}
    return Problem(title, "attention", inputs, shape, 4 * scores * size, scores, BF16, settings)


def softmax(title: str, rows: int, width: int, dtype: str) -> Problem:
    title, shape = f"{title}, {rows}×{width} of {dtype}", (rows, width)
    return Problem(title, "softmax", [shape], shape, 0, rows * width, dtype)


def rmsnorm(title: str, rows: int, width: int) -> Problem:
    return Problem(f"{title}, {rows}×{width}", "rmsnorm", [(rows, width), (width,)], (rows, width))


def headline(problem: Problem, is_headline: bool = True) -> Problem:
    return replace(problem, is_headline=is_headline)


def problems() -> Iterator[Problem]:
    projections = {"QKV": (4096, 6144), "output": (4096, 4096)}
    projections |= {"gate and up": (4096, 28672), "down": (14336, 4096)}
    for name, sides in projections.items():
        for tokens in 1, 16, 512, 8192:
            yield headline(matmul(f"Llama 3 8B {name}", tokens, *sides), name == "QKV")
    for tokens in 16, 512, 8192:
        yield headline(matmul("GPT-2 XL logits", tokens, 1600, 50257), tokens == 512)
    yield attention("Llama 3 8B prefill", (1, 32, 2048, 128), 8, 2048, causal=True)
    yield headline(attention("Llama 3 8B prefill", (1, 32, 8192, 128), 8, 8192, causal=True))
    yield attention("Llama 2 7B prefill", (4, 32, 4096, 128), 32, 4096, causal=True)
    yield attention("GPT-2 XL prefill", (8, 25, 1024, 64), 25, 1024, causal=True)
    yield attention("Phi-2 prefill", (4, 32, 2048, 80), 32, 2048, causal=True)
    yield attention("Phi-3 mini prefill", (1, 32, 4096, 96), 32, 4096, causal=True)
    yield headline(attention("FLUX.1, not causal", (1, 24, 4608, 128), 24, 4608))
    yield attention("Llama 3 8B decoding", (1, 32, 1, 128), 8, 32768)
    yield headline(attention("Llama 3 8B decoding", (16, 32, 1, 128), 8, 4096))
    yield attention("Llama 2 7B decoding", (8, 32, 1, 128), 32, 4096)
    yield softmax("GPT-2 logits", 8192, 50257, BF16)
    yield softmax("GPT-2 logits", 512, 50257, F32)
    yield headline(softmax("Llama 3 logits", 64, 128256, F32))
    yield softmax("Gemma logits", 16, 256000, F32)
    yield headline(rmsnorm("Llama 3 8B", 8192, 4096))
    yield rmsnorm("Llama 3 70B", 2048, 8192)
    yield rmsnorm("Llama 3 8B", 16, 4096)


def other_layouts() -> Iterator[Problem]:
    """Weights as PyTorch stores them, a weight's gradient, and batches. Their floors aren't counted."""
    for tokens in 16, 512, 8192:
        yield headline(matmul("Llama 3 8B QKV", tokens, 4096, 6144, turn="b"), tokens != 512)
    yield matmul("GPT-2 XL logits", 512, 1600, 50257, turn="b")
    yield matmul("Llama 3 8B QKV's gradient", 6144, 8192, 4096, turn="a")
    yield matmul("Mixtral's 8 experts", 512, 4096, 14336, batch=[8])
    yield matmul("Mixtral's 8 experts", 16, 4096, 14336, batch=[8], turn="b")


def small_problems() -> Iterator[Problem]:
    """One of each kind, for testing the kit."""
    yield matmul("small", 24, 64, 40, batch=[2], turn="a")
    yield matmul("small", 8, 64, 41, turn="b")
    yield attention("small prefill", (1, 4, 48, 64), 2, 48, causal=True)
    yield attention("small decoding", (2, 4, 1, 64), 2, 80)
    yield softmax("small", 4, 101, F32)
    yield rmsnorm("small", 4, 96)
