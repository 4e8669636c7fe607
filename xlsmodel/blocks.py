"""The keys under which the blocks of vectors and matrices are kept."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple, TypeAlias


class Kind(StrEnum):
    """What a block holds, for the variable or equation that is its source."""

    EQUATION_ERROR = "equation"
    GAP = "gaps of"
    ROOT = "correlated errors of"
    UNWEIGHTED = "unweighted directions of"
    ALIGNED = "aligned errors of"
    RELAXATION = "relaxation of"
    OUTPUT = "output of equation"
    PAIR = "pair"
    START = "start of"

    __hash__ = str.__hash__  # Enum's own is written in Python, and keys are hashed all the time


class Block(NamedTuple):
    """A block that the model does not name itself."""

    kind: Kind
    source: Key

    def __str__(self) -> str:
        return f"{self.kind} {self.source}"


# A variable goes by its name and an equation's rows by its number, as they do for the user. The
# standardised errors of a variable or an equation, where it has its own, go by the same key.
Key: TypeAlias = str | int | Block


def error_key(equation: int) -> Block:
    """The key under which an equation's errors stand among the variables."""
    return Block(Kind.EQUATION_ERROR, equation)


def is_kind(key: Key, kind: Kind) -> bool:
    return isinstance(key, Block) and key.kind is kind
