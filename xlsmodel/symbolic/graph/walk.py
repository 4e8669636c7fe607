"""Evaluating a graph node by node, in any kind of arithmetic."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from xlsmodel.symbolic.graph.nodes import Node, computed

Value = TypeVar("Value")


def leaf_value(node: Node) -> np.number:
    """Of a constant, or of the imaginary unit. Python's own numbers would raise on 1/0."""
    return np.complex128(1j) if node.value is None else np.float64(node.value)


def last_uses(
    steps: Mapping[Node, Sequence[Node]], outputs: Sequence[Node]
) -> dict[Node, list[Node]]:
    """For each step, the operands that nothing after it reads."""
    last = {operand: node for node, operands in steps.items() for operand in operands}
    ending, kept = defaultdict(list), set(outputs)
    for operand, node in last.items():
        if operand not in kept:
            ending[node].append(operand)
    return ending


def walk(
    outputs: Sequence[Node], leaf: Callable[[Node], Value], apply: Callable[..., Value]
) -> list[Value]:
    """The outputs, from ``leaf(node)`` and ``apply(operation, *operands)``."""
    nodes, values = computed(outputs), dict[Node, Value]()
    ending = last_uses({node: node.operands for node in nodes}, outputs)
    for node in nodes:
        operands = [values[operand] for operand in node.operands]
        values[node] = apply(node.operation, *operands) if operands else leaf(node)
        for done in ending[node]:
            del values[done]
    return [values[node] for node in outputs]
