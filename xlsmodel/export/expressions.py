"""Nodes of a graph as Python expressions that a person can read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from xlsmodel.symbolic.graph.nodes import Node, computed

# A part that is longer than this gets a line and a name of its own.
_LONGEST_PART = 40

_FORMS = {
    "absolute": "abs({})",
    "step": "np.heaviside({}, 0.5)",
    "impulse": "0.0",
    "is_positive": "np.heaviside({}, 0.0)",
    "is_not_negative": "np.heaviside({}, 1.0)",
    "is_zero": "np.heaviside(-abs({}), 1.0)",
    "gate": "np.where({0} == 0, 0.0, ({0}) * ({1}))",
    "stand_in": "np.where({} < 0, {}, np.nan)",
    "patched": "np.where(np.isnan({1}), {0}, {1})",
    "lambertw": "np.where({0} < -1 / np.e, np.nan, special.lambertw({0}, tol=1e-15).real)",
    "loggamma": "special.gammaln({})",
    "polygamma": "special.polygamma({}, {})",
    **{name: f"special.{name}({{}})" for name in ("erf", "erfc", "gamma")},
    **{f"bessel{kind}": f"special.{kind}v({{}}, {{}})" for kind in "jyik"},
}
# scipy has these for real arguments only, or in another form for complex ones.
ONLY_REAL = frozenset({"lambertw", "loggamma", "polygamma"})


class _Binds(IntEnum):
    """How tightly the outermost operator of an expression does."""

    SUM = 0
    PRODUCT = 1
    POWER = 2
    ATOM = 3


class _Text(NamedTuple):
    """An expression, with its sign kept apart so that a sum can become a difference."""

    body: str
    binds: _Binds = _Binds.ATOM
    is_negative: bool = False

    def __str__(self) -> str:
        return f"-{self.within(_Binds.PRODUCT)}" if self.is_negative else self.body

    def within(self, binds: _Binds) -> str:
        """Without its sign, as an operand that must bind so tightly."""
        return self.body if self.binds >= binds else f"({self.body})"


def as_python(
    outputs: Sequence[Node], arguments: Mapping[Node, str], is_rounded: bool = False
) -> tuple[list[str], list[str]]:
    """Assignments of the parts that are long or used twice, and an expression for each output."""
    nodes, wanted, lines = computed(outputs), {*outputs}, list[str]()
    uses = Counter([*outputs, *(operand for node in nodes for operand in set(node.operands))])
    texts = {node: _Text(name) for node, name in arguments.items()}
    for node in (node for node in nodes if node not in arguments):
        text = _written(node, [texts[operand] for operand in node.operands], is_rounded)
        is_name = text.body.isidentifier() or text.body in arguments.values() or not node.operands
        is_long = len(text.body) > _LONGEST_PART and node not in wanted
        if not is_name and (uses[node] > 1 or is_long):
            lines.append(f"v{len(lines)} = {text.body}")
            text = _Text(f"v{len(lines) - 1}", is_negative=text.is_negative)
        texts[node] = text
    return lines, [str(texts[node]) for node in outputs]


def _written(node: Node, operands: list[_Text], is_rounded: bool) -> _Text:
    operation = node.operation.removeprefix("rounded_")
    if node.value is not None:
        return _Text(repr(abs(float(node.value))).removesuffix(".0"), is_negative=node.value < 0)
    if operation == "imaginary_unit":
        return _Text("1j")
    if operation == "add":
        first, second = sorted(operands, key=lambda text: text.is_negative)
        sign = "+" if first.is_negative == second.is_negative else "-"
        body = f"{first.body} {sign} {second.within(_Binds.PRODUCT)}"
        return _Text(body, _Binds.SUM, first.is_negative)
    if operation in ("multiply", "product", "divide"):
        return _product(operands[0], operands[1], operation == "divide")
    words = [*map(str, operands)]
    if is_rounded and operation != node.operation:
        return _Text(f"{node.operation}({', '.join(words)})")
    match operation.split("_"):
        case ["faddeeva", order]:
            return _Text(f"faddeeva({order}, {words[0]})")
        case ["voigt", order, turns]:
            part = "imag" if int(turns) % 2 else "real"
            return _Text(f"voigt({order}, {', '.join(words)}).{part}", is_negative=turns in "12")
    form = _FORMS.get(operation)
    return _Text(form.format(*words) if form else f"np.{operation}({', '.join(words)})")


def _product(first: _Text, second: _Text, is_quotient: bool) -> _Text:
    is_negative = first.is_negative != second.is_negative
    if first.body == "1" and not is_quotient:
        return second._replace(is_negative=is_negative)
    if first.body == second.body and not is_quotient:
        return _Text(f"{first.within(_Binds.ATOM)}**2", _Binds.POWER, is_negative)
    right = second.within(_Binds.POWER if is_quotient or "/" in second.body else _Binds.PRODUCT)
    body = f"{first.within(_Binds.PRODUCT)} {'/' if is_quotient else '*'} {right}"
    return _Text(body, _Binds.PRODUCT, is_negative)
