"""Writes the statements of a kernel's body."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from .values import (
    Shape,
    Value,
    bits,
    constant,
    counts,
    is_float,
    is_fp8,
    quoted,
    resized,
    type_name,
)

Place = tuple[str, int] | None


@cache
def location(place: Place) -> str:
    return f" @ {quoted(place[0])}:{place[1]}" if place else ""


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.place: Place = None
        self.owed: str | None = None
        """A statement that is due before the next effect, and at the edge of a region."""
        self.depth = 0
        """How many regions are open."""
        self.repeating: set[str] = set()
        """The tiles that are broadcasts of smaller ones."""
        self._names = 0
        self._words: dict[str, bool] = {}
        """Each name that isn't a number, and whether it can still be seen."""
        self._visible: list[tuple[int, str]] = []
        """Those that can, with the depth of each."""

    def fresh(self, word: str = "", *, is_global: bool = False) -> str:
        """A name like `word`. A global one can be seen everywhere, earlier regions included."""
        if not word:
            self._names += 1
            return f"%{self._names}"
        name, count = word, 1
        while self._words.get(name) or (is_global and name in self._words):
            count += 1
            name = f"{word}_{count}"
        self._words[name] = True
        if not is_global:
            self._visible.append((self.depth, name))
        return f"%{name}"

    def _end_names(self) -> None:
        while self._visible and self._visible[-1][0] == self.depth:
            self._words[self._visible.pop()[1]] = False

    def fresh_like(self, aval: Any) -> Value:
        return Value(self.fresh(), type_name(aval.dtype), aval.shape, not aval.shape)

    def do(self, statement: str) -> None:
        self.lines.append(statement + location(self.place))

    def name(self, operation: str, word: str = "") -> str:
        """Messages call the result by the `word`."""
        name = self.fresh(word)
        self.lines.append(f"{name} = {operation}{location(self.place)}")
        return name

    def value(self, operation: str, dtype: str, shape: Shape = ()) -> Value:
        return Value(self.name(operation), dtype, shape, not shape)

    def promise(self, x: Value, limit: int, text: str) -> None:
        """That `x` is from 0 to less than `limit`. `text` has it in place of `{}`."""
        if x.known is None or not 0 <= x.known < limit:
            self.do(f"promise {x} below {max(limit, 0)}, {quoted(text)}")

    def settle(self) -> None:
        if self.owed:
            self.lines.append(self.owed)
            self.owed = None

    @contextmanager
    def region(self, header: str, results: Sequence[Value] = ()) -> Iterator[None]:
        place = self.place
        self.settle()
        names = f"{', '.join(map(str, results))} = " if results else ""
        self.lines.append(f"{names}{header} {{")
        self.depth += 1
        yield
        self._end_names()
        self.depth -= 1
        self.settle()
        self.place = place
        self.do("}")

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        outer, self.place = self.place, place
        yield
        self.place = outer

    def otherwise(self) -> None:
        self.settle()
        self._end_names()
        self.lines.append("} else {")

    @contextmanager
    def when(self, condition: Value | None) -> Iterator[None]:
        if condition is None:
            yield
        else:
            with self.region(f"if {condition}"):
                yield

    def yield_(self, values: Sequence[Value]) -> None:
        self.settle()
        if values:
            self.do(f"yield {', '.join(self.whole(value).text for value in values)}")

    def whole(self, x: Value) -> Value:
        """The value with all its elements, for an operation in which no scalar stands for them."""
        if x.is_uniform and x.shape:
            return self.value(f"splat {x} {counts(x.shape)}", x.dtype, x.shape)
        return x

    def apply(self, operation: str, *operands: Value | float, dtype: str | None = None) -> Value:
        """An elementwise operation. A number, and by default the result, has the last value's type."""
        last = operands[-1]
        like = (
            last if isinstance(last, Value) else [x for x in operands if isinstance(x, Value)][-1]
        )
        if is_fp8(like.dtype) and not dtype and operation != "select":
            # The language's arithmetic on these saturates, and JAX's doesn't.
            wide = [self.convert(x, "f32") if isinstance(x, Value) else x for x in operands]
            return self.rounded(self.apply(operation, *wide), like.dtype)
        shape, is_uniform, texts = like.shape, True, []
        for x in operands:
            if not isinstance(x, Value):
                x = constant(x, like.dtype)
            shape = x.shape or shape
            is_uniform &= x.is_uniform
            texts.append(x.text)
        name = self.name(f"{operation} {', '.join(texts)}")
        return Value(name, dtype or like.dtype, shape, is_uniform)

    def compare(self, operation: str, x: Value, y: Value | float) -> Value:
        return self.apply(operation, x, y, dtype="bool")

    def convert(self, x: Value, dtype: str, operation: str = "cast") -> Value:
        """A `cast`, a `bitcast` between types of one width, or the same `low bits` in another."""
        if x.dtype == dtype:
            return x
        if operation == "low bits":
            word = self.convert(x, f"u{bits(x.dtype)}", "bitcast")
            return self.convert(self.convert(word, f"u{bits(dtype)}"), dtype, "bitcast")
        if x.wide and operation == "cast":
            return self.convert(x.wide, dtype)
        return Value(self.name(f"{operation} {x} to {dtype}"), dtype, x.shape, x.is_uniform)

    def rounded(self, x: Value, dtype: str) -> Value:
        """As `convert`, but too large an 8-bit float is infinite or NaN, as it is outside a kernel."""
        if not is_fp8(dtype) or x.dtype == dtype:
            return self.convert(x, dtype)
        name = self.name(f"cast {self.convert(x, 'f32')} to {dtype} overflowing")
        return Value(name, dtype, x.shape, x.is_uniform)

    def index(self, x: Any) -> Value:
        """A Python number or a value of any integer type, as an `i32`."""
        if not isinstance(x, Value):
            return constant(x)
        if x.dtype == "i32":
            return x
        assert not is_float(x.dtype)
        return self.convert(x, "i32")

    def offset(self, base: Value, steps: Value, stride: int = 1) -> Value:
        """`base + steps × stride`, which stays a literal if they are."""
        if base.shape or steps.shape:
            return self.apply("add", base, self.apply("mul", steps, stride))
        if steps.known is not None:
            steps = constant(steps.known * stride)
        elif stride != 1:
            steps = self.apply("mul", steps, stride)
        if base.known is not None and steps.known is not None:
            return constant(base.known + steps.known)
        if base.known == 0 or steps.known == 0:
            return steps if base.known == 0 else base
        return self.apply("add", base, steps)

    def unravel(self, position: Value, shape: Sequence[int]) -> list[Value]:
        """The row-major coordinates of a position."""
        coordinates = []
        for size in reversed(shape[1:]):
            coordinates.append(self.apply("rem", position, size))
            position = self.apply("div", position, size)
        return [position, *reversed(coordinates)] if shape else []

    def broadcast(self, x: Value, shape: Shape, axes: Sequence[int]) -> Value:
        if x.is_uniform:
            return Value(x.text, x.dtype, shape, True, x.known)
        if 0 in shape:
            return constant(0, x.dtype, shape)
        if x.shape == shape:
            return x
        tile = self.value(f"broadcast {x} to {counts(shape)} axes {counts(axes)}", x.dtype, shape)
        self.repeating.add(tile.text)
        return tile

    def reshape(self, x: Value, shape: Shape) -> Value:
        if x.is_uniform or x.shape == shape:
            return self.broadcast(x, shape, ())
        if not shape:
            return self.value(f"slice {x}{counts([0] * len(x.shape))}", x.dtype)
        return self.value(f"reshape {x} to {counts(shape)}", x.dtype, shape)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        shape = tuple(x.shape[axis] for axis in axes)
        if x.is_uniform or list(axes) == sorted(axes):
            return self.broadcast(x, shape, ())
        return self.value(f"transpose {x} {counts(axes)}", x.dtype, shape)

    def slice(self, x: Value, starts: Sequence[Value | int], shape: Shape) -> Value:
        if 0 in shape:
            # There are no empty tiles, but one that is only concatenated is never made.
            return constant(0, x.dtype, shape)
        if x.is_uniform or x.shape == shape:
            return self.broadcast(x, shape, ())
        ranges = ", ".join(f"{start} +: {size}" for start, size in zip(starts, shape, strict=True))
        return self.value(f"slice {x}[{ranges}]", x.dtype, shape)

    def part(self, x: Value, axis: int, start: int, size: int) -> Value:
        """A slice along one axis."""
        starts = [start * (other == axis) for other in range(len(x.shape))]
        return self.slice(x, starts, resized(x.shape, axis, size))

    def iota(self, shape: Shape, axis: int) -> Value:
        return self.value(f"iota {counts(shape)} axis {axis}", "i32", shape)

    def gather(self, x: Value, indices: Value, axis: int, mode: str) -> Value:
        operands = f"{self.whole(x)}, {self.whole(indices)}"
        return self.value(f"gather {operands} axis {axis} {mode}", x.dtype, indices.shape)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if part.shape[axis]] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        operands = ", ".join(self.whole(part).text for part in parts)
        return self.value(f"concat {operands} axis {axis}", parts[0].dtype, tuple(shape))
