"""From the user's equations and lists of names to a Spec."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import sympy

from xlsmodel.errors import ModelError, listed, suggestion
from xlsmodel.symbolic.differential import in_continuous_time
from xlsmodel.symbolic.glossary import each_entry, read_definitions, read_functions, read_shapes
from xlsmodel.symbolic.names import Shape, base_of, entry_name, names_of, split_name, unprimed
from xlsmodel.symbolic.outputs import find_outputs, named_outputs
from xlsmodel.symbolic.spec import (
    CLOCK,
    Equation,
    Glossary,
    Groups,
    Slot,
    Spec,
    Statement,
    label_variable,
)
from xlsmodel.symbolic.text.arrays import Arrays
from xlsmodel.symbolic.text.indices import find_groups
from xlsmodel.symbolic.text.reader import Reader, Scope
from xlsmodel.symbolic.text.statements import read_statements
from xlsmodel.symbolic.text.syntax import Source, has_derivative

# These are put after the other equations, so that they take none of their numbers.
_INITIAL_VALUE = re.compile(r"(\w+|`[^`]*`)'*(\[[^\]]*\])? ?\([^A-Za-z]*(e[-+]?\d+)?\) ?=")


def declare(
    equations: object,
    parameters: object = (),
    known: object = (),
    latent: object = (),
    outputs: object = None,
    functions: object = None,
    shapes: object = None,
    noise: object = (),
    groups: object = (),
) -> Spec:
    """Read equations, given as text or sympy objects, and say what each name in them is."""
    sizes, roles = read_shapes(shapes), [*map(names_of, (parameters, known, latent, noise))]
    declared, exact, unmeasured, random = roles[0], *(each_entry(n, sizes) for n in roles[1:])
    _require_one_role(each_entry(declared, sizes), exact, unmeasured, random, names_of(groups))
    written, bases = read_statements(equations, sizes), {split_name(name)[0] for name in declared}
    definitions = read_definitions(written, {*bases, *exact, *unmeasured, *random, *sizes})
    texts = [statement.text for statement in written]
    columns = find_groups(texts, names_of(groups), bases, {*map(base_of, random)}, definitions)
    arrays = Arrays(sizes, bases, definitions, texts, columns)
    if is_continuous := any(map(has_derivative, texts)):
        if CLOCK in (*bases, *unmeasured, *random, *definitions, *columns):
            raise ModelError(f"{CLOCK} is the clock of a model with derivatives. Use another name.")
        written.sort(key=lambda each: bool(_INITIAL_VALUE.match(each.text)))
    statements, lines, labels = _single_equations(written, arrays)
    if not lines:
        raise ModelError('the model has no equations. Give one, such as "y = a + b*x".')
    sources = [Source(line, f"equation {labels[n] or n}", n) for n, line in enumerate(lines)]

    glossary = Glossary(read_functions(functions), arrays.definitions(), arrays.shapes)
    scope = Scope(
        bases, glossary=glossary, noise=random, groups=columns, is_continuous=is_continuous
    )
    readers = [Reader(source, scope) for source in sources]
    read = [_equation(reader) for reader in readers]
    for number, reader in enumerate(readers):
        if any(slot.variable == scope.index for slot in reader.slots):
            # The name was met before a bracket showed it to be the index.
            readers[number] = Reader(reader.source, replace(scope, size=0))
            read[number] = _equation(readers[number])
    _check_definitions(scope)

    named = None if outputs is None else each_entry(names_of(outputs), sizes)
    read, dynamics = [replace(each, name=labels[n]) for n, each in enumerate(read)], None
    if is_continuous:
        moments = [reader.moment for reader in readers if reader.moment is not None]
        if any(reader.moment is None for reader in readers[len(readers) - len(moments) :]):
            raise ModelError("write the time of an initial value as a number, and put it last.")
        given = {*exact, *random, CLOCK, *map(label_variable, scope.groupings.values())}
        read, dynamics = in_continuous_time(read, moments, given, unmeasured, named and (*named,))

    variables = sorted({slot.variable for equation in read for slot in equation.slots})
    entries = _entries(declared, readers, variables)
    _require_whole(sizes, {*entries, *variables})
    for role, names in (("known", exact), ("latent", unmeasured), ("noise", random)):
        for name in sorted(set(names).difference(variables)):
            advice = "It is the index." if name == scope.index else suggestion(name, variables)
            raise ModelError(f"{role}= names {name!r}, which is no variable of the model. {advice}")
    for reader in readers:
        if not reader.slots and not reader.parameters:
            raise reader.source.error("has neither a variable nor a parameter", None)
    used = {*entries, *variables}
    grouped = Groups({name: by for name, by in scope.groupings.items() if by and name in used})
    if not {*variables} - grouped.variables - {*random}:
        raise ModelError("the model has no variables: every name in it is a parameter.")
    if idle := sorted({*names_of(groups)} - {*grouped.columns}):
        raise ModelError(f"groups= names {idle[0]!r}, which indexes no parameter or noise term.")

    for base, family in groupby(entries, base_of):
        if len({*map(grouped.of.get, family)}) > 1:
            raise ModelError(f"the entries of {base} are not all indexed by the same group.")

    known = frozenset(exact) | grouped.variables
    generated, doubt = [each.output for each in read], None
    if dynamics:
        known |= {CLOCK} & {*variables}
        unmeasured = (*unmeasured, *(name for name in variables if unprimed(name)[1]))
    elif named is None:
        generated, doubt = find_outputs(read, entries, known.union(random))
    else:
        generated = named_outputs(read, named, known.union(random))
    read = [replace(each, output=generated[n]) for n, each in enumerate(read)]
    return Spec(
        (
            *read,
            *(_noise_equation(name, read) for name in sorted(random, key=grouped.of.__contains__)),
        ),
        entries,
        tuple(variables),
        known,
        frozenset((*unmeasured, *random)),
        scope.index,
        doubt,
        glossary,
        statements,
        frozenset(random),
        grouped,
        dynamics,
    )


def _noise_equation(name: str, equations: Sequence[Equation]) -> Equation:
    """e = 0, whose errors are the values of e."""
    slot = max(slot for equation in equations for slot in equation.slots if slot.variable == name)
    return Equation(slot.symbol, sympy.S.Zero, (slot,), f"{name} = 0", slot)


def _single_equations(
    written: Sequence[Statement], arrays: Arrays
) -> tuple[tuple[Statement, ...], list[str], list[str | None]]:
    """The statements with their shapes, and the text and name of each single equation in them.

    Equations that share a name are its entries.
    """
    statements, lines, labels = list(written), list[str](), list[str | None]()
    counts = Counter(each.name for each in written if not each.is_definition)
    seen = Counter[str]()
    for place, (text, name, is_definition, _) in enumerate(written):
        if is_definition:
            continue
        entries = arrays.lines(text, f"equation {name or len(lines)}", is_equation=True)
        statements[place] = written[place]._replace(shape=entries.shape)
        for index, line in np.ndenumerate(entries):
            lines.append(line)
            labels.append(name and entry_name(name, [seen[name]] if counts[name] > 1 else index))
            seen[name or ""] += 1
    return tuple(statements), lines, labels


def _require_whole(shapes: Mapping[str, Shape], used: Collection[str]) -> None:
    for name, shape in shapes.items():
        entries = each_entry([name], shapes)
        if unused := [entry for entry in entries if entry not in used]:
            if len(unused) == len(entries):
                advice = suggestion(name, sorted({split_name(each)[0] for each in used}))
                raise ModelError(f"shapes= names {name!r}, which is in no equation. {advice}")
            raise ModelError(
                f"{name} has shape {shape}, but no equation holds {listed(unused, 4)}."
            )


def _check_definitions(scope: Scope) -> None:
    """Those that no equation uses as well, which serve constraints and derived quantities."""
    scratch = replace(scope, size=0)
    for name in scope.glossary.definitions:
        source, formula, _ = scratch.definition(name)
        if name in ("pi", scope.index):
            raise source.error("takes a name that has a meaning already", None)
        Reader(source, scratch).defined(Slot(name), formula)


def _equation(reader: Reader) -> Equation:
    match reader.source.tree:
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            sides = reader.read(left), reader.read(right)
            return Equation(*sides, tuple(sorted(reader.slots)), reader.source.text)
    advice = "Write left = right, one equation a line. Inequalities go in fit(constraints=...)."
    raise reader.source.error("needs exactly one '='", None, advice)


def _require_one_role(*roles: Sequence[str]) -> None:
    for name, count in Counter(name for names in roles for name in names).items():
        if count > 1:
            raise ModelError(
                f"{name!r} is listed twice among parameters=, known=, latent=, noise= and groups=."
            )


def _entries(
    declared: Sequence[str], readers: Sequence[Reader], variables: Collection[str]
) -> tuple[str, ...]:
    """The single parameters in the declared order, those of one name by their indices."""
    used = {name: reader for reader in readers for name in reader.parameters}
    families = defaultdict(list)
    for name in sorted(used, key=split_name):
        families[split_name(name)[0]].append(name)
    for base, names in families.items():
        ranks = {len(split_name(name)[1]): name for name in names}
        if len(ranks) > 1:
            raise ModelError(f"the parameter {base} is used both as {listed(ranks.values())}.")

    entries: dict[str, None] = {}
    for name in declared:
        if name not in families and name not in used:
            advice = suggestion(name, [*variables, *used])
            if name == "pi":
                advice = "pi is the constant; a name of your own is written `pi`."
            raise ModelError(f"the parameter {name!r} is in no equation. {advice}")
        entries.update(dict.fromkeys(families.get(name, [name])))
    for name, reader in used.items():
        if name not in entries:
            advice = f"List it in parameters=, or list {split_name(name)[0]} for all its entries."
            raise reader.source.error(f"uses {name}, undeclared", reader.parameters[name], advice)
    return tuple(entries)
