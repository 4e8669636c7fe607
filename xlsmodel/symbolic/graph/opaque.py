"""Operations that bring their own values and derivatives, and may take any number of operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Self

from xlsmodel.arrays import Numbers
from xlsmodel.symbolic.graph.nodes import Node

# From the operands and a place among them, the derivative in that one.
Partial = Callable[[Sequence[Node], int], Node]


class Opaque(str):
    """An operation's name, which programs use as an identifier and so is never a user's."""

    evaluate: Callable[..., Numbers]
    partial: Partial

    def __new__(cls, name: str, evaluate: Callable[..., Numbers], partial: Partial) -> Self:
        operation = super().__new__(cls, name)
        operation.evaluate, operation.partial = evaluate, partial
        return operation

    def of(self, operands: Sequence[Node]) -> Node:
        return operands[0].call(self, *operands[1:])
