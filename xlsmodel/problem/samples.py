"""From the user's tables to one array for each variable, as the Layout orders them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from xlsmodel.blocks import Key
from xlsmodel.errors import DataError, ModelError, suggestion
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.input.groups import group_headers, label_numbers
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.order import require_consecutive
from xlsmodel.problem.input.tables import Table, folded
from xlsmodel.problem.input.totals import require_no_total
from xlsmodel.problem.layout import Layout, Lengths, build_layout
from xlsmodel.symbolic.names import family, name_of, names_of
from xlsmodel.symbolic.spec import CLOCK, Spec, label_variable

# For each variable, its array in each record. A second axis, in front, holds independent fits.
Columns = dict[str, list[np.ndarray]]
Shape = tuple[int, ...]

# A lag beyond both this and the record is a slip, and its padding alone could fill the memory.
MOST_INITIAL_SAMPLES = 100_000

_SHAPE = attrgetter("shape")
_QUOTED = re.compile(r"`[^`]*`")
_BARE_PI = re.compile(r"(?<![\w.])pi(?!\w)")


class PerRecord(list[object]):
    """A list that is known to have an entry for each record, and not for each row."""


def require_names(
    names: object, choices: Collection[str], argument: str, kind: str
) -> tuple[str, ...]:
    """The names in one key of an argument, each of which must be among the choices.

    That of a vector stands for all its entries.
    """
    keys = names if isinstance(names, list | tuple) else [names]
    found = (n for k in keys for n in ([k] if isinstance(k, str) and k in choices else names_of(k)))
    entries: list[str] = []
    for name in found:
        if name in choices:
            entries.append(name)
        elif whole := family(name, choices):
            entries += whole.names
        else:
            raise ModelError(
                f"{argument} names {name!r}, which is not a {kind} of the model. "
                + suggestion(name, choices)
            )
    return tuple(entries)


def items_of(mapping: object, argument: str, example: str) -> list[tuple[Any, Any]]:
    """The items of an optional argument that must be a mapping."""
    if mapping is None:
        return []
    if not hasattr(mapping, "items"):
        raise ModelError(
            f"{argument} must be a mapping such as {example}, not a {type(mapping).__name__}."
        )
    return list(mapping.items())


def by_name(mapping: object, choices: Collection[str], argument: str, kind: str) -> dict[str, Any]:
    """An optional mapping, keyed by single, valid names."""
    return {
        name: value
        for key, value in items_of(mapping, argument, f"{{{kind}: value}}")
        for name in require_names(key, choices, argument, kind)
    }


def read_columns(
    spec: Spec, tables: Sequence[Table], columns: object = None, optional: Collection[str] = ()
) -> Columns:
    """The measured variables of a model. Those in ``optional`` may be absent."""
    headers = given_headers([spec], columns)
    for table in tables:
        if spec.is_lagged and not table.is_ordered:
            measured = headers_of([spec], headers)
            require_consecutive(table, [*measured.values()], differenced(spec, measured))
        if uses_pi(spec) and "pi" in table:
            _require_pi_unused(spec, table, headers)
        if spec.counts_samples and spec.index in table:
            raise DataError(
                f"{spec.index} is the model's index, which counts from 0, but the data also have "
                f"a column {spec.index!r}. Rename the column, or use another letter as the index."
            )
    found: Columns = {}
    for name in spec.variables:
        header = headers.get(name, name)
        if name in spec.measured and (name not in optional or header in tables[0]):
            if name[0] == "d" and f"d{CLOCK}" in spec.measured and header not in tables[0]:
                _refuse_leibniz(spec, name)
            found[name] = []
            for table in tables:
                found[name].append(table.column(header))
    for table in () if optional else tables:  # a total may well be predicted
        if table.may_hold_text():
            require_no_total(table, [headers.get(name, name) for name in found])
    if headers or _has_look_alikes(spec):
        _require_separate(
            spec, tables, {name: headers.get(name, name) for name in found}, found, optional
        )
    for grouping, numbers in spec.groups.numbers.items():
        readings = [*headers_of([spec], headers).values()]
        codes = label_numbers(tables, group_headers(grouping, headers), numbers, readings)
        for record, (each, *others) in enumerate(zip(codes, *found.values(), strict=True)):
            if each.size == 1:  # one label for the whole record
                codes[record] = np.resize(each, max((a.shape[-1:] for a in others), default=()))
        found[label_variable(grouping)] = codes
    return found


def _refuse_leibniz(spec: Spec, name: str) -> None:
    for equation in spec.equations:
        if quotient := re.search(rf"\bd(\w+) ?/ ?d{CLOCK}\b", equation.text):
            raise DataError(
                f"The data have no column {name!r}. If {quotient[0]} is a derivative, write it as "
                f"{quotient[1]}'."
            )


def given_headers(specs: Sequence[Spec], columns: object) -> dict[str, Any]:
    """``columns``, by the names of variables. That of a group is its ``label_variable``."""
    if columns is None:
        return {}
    names = (n for s in specs for n in (*s.visible, *map(label_variable, s.groups.columns)))
    return by_name(columns, [*names], "columns", "variable")


def headers_of(specs: Sequence[Spec], columns: object) -> dict[str, str]:
    """measured variable → the header that it is read from."""
    given = given_headers(specs, columns)
    return {n: str(given.get(n, n)) for s in specs for n in s.variables if n in s.measured}


def differenced(spec: Spec, headers: Mapping[str, str]) -> list[str]:
    """The headers of the inputs that the model reads at more than one shift."""
    slots = {slot for equation in spec.equations for slot in equation.slots if not slot.fixed}
    names = [slot.variable for slot in slots]
    return [headers[n] for n in headers if names.count(n) > 1 and n not in spec.outputs]


@lru_cache(maxsize=128)
def uses_pi(spec: Spec) -> bool:
    texts = [equation.text for equation in spec.equations] + [*spec.glossary.definitions.values()]
    return any(_BARE_PI.search(_QUOTED.sub("", text)) for text in texts)


@lru_cache(maxsize=128)
def _has_look_alikes(spec: Spec) -> bool:
    return len(set(map(folded, spec.variables))) < len(spec.variables)


def _require_pi_unused(spec: Spec, table: Table, headers: Mapping[str, object]) -> None:
    """Refuse a column that the constant would stand in for, unless the model reads it as well."""
    is_read = "pi" in map(folded, headers_of([spec], headers).values())
    if not is_read and not np.array_equal(table.raw("pi"), np.pi):
        raise DataError(
            f"pi in the equations is the constant 3.14159..., but the data also have a column "
            f"{table.header('pi')!r}. To read the column, write `pi` in backticks; to mean the "
            "constant, drop or rename the column."
        )


def _require_separate(
    spec: Spec,
    tables: Sequence[Table],
    headers: Mapping[str, object],
    found: Columns,
    optional: Collection[str],
) -> None:
    """A column that one variable names exactly is not another's by a difference of case."""
    claimed = {str(headers.get(name, name)) for name in spec.variables}
    for table in tables:
        spellings = {name: table.header(header) for name, header in headers.items()}
        for name, spelling in spellings.items():
            others = {str(headers[n]) for n in spellings if spellings[n] == spelling}
            if spelling != str(headers[name]) and len(others | (claimed & {spelling})) > 1:
                if name not in optional or spelling not in claimed:
                    raise DataError(
                        f"The data have no column {headers[name]!r}, and {spelling!r} would serve "
                        "two variables. Say which it is for with columns=."
                    )
                found.pop(name, None)


