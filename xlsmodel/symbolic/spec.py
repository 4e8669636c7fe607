"""The record of a declared model: its equations as written, and what each name is."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

import sympy

from xlsmodel.blocks import Key, error_key
from xlsmodel.caching import cached
from xlsmodel.errors import listed
from xlsmodel.symbolic.calls import Handle, wofz
from xlsmodel.symbolic.listing import Listing
from xlsmodel.symbolic.names import Shape, base_of, primed, shapes_among, unprimed

# Stands for the index where an equation uses it as a number. No user's name can look like this.
INDEX = sympy.Symbol("<index>")
# The grouping of a noise term such as s[0], which all the rows of all records share.
EVERY_ROW = "<every row>"
# The variable that is the time, in a model that has derivatives.
CLOCK = "t"


class Slot(NamedTuple):
    """One way in which an equation reads a variable: at a shift, or at a fixed sample.

    With a ``grouping``, it is fixed at the entry for the label of the sample at that shift.
    """

    variable: str
    offset: int = 0
    fixed: bool = False
    grouping: str = ""

    @property
    def symbol(self) -> sympy.Symbol:
        sign = "d" if self.fixed else "+d"
        return sympy.Symbol(f"{self.variable}[{self.grouping}{self.offset:{sign}}]")


def label_variable(grouping: str) -> str:
    """The known variable that holds the number of each sample's label."""
    return f"<{grouping}>"


@dataclass(frozen=True, eq=False)
class Groups:
    """``of`` gives the grouping of each parameter or noise term that has one.

    A grouping is a column of labels, or several joined by ", ". Once the data have given the
    ``labels``, by their text, each such parameter of the ``declared`` model has ``entries``. They
    are parameters in its place, unless it is ``inner``: a latent variable, eliminated with the true
    values. ``reported`` are the shared parameters and all the entries, in the declared order.
    """

    of: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, Mapping[str, Hashable]] = field(default_factory=dict)
    entries: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    inner: frozenset[str] = frozenset()
    reported: tuple[str, ...] = ()
    declared: Spec | None = None

    @cached
    def groupings(self) -> tuple[str, ...]:
        """Those that take their labels from the data."""
        return tuple(sorted({*self.of.values()} - {EVERY_ROW}))

    @cached
    def columns(self) -> tuple[str, ...]:
        return tuple(sorted({name for each in self.groupings for name in each.split(", ")}))

    @cached
    def variables(self) -> frozenset[str]:
        return frozenset(map(label_variable, self.groupings))

    @cached
    def numbers(self) -> dict[str, dict[str, int]]:
        """For each grouping, the number of each label's text."""
        return {by: dict(zip(texts, count())) for by, texts in self.labels.items()}


@dataclass(frozen=True, eq=False)
class Dynamics:
    """What makes a model continuous in time. Derivatives are variables, named as ``x'``.

    ``orders`` has the highest derivative of each state. The last equations that were written are
    so many ``initials``, such as x(0) = 1, all at the time ``origin``.
    """

    orders: Mapping[str, int]
    initials: int = 0
    origin: float | None = None

    @cached
    def states(self) -> tuple[str, ...]:
        """Those of the system of first order: each state, and its lower derivatives."""
        return tuple(primed(name, k) for name, order in self.orders.items() for k in range(order))

    @cached
    def highest(self) -> frozenset[str]:
        return frozenset(primed(*each) for each in self.orders.items())


class Statement(NamedTuple):
    """An equation or a definition as it was written, and its name if it has one."""

    text: str
    name: str | None = None
    is_definition: bool = False
    shape: Shape = ()


