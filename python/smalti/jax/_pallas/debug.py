"""`debug_print`, `debug_check` and `multiple_of`."""

from collections.abc import Sequence
from string import Formatter
from typing import Any

from .. import _internals
from .._internals import Equation
from .translator import Translator, rule
from .values import Ref, Unsupported, Value, bits, is_float


@rule("multiple_of")
def _multiple_of(t: Translator, equation: Equation, x: Value) -> Value:
    # Of an array it speaks of where runs start, which says nothing of any one element.
    for factor in () if x.shape else equation.params["values"]:
        if factor > 1 and x.dtype != "bool" and not is_float(x.dtype):
            wide = t.convert(x, "i32") if bits(x.dtype) < 32 else x
            text = f"`multiple_of` promises a multiple of {factor}, but the remainder is {{}}"
            t.promise(t.index(t.apply("rem", wide, factor)), 1, text)
            if t.target.has_vmem and x.known is None and x.dtype == "i32":
                # A TPU needs proof that an access is aligned, and this gives it.
                x = t.apply("and", x, -(factor & -factor))
                t.multiples[x.handle] = factor
    return x


@rule("debug_print")
def _print(t: Translator, equation: Equation, *leaves: Value) -> None:
    params = equation.params
    static, dynamic = dict(params["static_args"]), iter(leaves)
    flat = [static[i] if i in static else next(dynamic) for i in range(len(static) + len(leaves))]
    positional, named = params["in_tree"].unflatten(flat)
    if named:
        raise Unsupported("named values in `debug_print`", "pass them in order")
    if any(isinstance(it, Ref | _internals.TransformedRef) for it in positional):
        raise Unsupported("printing a reference", "load what it holds, and print that")
    follow = len(positional) if t.subcores and not params["has_placeholders"] else 0
    texts, values = _fill(params["fmt"] + " {}" * follow, positional)
    if any(blank in text for text in texts for blank in ("{}", "{f}", "{@}")):
        raise Unsupported("printing `{}`, `{f}` or `{@}` itself", "use other brackets")
    blanks = ["{@}: {f}" if x.shape else "{f}" for x in values]
    line = "".join(text + blank for text, blank in zip(texts, [*blanks, ""], strict=True))
    t.ir.print(_encodable(line), [t.whole(x) for x in values])


def _encodable(text: str) -> str:
    """A lone surrogate, which UTF-8 can't hold, is spelt as Python's standard error spells it."""
    return text.encode(errors="backslashreplace").decode()


def _fill(template: str, arguments: Sequence[Any]) -> tuple[list[str], list[Value]]:
    """The values that are known only at run time, and the texts around them."""
    pieces = list(Formatter().parse(template))
    if any(field or spec or conversion for _, field, spec, conversion in pieces):
        raise Unsupported("a position or a format in `debug_print`", "write `{}` alone")
    blanks = sum(field is not None for _, field, _, _ in pieces)
    if blanks != len(arguments):
        raise Unsupported(
            "a `debug_print` that hasn't one `{}` for each value",
            f"it has {blanks} for {len(arguments)}",
        )
    texts, values, remaining = [""], [], iter(arguments)
    for literal, field, _, _ in pieces:
        texts[-1] += literal
        x = "" if field is None else next(remaining)
        if isinstance(x, Value):
            values.append(x)
            texts.append("")
        else:
            texts[-1] += str(x)
    return texts, values


@rule("check")
def _check(t: Translator, equation: Equation, *leaves: Value) -> None:
    if not equation.params["debug"] or _internals.debug_checks_enabled():
        for fails, message in _internals.failed_checks(
            equation.params["err_tree"].unflatten(leaves)
        ):
            t.ir.assert_(t.apply("not", fails), _encodable(message))
