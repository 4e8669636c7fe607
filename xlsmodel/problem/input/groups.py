"""The columns of labels that a model's groups name, as the number of each row's label."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from datetime import datetime, time
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.errors import DataError, listed, suggestion
from xlsmodel.problem.input.foreign import as_array, length_of
from xlsmodel.problem.input.labels import distinct_labels
from xlsmodel.problem.input.selections import HOLE, Selection
from xlsmodel.problem.input.tables import Table
from xlsmodel.symbolic.spec import label_variable


class Labelling(NamedTuple):
    """The distinct labels of a table, each after its text, and each row's place among them.

    A row that has none has -1. One label for the whole table gives a scalar.
    """

    labels: Sequence[tuple[str, Hashable]]
    places: np.ndarray


def label_text(label: Hashable) -> str:
    """What identifies a label, so that 1.0 is 1, as it becomes in a column with a gap."""
    if isinstance(label, tuple):
        return ", ".join(map(label_text, label))
    if isinstance(label, float) and label.is_integer():
        return str(int(label))
    if isinstance(label, datetime) and label.time() == time():
        return str(label.date())
    return str(label).strip()


def group_headers(grouping: str, headers: Mapping[str, object]) -> list[str]:
    """``headers`` are the user's ``columns``, with those of groups under their variables."""
    return [str(headers.get(label_variable(name), name)) for name in grouping.split(", ")]


def read_labelling(table: Table, headers: Sequence[str]) -> Labelling:
    """That of the whole source, if the table is a selection from it."""
    source = table.source if isinstance(table, Selection) else table
    if (key := tuple(headers)) not in source.labellings:
        for header in (header for header in headers if header not in source):
            raise DataError(
                f"The data have no column {header!r}, for the labels of a group. "
                + suggestion(header, source.names)
            )
        columns = [source.entries(header) for header in headers]
        arrays = [as_array(column) for column in columns]
        if any(each.ndim > 1 for each in arrays) or len({*map(length_of, columns)} - {None}) > 1:
            raise DataError(f"{listed(map(repr, headers))} must hold one label for each row.")
        shape = np.broadcast_shapes(*(each.shape for each in arrays))
        rows = [each if each.ndim else np.resize(each, shape or 1) for each in arrays]
        labels, places = distinct_labels(rows)
        texts = ["" if label is None else label_text(label) for label in labels]
        places = np.where(np.array([*map(bool, texts), True])[places], places, -1)
        source.labellings[key] = Labelling(
            [*zip(texts, labels, strict=True)], places.reshape(shape)
        )
    return source.labellings[key]


def row_labels(table: Table, header: str) -> tuple[Hashable, ...]:
    """The label of each row of the table itself, or None."""
    labels, places = read_labelling(table, [header])
    if isinstance(table, Selection) and places.ndim:
        places = np.where(table.rows == HOLE, -1, places[table.rows])
    return tuple(labels[place][1] if place >= 0 else None for place in np.ravel(places).tolist())


def labels_in(tables: Sequence[Table], headers: Sequence[str]) -> tuple[tuple[str, Hashable], ...]:
    """Those of the rows of these tables, sorted, so that the order of the rows has no effect."""
    found: dict[str, Any] = {}
    for table in tables:
        labels, places = read_labelling(table, headers)
        if isinstance(table, Selection) and places.ndim:
            labels = [labels[k] for k in {*places[table.present].tolist()} - {-1}]
        found |= labels
    found.pop("", None)
    if not found:
        raise DataError(f"Column {headers[0]!r} has no labels.")
    try:
        return tuple(sorted(found.items(), key=itemgetter(1)))
    except TypeError:  # numbers among text
        return tuple(sorted(found.items(), key=itemgetter(0)))


def label_numbers(
    tables: Sequence[Table],
    headers: Sequence[str],
    numbers: Mapping[str, int],
    measured: Sequence[str],
) -> list[np.ndarray]:
    """For each table, the number of each row's label. Only a row with no readings may lack one."""
    found, lookups = [], dict[int, np.ndarray]()
    for table in tables:
        labels, places = read_labelling(table, headers)
        source = table.source if isinstance(table, Selection) else table
        if id(source) not in lookups:
            lookups[id(source)] = np.array([*(numbers.get(t, -1) for t, _ in labels), np.nan])
        is_cut = isinstance(table, Selection) and places.ndim
        rows = table.present if isinstance(table, Selection) and is_cut else ...
        codes = lookups[id(source)][places[rows]]
        if (codes < 0).any():
            text = labels[np.ravel(places[rows])[np.argmax(codes < 0)]][0]
            raise DataError(
                f"The fit has no label {text!r} in {listed(map(repr, headers))}, and so no "
                f"parameters for it. {suggestion(text, numbers)}"
            )
        if (is_bare := np.isnan(codes)).any():
            is_empty = source.empty_rows(measured, places.size)[rows]
            for row in np.arange(places.size)[rows][np.ravel(is_bare) & ~is_empty]:
                raise DataError(
                    f"Row {row} has no label in {listed(map(repr, headers))}. Give it one, or drop "
                    "the row if it is a total or a note."
                )
        codes = table.with_holes(codes) if isinstance(table, Selection) and is_cut else codes
        found.append(_bridged(np.asarray(codes)))
    return found


def _bridged(codes: np.ndarray) -> np.ndarray:
    """A row with no label has that of the rows on both sides, if they agree."""
    rows = np.flatnonzero(~np.isnan(codes))
    if len(rows) in (0, codes.size):
        return codes
    after = np.searchsorted(rows, np.arange(len(codes)))
    earlier, later = (codes[rows[at.clip(0, len(rows) - 1)]] for at in (after - 1, after))
    return np.where(np.isnan(codes) & (earlier == later), later, codes)
