"""The record of a declared model: its equations as written, and what each name is."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import sympy

from xlsmodel.caching import cached
from xlsmodel.symbolic.calls import Handle, wofz
from xlsmodel.symbolic.names import Shape, shapes_among

# Stands for the index where an equation uses it as a number. No user's name can look like this.
INDEX = sympy.Symbol("<index>")


class Slot(NamedTuple):
    """One way in which an equation reads a variable: at a shift, or at a fixed sample."""

    variable: str
    offset: int = 0
    fixed: bool = False

    @property
    def symbol(self) -> sympy.Symbol:
        return sympy.Symbol(f"{self.variable}[{self.offset:{'d' if self.fixed else '+d'}}]")


class Statement(NamedTuple):
    """An equation or a definition as it was written, and its name if it has one."""

    text: str
    name: str | None = None
    is_definition: bool = False
    shape: Shape = ()


@dataclass(frozen=True, eq=False)
class Glossary:
    """What a model's text may use beside its parameters and variables.

    ``definitions`` maps each defined name, or entry of one, to its statement.
    """

    functions: Mapping[str, Handle] = field(default_factory=dict)
    definitions: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)


@dataclass(frozen=True)
class Equation:
    """``left = right``, over ``Slot.symbol``, ``INDEX`` and ``Symbol(parameter name)``.

    Sums are written out. ``slots`` are sorted, and ``output`` is the one that the equation
    generates, if that can be told. ``part`` marks one half of a complex equation.
    """

    left: sympy.Expr
    right: sympy.Expr
    slots: tuple[Slot, ...]
    text: str
    output: Slot | None = None
    part: Literal["real", "imag"] | None = None
    name: str | None = None

    @cached
    def residual(self) -> sympy.Expr:
        """The g of the paper."""
        return self.left - self.right

    @cached
    def shifts(self) -> tuple[int, ...]:
        return tuple(slot.offset for slot in self.slots if not slot.fixed)


@dataclass(frozen=True, eq=False)
class Spec:
    """A model. It compares by identity, so that caches keyed on it cost nothing.

    ``parameters`` are single numbers (``"a"``, ``"a[1]"``) in the declared order, and
    ``variables`` are sorted. ``index`` is the user's name for the index, if any equation has one.
    ``doubt`` says why the outputs could not be told, and is None where they could.
    ``statements`` are the model as the user wrote it; one that the toolkit derives has none.
    """

    equations: tuple[Equation, ...]
    parameters: tuple[str, ...]
    variables: tuple[str, ...]
    known: frozenset[str] = frozenset()
    latent: frozenset[str] = frozenset()
    index: str | None = None
    doubt: str | None = None
    glossary: Glossary = field(default_factory=Glossary)
    statements: tuple[Statement, ...] = ()

    @cached
    def equation_numbers(self) -> dict[str, int]:
        """The number of each equation that has a name."""
        return {each.name: number for number, each in enumerate(self.equations) if each.name}

    @cached
    def variable_shapes(self) -> dict[str, Shape]:
        """The vectors and matrices whose entries are among the variables."""
        return shapes_among(self.variables) if self.glossary.shapes else {}

    @cached
    def has_aliases(self) -> bool:
        """Whether an argument may use names that the engine does not know."""
        return bool(self.equation_numbers or self.glossary.shapes)

    def title(self, number: int) -> str:
        """An equation, as messages call it."""
        return f"equation {self.equations[number].name or number}"

    @cached
    def variable_set(self) -> frozenset[str]:
        return frozenset(self.variables)

    @cached
    def outputs(self) -> frozenset[str]:
        """The variables that the equations generate."""
        return frozenset(e.output.variable for e in self.equations if e.output)

    @cached
    def measured(self) -> frozenset[str]:
        """The variables that have a column."""
        return self.variable_set - self.latent

    @cached
    def fallible(self) -> frozenset[str]:
        """Those of them that may have errors."""
        return self.measured - self.known

    @cached
    def sensors(self) -> frozenset[str]:
        """The outputs that are measured."""
        return self.outputs & self.measured

    @cached
    def inputs(self) -> frozenset[str]:
        """The measured variables that no equation generates."""
        return self.measured - self.outputs

    @cached
    def instant(self) -> frozenset[str]:
        """The variables that some equation reads at the time of its output."""
        pairs = ((slot, e.output) for e in self.equations if e.output for slot in e.slots)
        return frozenset(slot.variable for slot, output in pairs if slot.offset == output.offset)

    @cached
    def is_lagged(self) -> bool:
        """Whether a row reads more than one sample along the index."""
        return len({shift for equation in self.equations for shift in equation.shifts}) > 1

    @cached
    def is_free_form(self) -> bool:
        return any(slot.fixed for equation in self.equations for slot in equation.slots)

    @cached
    def counts_samples(self) -> bool:
        """Whether an equation uses the index as a number."""
        return any(INDEX in equation.residual.free_symbols for equation in self.equations)

    @cached
    def is_static(self) -> bool:
        """Whether each row reads its own sample alone."""
        return not (self.is_lagged or self.is_free_form)

    @cached
    def needs_order(self) -> bool:
        """Whether the samples must be in the order of time, and evenly spaced."""
        return self.is_lagged or self.counts_samples

    @cached
    def is_complex(self) -> bool:
        return any(equation.residual.has(sympy.I, wofz) for equation in self.equations)

    @cached
    def series(self) -> frozenset[str]:
        """The variables that some equation reads along the index."""
        slots = (slot for equation in self.equations for slot in equation.slots)
        return frozenset(slot.variable for slot in slots if not slot.fixed)

    @cached
    def depths(self) -> dict[str, int]:
        """How many samples before the record each series needs for no row to be lost."""
        depths = dict.fromkeys(self.series, 0)
        for equation in self.equations:
            for slot in equation.slots:
                if not slot.fixed:
                    lag = max(equation.shifts) - slot.offset
                    depths[slot.variable] = max(depths[slot.variable], lag)
        return depths
