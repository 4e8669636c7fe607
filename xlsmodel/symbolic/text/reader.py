"""From a syntax tree to sympy, over the symbols that a Spec uses."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

import sympy

from xlsmodel.errors import ModelError, listed, suggestion
from xlsmodel.symbolic.calls import Call, Own
from xlsmodel.symbolic.names import base_of, entry_name, primed
from xlsmodel.symbolic.spec import CLOCK, EVERY_ROW, INDEX, Glossary, Slot, Spec, label_variable
from xlsmodel.symbolic.text.branches import BRANCHING, Branches
from xlsmodel.symbolic.text.functions import FUNCTIONS, Undefined, checked, number, power
from xlsmodel.symbolic.text.spellings import LIBRARIES, library_member
from xlsmodel.symbolic.text.syntax import MAX_NESTING, Source

MAX_TERMS = 10_000  # of one sum(...), with those around it multiplied in
MAX_SIZE = 500_000  # names, numbers and operations that sums and definitions write out
MAX_INDEX = 10**9

_HERE = Slot("")
# After a library's name, as in np.e. On their own, e and tau are the user's to use.
_CONSTANTS = {"pi": sympy.pi, "e": number(math.e), "tau": 2 * sympy.pi}
_WHOLE: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass
class Scope:
    """What the statements of one model share: its parameters' base names, index and glossary.

    ``groups`` are columns of labels, and ``groupings`` has the one that each parameter and noise
    term was met with, if only an empty one. ``labelled`` are the bases whose entries have labels.
    If the model ``is_continuous``, it has derivatives and initial values, and no index.
    """

    bases: Collection[str]
    index: str | None = None
    glossary: Glossary = field(default_factory=Glossary)
    noise: Collection[str] = ()
    groups: Collection[str] = ()
    labelled: Collection[str] = ()
    is_continuous: bool = False
    groupings: dict[str, str] = field(default_factory=dict)
    size: int = 0
    _parsed: dict[str, tuple[Source, ast.expr, int]] = field(default_factory=dict)

    def definition(self, name: str) -> tuple[Source, ast.expr, int]:
        """Its statement, its formula, and how much that writes out."""
        if name not in self._parsed:
            source = Source(self.glossary.definitions[name], f"the definition of {name}")
            assert isinstance(source.tree, ast.Compare)
            self._parsed[name] = source, source.tree.comparators[0], _size(source.tree)
        return self._parsed[name]

    @classmethod
    def of(cls, spec: Spec) -> Scope:
        groups = spec.groups
        names = (groups.declared or spec).parameters, groups.entries
        bases, labelled = ({*map(base_of, each)} for each in names)
        known = spec.index, spec.glossary, spec.noise, groups.columns
        return cls(bases, *known, labelled, bool(spec.dynamics))


@dataclass
class Reader:
    """Reads one statement, noting the ``slots`` and ``parameters`` it meets, and where.

    If it gives an initial value, ``moment`` is the time of that.
    """

    source: Source
    scope: Scope
    slots: dict[Slot, ast.expr] = field(default_factory=dict)
    parameters: dict[str, ast.expr] = field(default_factory=dict)
    moment: float | None = None
    _counters: dict[str, int] = field(default_factory=dict)
    _repeats: int = 1
    _depth: int = 0
    # Within a definition: the sample at which it is used, and the definitions that lead to it.
    _at: Slot = _HERE
    _within: tuple[str, ...] = ()

    def read(self, node: ast.expr) -> sympy.Expr:
        self._descend(node)
        try:
            return self._value(node)
        except Undefined as error:
            raise self.source.error(str(error), node) from None
        except ModelError:
            raise
        except (ArithmeticError, RecursionError, TypeError, ValueError):
            raise self.source.error("holds a term that has no value", node) from None
        finally:
            self._depth -= 1

    def _descend(self, node: ast.expr) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.source.error(f"is nested more than {MAX_NESTING} deep", node)

    def _value(self, node: ast.expr) -> sympy.Expr:
        match node:
            case ast.Name() if (member := library_member(self.source.spelling(node))) in _CONSTANTS:
                return _CONSTANTS[member]
            case ast.Name():
                return self._symbol(node, node, ())
            case ast.Subscript(value=ast.Name() as base, slice=inside):
                indices = inside.elts if isinstance(inside, ast.Tuple) and inside.elts else [inside]
                return self._symbol(node, base, indices)
            case ast.Constant(value=int() | float() | complex() as value):
                return number(value)
            case ast.UnaryOp(op=ast.USub()):
                return -self.read(node.operand)
            case ast.UnaryOp(op=ast.UAdd()):
                return self.read(node.operand)
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                terms = ((self.read(n), minus) for n, minus in operands(node, ast.Add, ast.Sub))
                return checked(sympy.Add(*(-term if minus else term for term, minus in terms)))
            case ast.BinOp(op=ast.Mult() | ast.Div()):
                return self.multiply(operands(node, ast.Mult, ast.Div))
            case ast.BinOp(op=ast.Pow()):
                return power(self.read(node.left), self.read(node.right))
            case ast.Call(func=state, args=[moment], keywords=[]) if self._is_in_time(
                state, moment
            ):
                return self._at_moment(node)
            case ast.Call(func=ast.Name() as function, keywords=[]):
                return self._call(node, function)
            case ast.Compare() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                advice = "Use it as in where((x > 0) & (x < 1), a, b), with those brackets."
                raise self.source.error("holds a condition in place of a number", node, advice)
            case ast.Attribute():
                raise self.source.error("transposes a number", node, "Give its shape in shapes=.")
        advice = "Use numbers, names, + - * / **, functions and sum(... for k in range(...))."
        raise self.source.error("holds something that is not arithmetic", node, advice)

    def multiply(self, run: Sequence[tuple[ast.expr, bool]]) -> sympy.Expr:
        """The product of a run of factors, each with whether it divides."""
        factors = ((self.read(node), divides) for node, divides in run)
        return checked(sympy.Mul(*(checked(1 / f) if divides else f for f, divides in factors)))

    def _is_in_time(self, state: ast.expr, moment: ast.expr) -> bool:
        """Whether a call is a variable at a time, as x(t) or x(0) is."""
        if not self.scope.is_continuous or not isinstance(state, ast.Name):
            return self.scope.is_continuous and isinstance(state, ast.Subscript)
        name = self.function_name(state)
        if name in (*FUNCTIONS, *BRANCHING, *self.scope.glossary.functions, *self.scope.bases):
            return False
        names = [self._name(part) for part in ast.walk(moment) if isinstance(part, ast.Name)]
        return not names or (names == [CLOCK] and isinstance(moment, ast.Name))

    def _at_moment(self, node: ast.Call) -> sympy.Expr:
        (moment,), tree = node.args, self.source.tree
        if isinstance(moment, ast.Name) and self._name(moment) == CLOCK:
            return self.read(node.func)
        time, state = self.read(moment), self.read(node.func)
        is_left = isinstance(tree, ast.Compare) and tree.left is node
        if not (is_left and time.is_real and state in (slot.symbol for slot in self.slots)):
            advice = "An initial value stands alone on the left, as in x(0) = 1."
            raise self.source.error("reads a variable at another time", node, advice)
        self.moment = float(time)
        return state

    def _name(self, node: ast.Name) -> str:
        spelling = self.source.spelling(node).rstrip("'")
        if "." in spelling and not spelling.startswith("`"):
            advice = (
                f"Write `{spelling}` for a name of your own. A function, pi or e may follow "
                f"{listed(f'{library}.' for library in LIBRARIES)}"
            )
            raise self.source.error(f"cannot use {spelling} here", node, advice)
        return spelling.strip("`")

    def function_name(self, node: ast.Name) -> str:
        return library_member(self.source.spelling(node)) or self._name(node)

    def _symbol(self, node: ast.expr, base: ast.Name, indices: Sequence[ast.expr]) -> sympy.Expr:
        name, spelling = self._name(base), self.source.spelling(base)
        order = len(spelling) - len(spelling.rstrip("'"))
        scope = self.scope
        if order and name in (
            CLOCK,
            *scope.bases,
            *scope.noise,
            *map(base_of, scope.glossary.definitions),
        ):
            advice = "Only a variable has one. Write out the derivative of anything else."
            raise self.source.error(f"takes the derivative of {name}", node, advice)
        if spelling == "pi" or name in self._counters or name == self.scope.index:
            if indices:
                raise self.source.error(f"indexes {name}, which is a single number", node)
            if name in self._counters:
                return sympy.Integer(self._counters[name])
            index = self._at.offset + (sympy.S.Zero if self._at.fixed else INDEX)
            return index if name == self.scope.index else sympy.pi
        grouping = ", ".join(filter(None, map(self._group, indices)))
        indices = [index for index in indices if not self._group(index)]
        if name in self.scope.bases:
            return self._parameter(name, node, indices, grouping)
        # A vector's sample comes before its entry.
        if rank := len(self.scope.glossary.shapes.get(name, ())):
            name, indices = self._entry(name, node, indices[-rank:]), indices[:-rank]
        slot = self._slot(primed(name, order), node, indices)
        if slot.variable in self.scope.glossary.definitions:
            return self.defined(slot, node)
        if grouping and (indices or name not in self.scope.noise):
            advice = (
                f"A group indexes a parameter, or a noise term that has no other index. A variable "
                f"has a value in each row: write {name}."
            )
            raise self.source.error(f"indexes {name} by the group {grouping}", node, advice)
        if name in self.scope.noise:
            if grouping:
                self._label(grouping, node)
            if grouping := grouping or EVERY_ROW * slot.fixed:
                slot = slot._replace(fixed=True, grouping=grouping)
            self._keep_grouping(name, grouping, node)
        self.slots.setdefault(slot, node)
        return slot.symbol

    def _group(self, index: ast.expr) -> str | None:
        name = self._name(index) if isinstance(index, ast.Name) else None
        return name if name in self.scope.groups and name not in self._counters else None

    def _parameter(
        self, name: str, node: ast.expr, indices: Sequence[ast.expr], grouping: str
    ) -> sympy.Expr:
        if name in self.scope.labelled and indices and not grouping:
            label = self.source.text[slice(*self.source.span(indices[0], indices[-1]))]
            entry = f"{name}[{unquote(label.strip('`'))}]"
        else:
            entry = self._entry(name, node, indices)
        self.parameters.setdefault(entry, node)
        if name not in self.scope.labelled:
            self._keep_grouping(entry, grouping, node)
        symbol = sympy.Symbol(entry)
        return Own(symbol, self._label(grouping, node)) if grouping else symbol

    def _label(self, grouping: str, node: ast.expr) -> sympy.Expr:
        slot = self._at._replace(variable=label_variable(grouping))
        self.slots.setdefault(slot, node)
        return slot.symbol

    def _keep_grouping(self, name: str, grouping: str, node: ast.expr) -> None:
        if (before := self.scope.groupings.setdefault(name, grouping)) != grouping:
            first, second = (f"by {each}" if each else "by no group" for each in (before, grouping))
            fault = f"indexes {name} {second}, which elsewhere is indexed {first}"
            raise self.source.error(fault, node, "Give each use a name of its own.")

    def _entry(self, name: str, node: ast.expr, indices: Sequence[ast.expr]) -> str:
        index, shape = [*map(self._whole, indices)], self.scope.glossary.shapes.get(name)
        entry = entry_name(name, index)
        if shape and not (
            len(index) == len(shape) and all(map(operator.lt, index, shape)) and min(index) >= 0
        ):
            fault = f"reads {entry}, but {name} has shape {shape}"
            raise self.source.error(fault, node, "Entries count from 0.")
        return entry

    def defined(self, use: Slot, node: ast.expr) -> sympy.Expr:
        """A definition written out, with all that it reads moved to the sample where it is used."""
        name = use.variable
        if name in self._within:
            raise circular(self.source, name, node)
        source, formula, size = self.scope.definition(name)
        self._write_out(size, node)
        within = (*self._within, name)
        inner = Reader(source, self.scope, _depth=self._depth, _at=use, _within=within)
        value = inner.read(formula)
        self.slots = dict.fromkeys(inner.slots, node) | self.slots
        self.parameters = dict.fromkeys(inner.parameters, node) | self.parameters
        return value

    def _write_out(self, size: int, node: ast.expr) -> None:
        self.scope.size += size
        if self.scope.size > MAX_SIZE:
            raise self.source.error(f"writes out more than {MAX_SIZE:,} operations", node)

    def _slot(self, name: str, node: ast.expr, indices: Sequence[ast.expr]) -> Slot:
        if len(indices) > 1:
            advice = (
                f"A variable takes one. If {name} is a parameter, list it in parameters=; if it is "
                "a vector or a matrix, in shapes=."
            )
            raise self.source.error(f"gives {name} more than one index", node, advice)
        step, offset = self._affine(indices[0]) if indices else (1, 0)
        if indices and self.scope.is_continuous and (step or name not in self.scope.noise):
            advice = f"Write {name} for its value now, or {name}(0). There can be no delay."
            raise self.source.error("has an index beside derivatives", node, advice)
        if step not in (0, 1):
            advice = f"Write {name}[{self.scope.index} - 2], say, or {name}[3] for one sample."
            raise self.source.error("has an index that is not a shift", indices[0], advice)
        if step:
            step, offset = not self._at.fixed, offset + self._at.offset
        if not step and offset < 0:
            raise self.source.error("reads a negative sample", node, "Samples count from 0.")
        return Slot(name, offset, fixed=not step)

    def _whole(self, node: ast.expr) -> int:
        step, value = self._affine(node)
        if step:
            advice = "Only a variable can be indexed by a free name."
            raise self.source.error("needs a whole number here", node, advice)
        return value

    def _affine(self, node: ast.expr) -> tuple[int, int]:
        """Integer arithmetic, as (step, offset) for step * index + offset."""
        self._descend(node)
        match node:
            case ast.Constant(value=int() as value):
                step, offset = 0, value
            case ast.Name() if self._name(node) in self._counters:
                step, offset = 0, self._counters[self._name(node)]
            case ast.Name():
                self._adopt_index(node)
                step, offset = 1, 0
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                sign = -1 if isinstance(node.op, ast.USub) else 1
                step, offset = (sign * part for part in self._affine(node.operand))
            case ast.BinOp(op=ast.Add() | ast.Sub()):
                parts = self._affine(node.left), self._affine(node.right)
                step, offset = map(_WHOLE[type(node.op)], *parts)
            case ast.BinOp(op=op, right=right) | ast.Compare(ops=[op], comparators=[right]) if (
                type(op) in _WHOLE
            ):
                step, offset = 0, int(_WHOLE[type(op)](self._whole(node.left), self._whole(right)))
            case _:
                raise self.source.error("needs a whole number here", node)
        if abs(offset) > MAX_INDEX:
            raise self.source.error(f"has an index beyond the limit of {MAX_INDEX:,}", node)
        self._depth -= 1
        return step, offset

    def _adopt_index(self, node: ast.Name) -> None:
        name, index = self._name(node), self.scope.index
        if name in self.scope.bases:
            advice = "A shift is a whole number: fit a model for each, and compare them."
            raise self.source.error(f"uses the parameter {name} as an index", node, advice)
        if name in self.scope.groups:
            advice = f"A group stands alone between the brackets, as in a[{name}]."
            raise self.source.error(f"counts with the group {name}", node, advice)
        if index not in (None, name):
            advice = f"A model has one index. To add over {name}, use sum(... for {name} in ...)."
            raise self.source.error(f"has two indices, {index} and {name}", node, advice)
        self.scope.index = name

    def _call(self, node: ast.Call, function: ast.Name) -> sympy.Expr:
        name = self.function_name(function)
        if handle := self.scope.glossary.functions.get(self.source.spelling(function).strip("`")):
            if not node.args:
                raise self.source.error(f"gives {name} no arguments", node)
            return Call(handle, *map(self.read, node.args), evaluate=False)
        if name in BRANCHING:
            return Branches(self.source, self.read).value(name, node)
        if name == "sum":
            match node.args:
                case [ast.GeneratorExp() | ast.ListComp() as loop]:
                    turns = self.turns(loop.generators, _size(loop))
                    return checked(sympy.Add(*[self.read(loop.elt) for _ in turns]))
            advice = "Write it like sum(a[k]*y[t-k] for k in range(1, 5))."
            raise self.source.error("has a sum without a loop", node, advice)
        if name in ("diff", "Derivative"):
            advice = "A derivative is that of one variable in the clock t, as in diff(x, t) or x'."
            raise self.source.error("has a derivative that cannot be used", node, advice)
        if name not in FUNCTIONS:
            choices = [*self.scope.glossary.functions, *FUNCTIONS, *BRANCHING]
            advice = (
                f"{suggestion(name, choices)} A product is {name}*(...), a sample {name}[t], and "
                "a function of your own goes in functions=."
            )
            raise self.source.error(f"calls {name!r}, an unknown function", function, advice)
        build, fewest, most = FUNCTIONS[name]
        if not fewest <= len(node.args) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            raise self.source.error(f"gives {name} {len(node.args)} arguments, not {wanted}", node)
        return build(*map(self.read, node.args))

    def turns(self, loops: Sequence[ast.comprehension], size: int = 0) -> Iterator[None]:
        """Yields once for each term of a sum, with the counters set."""
        if not loops:
            yield
            return
        loop, counters, repeats = loops[0], self._counters, self._repeats
        if not isinstance(loop.target, ast.Name):
            raise self.source.error("needs one name to count with", loop.target)
        values = self._values(loop.iter)
        self._descend(loop.iter)
        self._repeats *= len(values)
        if self._repeats > MAX_TERMS:
            raise self.source.error(f"has a sum of more than {MAX_TERMS:,} terms", loop.iter)
        self._write_out(len(values) * size, loop.iter)
        for value in values:
            self._counters = {**counters, self._name(loop.target): value}
            if all(map(self._whole, loop.ifs)):
                yield from self.turns(loops[1:], size)
        self._counters, self._repeats = counters, repeats
        self._depth -= 1

    def _values(self, node: ast.expr) -> Sequence[int]:
        match node:
            case ast.Tuple() | ast.List():
                return [self._whole(value) for value in node.elts]
            case ast.Call(func=ast.Name() as function, args=[_, *rest], keywords=[]) if (
                self.function_name(function) == "range" and len(rest) < 3
            ):
                return range(*map(self._whole, node.args))
        raise self.source.error("needs range(...) or a list of whole numbers here", node)


def circular(source: Source, name: str, node: ast.expr) -> ModelError:
    advice = "Make it an equation, with = in place of :=, and list the name in latent=."
    return source.error(f"defines {name} by itself", node, advice)


def _size(tree: ast.expr) -> int:
    return sum(isinstance(part, ast.expr) for part in ast.walk(tree))


def operands(node: ast.expr, direct: type, inverse: type) -> list[tuple[ast.expr, bool]]:
    """The operands of a - b + c or a / b * c, each with whether it follows the inverse sign."""
    later = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, (direct, inverse)):
        later.append((node.right, isinstance(node.op, inverse)))
        node = node.left
    return [(node, False), *reversed(later)]