def is_stationary(initial: object) -> bool:
    """Whether ``initial`` asks for the stationary law, which is all that text can mean there."""
    if isinstance(initial, str) and initial != "stationary":
        raise ModelError(
            f'initial is None, "stationary", a number or a mapping, and not {initial!r}.'
        )
    return isinstance(initial, str)


def read_initial(spec: Spec, initial: object) -> dict[str, object]:
    """variable → the samples before the record."""
    if initial is None:
        return {}
    if is_stationary(initial):
        raise ModelError(
            'initial="stationary" is a law that depends on the parameters, but here the samples '
            "before the record must be numbers. Give those, or leave initial out."
        )
    if not isinstance(initial, Mapping):
        names = spec.series - spec.groups.variables
        return {name: initial for name in names if spec.depths[name]}
    given = {name_of(key): value for key, value in initial.items()}
    return by_name(given, spec.series, "initial", "series")


def arrange(
    spec: Spec, columns: Columns, initial: Mapping[str, object], batched: bool = False
) -> tuple[Layout, Vector]:
    """Lay the columns end to end, each record after its initial samples."""
    shapes = tuple([(name, *map(_SHAPE, arrays)) for name, arrays in columns.items()])
    labels = spec.groups.variables
    layout = _layout_for(spec, shapes, batched, frozenset(initial).union(labels if initial else ()))
    values: Vector = {}
    for name in spec.variables:
        arrays = columns.get(name) or [np.array(np.nan)] * len(layout.spans(name))
        values[name] = place(layout, name, arrays, f"the column for {name}")
        if name in initial and name in layout.series:
            values[name] = _with_initial(layout, name, values[name], initial[name])
        elif name in labels and layout.padding and name in layout.series:
            values[name] = held_before(layout, values[name])
    if spec.by_label:
        codes = {name: np.nan_to_num(values[name][0]).astype(np.intp) for name in labels}
        layout = replace(layout, codes=codes)
    return layout, values


