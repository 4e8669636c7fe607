"""Some nodes of a graph as one straight-line numpy function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from xlsmodel.arrays import Numbers
from xlsmodel.caching import cached
from xlsmodel.symbolic.graph.functions import numeric_function
from xlsmodel.symbolic.graph.limits import with_limits
from xlsmodel.symbolic.graph.nodes import Node, Rank, computed
from xlsmodel.symbolic.graph.walk import last_uses, leaf_value

# Sums and products of finite numbers have no limit to take.
_POLYNOMIAL = frozenset({"argument", "constant", "imaginary_unit", "add", "multiply"})
_SIGNS = {"add": " + ", "subtract": " - ", "multiply": " * ", "divide": " / "}
_INTO_MATRIX = {f"{operation}_into": getattr(np, operation) for operation in _SIGNS}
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

    def fill(self, matrix: np.ndarray, *arguments: Numbers | None) -> None:
        """The same, written into the first axis of a matrix, which saves a copy of each."""
        try:
            self._filling(matrix, *arguments)
        except FloatingPointError:
            for place, value in enumerate(with_limits(self.outputs, self.subject, arguments)):
                matrix[place] = value

    @cached
    def _quick(self) -> Callable[..., list[Numbers]]:
        return _compiled(self.outputs, fills=False) if self.outputs else lambda *_: []

    @cached
    def _filling(self) -> Callable[..., list[Numbers]]:
        return _compiled(self.outputs, fills=True)


def _compiled(outputs: Sequence[Node], fills: bool) -> Callable[..., list[Numbers]]:
    nodes = computed(outputs)
    used = {node.operation for node in nodes} - _POLYNOMIAL
    namespace: dict[str, object] = {name: numeric_function(name) for name in used} | _INTO_MATRIX
    namespace |= {f"c{n.order}": leaf_value(n) for n in nodes if not (n.operands or n.reads)}
    exec(_source(outputs, fills), namespace)  # every name in it is our own
    program = cast(Callable[..., list[Numbers]], namespace["program"])
    return _TRAPPED(program) if used else program


def _source(outputs: Sequence[Node], fills: bool) -> str:
    """A name is used again once its value is not, which lets numpy reuse the memory."""
    names = {argument: f"a{place}" for place, argument in enumerate(outputs[0].graph.arguments)}
    lines, spare = [f"def program({'out, ' * fills}{', '.join(names.values())}):"], list[str]()
    steps = {node: _written(node) for node in computed(outputs) if node.operands}
    needed = set(outputs)
    for node in reversed(steps):  # a difference makes the negative in it needless
        needed.update(steps[node][1] if node in needed else ())
    steps = {node: step for node, step in steps.items() if node in needed}
    ending = last_uses({node: operands for node, (_, operands) in steps.items()}, outputs)
    direct = {
        node: place
        for place, node in enumerate(outputs)
        if fills and node.rank is Rank.SAMPLE and steps.get(node, " ")[0] in _SIGNS
    }

    def name(node: Node) -> str:
        return names.get(node) or f"c{node.order}"

    for node, (operation, operands) in steps.items():
        words = [*map(name, operands)]
        if node in direct:
            value = f"{operation}_into({', '.join(words)}, out[{direct[node]}])"
        elif operation in _SIGNS:
            value = _SIGNS[operation].join(words)
        else:
            value = f"{operation}({', '.join(words)})"
        spare += [names[done] for done in ending[node] if done.operands]
        names[node] = spare.pop() if spare else f"v{len(lines)}"
        lines.append(f"    {names[node]} = {value}")
    if not fills:
        return "\n".join([*lines, f"    return [{', '.join(map(name, outputs))}]"])
    copies = (f"    out[{k}] = {name(n)}" for k, n in enumerate(outputs) if direct.get(n) != k)
    return "\n".join([*lines, *copies])


def _written(node: Node) -> tuple[str, tuple[Node, ...]]:
    """A node's operation and operands, with a sum that has a negative term as a difference."""
    if node.operation == "add":
        for term, other in (node.operands, node.operands[::-1]):
            if term.split()[0].value == -1:
                return "subtract", (other, term.split()[1])
    return node.operation, node.operands
