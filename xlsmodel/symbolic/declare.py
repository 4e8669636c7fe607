"""From the user's equations and lists of names to a Spec."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from xlsmodel.errors import ModelError, listed, suggestion
from xlsmodel.symbolic.calls import Handle
from xlsmodel.symbolic.graph.supplied import Supplied
from xlsmodel.symbolic.names import entry_name, name_of, names_of, split_name
from xlsmodel.symbolic.outputs import find_outputs, named_outputs
from xlsmodel.symbolic.spec import Equation, Glossary, Slot, Spec, Statement
from xlsmodel.symbolic.text.branches import BRANCHING
from xlsmodel.symbolic.text.reader import Reader, Scope
from xlsmodel.symbolic.text.statements import read_statements
from xlsmodel.symbolic.text.syntax import Source


def declare(
    equations: object,
    parameters: object = (),
    known: object = (),
    latent: object = (),
    outputs: object = None,
    functions: object = None,
) -> Spec:
    """Read equations, given as text or sympy objects, and say what each name in them is."""
    declared, exact, unmeasured = names_of(parameters), names_of(known), names_of(latent)
    _require_one_role(declared, exact, unmeasured)
    statements = read_statements(equations)
    lines = [statement for statement in statements if not statement.is_definition]
    if not lines:
        raise ModelError('the model has no equations. Give one, such as "y = a + b*x".')
    labels = _equation_names(lines)
    sources = [Source(line.text, f"equation {labels[n] or n}", n) for n, line in enumerate(lines)]

    bases = {split_name(name)[0] for name in declared}
    definitions = _definitions(statements, {*bases, *exact, *unmeasured})
    scope = Scope(bases, glossary=Glossary(_handles(functions), definitions))
    readers = [Reader(source, scope) for source in sources]
    read = [_equation(reader) for reader in readers]
    for number, reader in enumerate(readers):
        if any(slot.variable == scope.index for slot in reader.slots):
            # The name was met before a bracket showed it to be the index.
            readers[number] = Reader(reader.source, replace(scope, size=0))
            read[number] = _equation(readers[number])
    _check_definitions(scope)

    variables = sorted({slot.variable for equation in read for slot in equation.slots})
    entries = _entries(declared, readers, variables)
    for role, names in (("known", exact), ("latent", unmeasured)):
        for name in sorted(set(names).difference(variables)):
            advice = "It is the index." if name == scope.index else suggestion(name, variables)
            raise ModelError(f"{role}= names {name!r}, which is no variable of the model. {advice}")
    for reader in readers:
        if not reader.slots and not reader.parameters:
            raise reader.source.error("has neither a variable nor a parameter", None)
    if not variables:
        raise ModelError("the model has no variables: every name in it is a parameter.")

    known, latent = frozenset(exact), frozenset(unmeasured)
    if outputs is None:
        generated, doubt = find_outputs(read, entries, known)
    else:
        generated, doubt = named_outputs(read, names_of(outputs), known), None
    read = [replace(each, output=generated[n], name=labels[n]) for n, each in enumerate(read)]
    return Spec(
        tuple(read),
        entries,
        tuple(variables),
        known,
        latent,
        scope.index,
        doubt,
        scope.glossary,
        tuple(statements),
    )


def _equation_names(lines: Sequence[Statement]) -> list[str | None]:
    """Equations that share a name are its entries."""
    counts, seen = Counter(line.name for line in lines), Counter[str]()
    names = [line.name for line in lines]
    for number, name in enumerate(names):
        if name and counts[name] > 1:
            names[number] = entry_name(name, [seen[name]])
            seen[name] += 1
    return names


def _definitions(statements: Sequence[Statement], taken: Collection[str]) -> dict[str, str]:
    definitions: dict[str, str] = {}
    for text, name, is_definition, *_ in statements:
        if name and is_definition:
            if name in definitions:
                raise ModelError(f"{name} is defined twice.")
            if name in taken:
                raise ModelError(f"{name} is defined, so it is no parameter, known or latent.")
            definitions[name] = text
    return definitions


def _check_definitions(scope: Scope) -> None:
    """Those that no equation uses as well, which serve constraints and derived quantities."""
    scratch = replace(scope, size=0)
    for name in scope.glossary.definitions:
        source, formula, _ = scratch.definition(name)
        if name in ("pi", scope.index):
            raise source.error("takes a name that has a meaning already", None)
        Reader(source, scratch).defined(Slot(name), formula)


def _handles(functions: object) -> dict[str, Handle]:
    if not isinstance(functions, Mapping | None):
        raise ModelError('functions must map names to callables, such as {"response": spline}.')
    handles = {}
    for number, (key, function) in enumerate((functions or {}).items()):
        name = name_of(getattr(key, "__name__", key))
        if not callable(function):
            raise ModelError(f"functions[{name!r}] is {type(function).__name__}, not a callable.")
        if name in ("sum", "range", *BRANCHING):
            raise ModelError(f"functions names {name}, which is part of the syntax. Rename it.")
        handles[name] = Handle(Supplied(name, number, function))
    return handles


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
            raise ModelError(f"{name!r} is listed twice among parameters=, known= and latent=.")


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
