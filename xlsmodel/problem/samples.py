"""From the user's tables to one array for each variable, as the Layout orders them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from xlsmodel.errors import DataError, ModelError, suggestion
from xlsmodel.problem.layout import Layout, Lengths, build_layout
from xlsmodel.problem.tables import as_numbers
from xlsmodel.symbolic.names import name_of, names_of
from xlsmodel.symbolic.spec import Spec

# For each variable, its array in each record. A second axis, in front, holds independent fits.
Columns = dict[str, list[np.ndarray]]


def require_names(
    names: Any, choices: Collection[str], argument: str, kind: str
) -> tuple[str, ...]:
    """The names in one key of an argument, each of which must be among the choices."""
    found = (names,) if isinstance(names, str) and names in choices else names_of(names)
    for name in found:
        if name not in choices:
            raise ModelError(
                f"{argument} names {name!r}, which is not a {kind} of the model. "
                + suggestion(name, choices)
            )
    return found


def items_of(mapping: Any, argument: str, example: str) -> list[tuple[Any, Any]]:
    """The items of an optional argument that must be a mapping."""
    if mapping is None:
        return []
    if not hasattr(mapping, "items"):
        raise ModelError(
            f"{argument} must be a mapping such as {example}, not a {type(mapping).__name__}."
        )
    return list(mapping.items())


def by_name(mapping: Any, choices: Collection[str], argument: str, kind: str) -> dict[str, Any]:
    """An optional mapping, keyed by single, valid names."""
    return {
        name: value
        for key, value in items_of(mapping, argument, f"{{{kind}: value}}")
        for name in require_names(key, choices, argument, kind)
    }


def read_columns(
    spec: Spec, tables: Sequence[Any], columns: Any = None, optional: Collection[str] = ()
) -> Columns:
    """The measured variables of a model. Those in ``optional`` may be absent."""
    headers = by_name(columns, spec.variables, "columns", "variable")
    for table in tables:
        if spec.is_lagged:
            table.require_consecutive()
        if spec.counts_samples and spec.index in table:
            raise DataError(
                f"{spec.index} is the model's index, which counts from 0, but the data also have "
                f"a column {spec.index!r}. Rename the column, or use another letter as the index."
            )
    found = {}
    for name in spec.variables:
        header = headers.get(name, name)
        if name not in spec.latent and (name not in optional or header in tables[0]):
            found[name] = [table.column(header) for table in tables]
    return found


def read_initial(spec: Spec, initial: Any) -> dict[str, Any]:
    """variable → the samples before the record."""
    if initial is None:
        return {}
    if not isinstance(initial, Mapping):
        return {name: initial for name in spec.series if spec.depths[name]}
    given = {name_of(key): value for key, value in initial.items()}
    return by_name(given, spec.series, "initial", "series")


def arrange(
    spec: Spec, columns: Columns, initial: Mapping[str, Any], batched: bool = False
) -> tuple[Layout, dict[str, np.ndarray]]:
    """Lay the columns end to end, each record after its initial samples."""
    measured = tuple((name, _lengths(name, arrays, batched)) for name, arrays in columns.items())
    records = len(next(iter(columns.values()), [None]))
    layout = build_layout(spec, measured, records, frozenset(initial))
    values = {}
    for name in spec.variables:
        arrays = columns.get(name) or [np.array(np.nan)] * records
        values[name] = place(layout, name, arrays, f"the column for {name}")
        if name in initial and name in layout.series:
            values[name] = _with_initial(layout, name, values[name], initial[name])
    return layout, values


def place(layout: Layout, name: str, arrays: Sequence[np.ndarray], what: str) -> np.ndarray:
    """One number or array for each record, stored as the variable is. Padding is zero."""
    spans = layout.spans(name)
    for span, array in zip(spans, arrays, strict=True):
        length = span.stop - span.start
        if array.ndim and array.shape[-1] != length and array.shape[1:] != (1,):
            raise DataError(f"{what} has {array.shape[-1]} values, but needs {length}.")
    if len(spans) == 1 and arrays[0].shape[-1:] == (spans[0].stop,):
        return arrays[0] if arrays[0].ndim == 2 else arrays[0][None]
    members = max(len(array) if array.ndim == 2 else 1 for array in arrays)
    stored = np.zeros((members, spans[-1].stop), np.result_type(*{a.dtype for a in arrays}))
    for span, array in zip(spans, arrays, strict=True):
        stored[:, span] = array
    return stored


def per_record(value: Any, records: int) -> list[Any]:
    """An array argument for each record: it is a list of them where there are several."""
    is_listed = isinstance(value, list | tuple) and len(value) == records
    return (
        list(value)
        if is_listed and (records > 1 or not np.isscalar(value[0]))
        else [value] * records
    )


def _lengths(name: str, arrays: list[np.ndarray], batched: bool) -> Lengths:
    for array in arrays:
        if array.ndim > 1 + batched:
            raise DataError(
                f"the column for {name} has shape {array.shape}, but a variable is one number or "
                "one series. Give each series its own name; for independent fits use fit_many."
            )
    if all(array.shape in ((), (*array.shape[:1], 1)) for array in arrays):
        return None
    return tuple(array.shape[-1] if array.ndim else 1 for array in arrays)


def _with_initial(layout: Layout, name: str, stored: np.ndarray, given: Any) -> np.ndarray:
    depth = layout.spec.depths[name]
    nested = isinstance(given, list | tuple) and any(np.ndim(each) for each in given)
    each_record = per_record(given, layout.records) if nested else [given] * layout.records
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