@dataclass(frozen=True, eq=False)
class Glossary:
    """What a model's text may use beside its parameters and variables.

    ``definitions`` maps each defined name, or entry of one, to its statement. A model that came
    as matrices has no text, but their ``listing``.
    """

    functions: Mapping[str, Handle] = field(default_factory=dict)
    definitions: Mapping[str, str] = field(default_factory=dict)
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    listing: Listing | None = None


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
    Each ``noise`` term is a latent variable, with an equation e = 0 after those that were written.
    The equations of the groups' noise come last.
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
    noise: frozenset[str] = frozenset()
    groups: Groups = field(default_factory=Groups)
    dynamics: Dynamics | None = None

    @cached
    def noise_numbers(self) -> dict[str, int]:
        """For each noise term, the equation whose errors are its values."""
        outputs = ((each.output, number) for number, each in enumerate(self.equations))
        return {slot.variable: n for slot, n in outputs if slot and slot.variable in self.noise}

    @cached
    def written(self) -> range:
        """The numbers of the other equations."""
        return range(len(self.equations) - len(self.noise))

    @cached
    def initials(self) -> range:
        """Those among them that give initial values."""
        return self.written[len(self.written) - (self.dynamics.initials if self.dynamics else 0) :]

    @cached
    def reported(self) -> tuple[str, ...]:
        """The parameters, with the entries of the inner ones in their places."""
        return self.groups.reported if self.groups.inner else self.parameters

    @cached
    def families(self) -> dict[str, list[str]]:
        """Each of those by its own name, and by its bare one."""
        found: dict[str, list[str]] = {}
        for name in self.reported:
            found.setdefault(base_of(name), []).append(name)
        return {name: [name] for name in self.reported} | found

    @cached
    def visible(self) -> tuple[str, ...]:
        """The variables that the user knows as such."""
        hidden = self.groups.variables | self.groups.inner
        if self.dynamics:
            hidden |= {CLOCK, *self.dynamics.highest, *(n for n in self.known if n[0] == "<")}
        return tuple(name for name in self.variables if name not in hidden)

    @cached
    def by_label(self) -> dict[str, str]:
        """The grouping of each variable that has an entry for each label."""
        slots = (slot for equation in self.equations for slot in equation.slots)
        return {slot.variable: slot.grouping for slot in slots if slot.grouping}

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
        return bool(self.equation_numbers or self.glossary.shapes or self.groups.of)

    def title(self, number: int) -> str:
        """An equation, as messages call it."""
        equation = self.equations[number]
        if equation.output and equation.output.variable in self.noise:
            return f"the noise term {equation.output.variable}"
        return f"equation {equation.name or number}"

    def called(self, *keys: Key) -> str:
        """Variables, or the errors of equations, as messages list them."""
        return listed(self._titles.get(key, key) for key in keys)

    @cached
    def _titles(self) -> dict[Key, str]:
        return {error_key(number): self.title(number) for number in range(len(self.equations))}

    @cached
    def variable_set(self) -> frozenset[str]:
        return frozenset(self.variables)

    @cached
    def outputs(self) -> frozenset[str]:
        """The variables that the equations generate."""
        states = self.dynamics.states if self.dynamics else ()
        return frozenset(e.output.variable for e in self.equations if e.output).union(states)

    @cached
    def measured(self) -> frozenset[str]:
        """The variables that have a column."""
        return frozenset(self.visible) - self.latent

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
    def states(self) -> frozenset[str]:
        """The latent variables that the user declared as such."""
        return self.latent - self.noise - self.by_label.keys()

    @cached
    def hidden(self) -> frozenset[str]:
        """Those that ``latent=`` named."""
        return frozenset(name for name in self.latent - self.noise if not unprimed(name)[1])

    @cached
    def recursive(self) -> frozenset[str]:
        """The variables that reach an output whose earlier samples are read, but for noise's."""
        sources = {name for name in self.outputs - self.noise if self.depths.get(name)}
        for _ in self.equations:
            making = (e for e in self.equations if e.output and e.output.variable in sources)
            sources |= {slot.variable for equation in making for slot in equation.slots}
        return frozenset(sources)

    @cached
    def is_lagged(self) -> bool:
        """Whether a row reads more than one sample along the index."""
        return len({shift for equation in self.equations for shift in equation.shifts}) > 1

    @cached
    def is_free_form(self) -> bool:
        slots = (slot for equation in self.equations for slot in equation.slots)
        return any(slot.fixed and not slot.grouping for slot in slots)

    @property
    def listing(self) -> Listing | None:
        """What each row reads, if the model came as matrices. A static copy of it has none."""
        return self.glossary.listing if self.is_free_form else None

    @cached
    def rows_overlap(self) -> bool:
        """Whether it is lagged, or its matrices have rows that read the same entry."""
        return self.is_lagged or bool(self.listing and self.listing.reach)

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
    def runs_in_time(self) -> bool:
        """Whether the samples of a record follow one another, however they are spaced."""
        return self.needs_order or bool(self.dynamics)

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