@lru_cache(maxsize=32)
def _layout_for(
    spec: Spec,
    shapes: tuple[tuple[str, *tuple[Shape, ...]], ...],
    batched: bool,
    preceded: frozenset[str],
) -> Layout:
    """``shapes`` has the name of each measured variable, and then its shape in each record."""
    measured = tuple((name, _lengths(name, each, batched)) for name, *each in shapes)
    records = len(shapes[0]) - 1 if shapes else 1
    layout = build_layout(spec, measured, records, preceded)
    if preceded and layout.padding > max(MOST_INITIAL_SAMPLES // records, *layout.samples):
        raise DataError(
            f"initial would put {layout.padding:,} samples before a record of "
            f"{max(layout.samples):,}. The limit is {MOST_INITIAL_SAMPLES:,} in all, or the "
            "length of the record. Check the longest lag."
        )
    return layout


def place(layout: Layout, name: Key, arrays: Sequence[np.ndarray], what: str) -> np.ndarray:
    """One number or array for each record, stored as the variable is. Padding is zero."""
    spans, first = layout.spans(name), arrays[0]
    if len(spans) == 1 and not spans[0].start and first.shape[-1:] == (spans[0].stop,):
        return first if first.ndim == 2 else first[None]
    for span, array in zip(spans, arrays, strict=True):
        length = span.stop - span.start
        if array.ndim and array.shape[-1] != length and array.shape[1:] != (1,):
            raise DataError(f"{what} has {array.shape[-1]} values, but needs {length}.")
    members = max(len(array) if array.ndim == 2 else 1 for array in arrays)
    stored = np.zeros((members, spans[-1].stop), np.result_type(*{a.dtype for a in arrays}))
    for span, array in zip(spans, arrays, strict=True):
        stored[:, span] = array
    return stored


def held_before(layout: Layout, values: np.ndarray) -> np.ndarray:
    """A series, as if it had had the first value of each record ever since before it."""
    held, starts = values.copy(), layout.starts(layout.series[0])[:, None]
    held[:, starts - 1 - np.arange(layout.padding)] = values[:, starts]
    return held


def per_record(value: object, records: int) -> Sequence[object]:
    """An array argument for each record: it is a list of them where there are several."""
    if (
        isinstance(value, (list, tuple))
        and len(value) == records
        and (records > 1 or isinstance(value, PerRecord) or not np.isscalar(value[0]))
    ):
        return value
    return [value] * records


def is_nested(initial: object) -> bool:
    """Whether a variable's initial samples are given record by record."""
    if not isinstance(initial, list | tuple):
        return False
    return isinstance(initial, PerRecord) or any(map(np.ndim, initial))


def _lengths(name: str, shapes: Sequence[Shape], batched: bool) -> Lengths:
    for shape in shapes:
        if len(shape) > 1 + batched:
            raise DataError(
                f"the column for {name} has shape {shape}, but a variable is one number or "
                "one series. Give each series its own name; for independent fits use fit_many."
            )
    if all(shape in ((), (*shape[:1], 1)) for shape in shapes):
        return None
    return tuple(shape[-1] if shape else 1 for shape in shapes)


def _with_initial(layout: Layout, name: str, stored: np.ndarray, given: object) -> np.ndarray:
    depth = layout.spec.depths[name]
    each_record = (
        per_record(given, layout.records) if is_nested(given) else [given] * layout.records
    )
    for span, each in zip(layout.spans(name), each_record, strict=True):
        before = as_numbers(each, f"initial[{name!r}]")
        if before.shape not in ((), (depth,)) or np.isnan(before).any():
            raise DataError(
                f"initial[{name!r}] must be one number, or the {depth} samples before the "
                "record, oldest first, with none missing."
            )
        if np.iscomplexobj(before):
            stored = stored.astype(complex)
        if depth:
            stored[:, span.start - depth : span.start] = before
    return stored
