"""Some nodes of a graph as one straight-line numpy function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.functions import numeric_function
from xlsmodel.symbolic.graph.limits import with_limits
from xlsmodel.symbolic.graph.nodes import Node, ancestry
from xlsmodel.symbolic.graph.walk import last_uses, leaf_value

# Sums and products of finite numbers have no limit to take.
_POLYNOMIAL = frozenset({"argument", "constant", "imaginary_unit", "add", "multiply"})
_SIGNS = {"add": "+", "multiply": "*", "divide": "/"}
_TRAPPED = np.errstate(divide="raise", over="raise", invalid="raise", under="ignore")


class Program:
    """Called with the arguments of the graph, it gives the value of each of the ``outputs``.

    Where a part of an output is infinite or 0/0, the output has its limit. ``subject`` is what the
    outputs are derivatives of, if any of them is: where it has a value, so do they.
    """

    def __init__(self, outputs: Sequence[Node], subject: Node | None = None) -> None:
        self.outputs, self.subject = outputs, subject

    def __call__(self, *arguments: Numbers | None) -> list[Numbers]:
        try:
            return self._quick(*arguments)
        except FloatingPointError:
            return with_limits(self.outputs, self.subject, arguments)

    @cached_property
    def _quick(self) -> Callable[..., list[Numbers]]:
        if not self.outputs:
            return lambda *_: []
        nodes = ancestry(self.outputs)
        used = {node.operation for node in nodes} - _POLYNOMIAL
        namespace = {operation: numeric_function(operation) for operation in used}
        exec(_source(self.outputs), namespace)  # every name in it is our own
        return _TRAPPED(namespace["program"]) if used else namespace["program"]


def _source(outputs: Sequence[Node]) -> str:
    """A name is used again once its value is not, which lets numpy reuse the memory."""
    arguments = outputs[0].graph.arguments
    names = {argument: f"a{place}" for place, argument in enumerate(arguments)}
    lines, spare = [f"def program({', '.join(names.values())}):"], list[str]()
    steps = {node: _written(node) for node in ancestry(outputs) if node.operands}
    needed = set(outputs)
    for node in reversed(steps):  # a difference makes the negative in it needless
        needed.update(steps[node][1] if node in needed else ())
    steps = {node: step for node, step in steps.items() if node in needed}
    ending = last_uses({node: operands for node, (_, operands) in steps.items()}, outputs)

    def name(node: Node) -> str:
        return names.get(node) or f"({leaf_value(node)!r})"

    for node, (form, operands) in steps.items():
        value = form.format(*map(name, operands))
        spare += [names[done] for done in ending[node] if done.operands]
        names[node] = spare.pop() if spare else f"v{len(lines)}"
        lines.append(f"    {names[node]} = {value}")
    return "\n".join([*lines, f"    return [{', '.join(map(name, outputs))}]"])


def _written(node: Node) -> tuple[str, tuple[Node, ...]]:
    """A node's line as a format, and the operands that fill it."""
    if node.operation == "add":
        for term, other in (node.operands, node.operands[::-1]):
            if term.split()[0].value == -1:
                return "{} - {}", (other, term.split()[1])
    if node.operation in _SIGNS:
        return f"{{}} {_SIGNS[node.operation]} {{}}", node.operands
    return f"{node.operation}({', '.join(['{}'] * len(node.operands))})", node.operands
