"""`debug_print` and `debug_check`."""

from string import Formatter

from . import internals
from .internals import Equation
from .translator import Translator, rule
from .values import Unsupported, Value, quoted


@rule("debug_print")
def _print(t: Translator, equation: Equation, *leaves: Value) -> None:
    params = equation.params
    static, dynamic = dict(params["static_args"]), iter(leaves)
    flat = [static[i] if i in static else next(dynamic) for i in range(len(static) + len(leaves))]
    positional, named = params["in_tree"].unflatten(flat)
    if named:
        raise Unsupported("named values in `debug_print`", "pass them in order")
    arguments, text, operands = list(positional), "", ""
    for literal, field, _, _ in Formatter().parse(params["fmt"]):
        text += literal
        if field is None:
            continue
        x = arguments.pop(0)
        if isinstance(x, Value):
            text += "{@}: {f}" if x.shape else "{f}"
            operands += f", {t.whole(x)}"
        else:
            text += str(x)
    t.do(f"print {quoted(text)}{operands}")


@rule("check")
def _check(t: Translator, equation: Equation, *leaves: Value) -> None:
    if not equation.params["debug"] or internals.debug_checks_enabled():
        for fails, message in internals.failed_checks(
            equation.params["err_tree"].unflatten(leaves)
        ):
            t.do(f"assert {t.apply('not', fails)}, {quoted(message)}")
