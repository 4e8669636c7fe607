"""Arguments with a value for each row or record, cut and ordered as the rows are."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.problem.input.numbers import as_numbers
from xlsmodel.problem.input.selections import HOLE, Selection
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import PerRecord, per_record
from xlsmodel.problem.uncertainties import ESTIMATE, Poisson, Relative, Weights
from xlsmodel.symbolic.names import name_of


class Follower:
    """Gives each of the ``records`` its share of the arguments.

    ``labels`` name the records, if ``by=`` made them. Otherwise each has a source of its own.
    """

    def __init__(self, records: Sequence[Selection], labels: Sequence[Hashable] | None) -> None:
        self._records, self._labels = records, labels
        sizes = {id(record.source): record.size for record in records}
        self._sources = {source: number for number, source in enumerate(sizes)}
        starts = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False))
        self._size = sum(sizes.values())
        self._rows = np.concatenate(
            [np.where(r.rows == HOLE, HOLE, r.rows + starts[id(r.source)]) for r in records]
        )
        self._is_unmoved = np.array_equal(self._rows, np.arange(self._size))

    def by_row(self, options: Options, variables: frozenset[str]) -> Options:
        """The options that hold a value for each row."""
        start = options.start
        if isinstance(start, Mapping):
            start = {
                key: value
                if isinstance(key, tuple) or name_of(key) not in variables
                else self._values(value, f"start[{key!r}]", is_bridged=False)
                for key, value in start.items()
            }
        return options.with_errors(self._keyed)._replace(start=start)

    def across_rows(self, options: Options) -> Options:
        """The options that hold matrices over all the rows."""
        if self._is_unmoved:
            return options
        covariance, weights = options.covariance, options.weights
        if isinstance(covariance, Mapping):
            covariance = {k: self._matrix(v, f"covariance[{k!r}]") for k, v in covariance.items()}
        if isinstance(weights, Weights):
            x = weights.x
            if isinstance(x, Mapping):
                x = {key: self._matrix(value, f"Weights.x[{key!r}]") for key, value in x.items()}
            elif np.ndim(x) or np.ndim(weights.joint):
                raise ModelError(
                    "time= and by= move the rows, which weights over several variables cannot "
                    "follow. Give Weights.x for each variable, or sort the table yourself."
                )
            weights = replace(weights, g=self._matrix(weights.g, "Weights.g"), x=x)
        return options._replace(covariance=covariance, weights=weights)

    def _keyed(self, given: Any, argument: str) -> object:
        is_keyed = isinstance(given, Mapping) and (
            argument != "equation_sigma" or all(isinstance(k, Integral | tuple) for k in given)
        )
        if not is_keyed:
            return self._values(given, argument) if argument == "equation_sigma" else given
        return {key: self._values(value, f"{argument}[{key!r}]") for key, value in given.items()}

    def _values(self, given: object, what: str, is_bridged: bool = True) -> object:
        if given is None or given is ESTIMATE or isinstance(given, str | float | int | Poisson):
            return given
        if isinstance(given, Relative):
            return Relative(self._values(given.cv, what))
        found = PerRecord()
        for record, values in zip(self._records, self._shares(given, what), strict=True):
            found.append(
                record.bridged(values) if is_bridged and not isinstance(values, str) else values
            )
        return found

    def _shares(self, given: Any, what: str) -> list[np.ndarray | str]:
        records = self._records
        if isinstance(given, Mapping):
            given = in_order_of(given, self._labels, what)
        elif self._labels is None or not _is_for_each(given, len(records), self._size):
            return self._cut(per_record(given, len(self._sources)), what)
        shares = []
        for record, each in zip(records, given, strict=True):
            values = each if isinstance(each, str) else as_numbers(each, what)
            # An array for one record is in the order that its rows had.
            if not isinstance(values, str) and values.shape == record.present.shape:
                values = record.with_holes(values[np.argsort(np.argsort(record.present))])
            shares.append(values)
        return shares

    def _cut(self, wholes: Sequence[object], what: str) -> list[np.ndarray | str]:
        """Each record's rows of the argument that goes with its source."""
        read: dict[int, np.ndarray | str] = {}
        shares = []
        for record in self._records:
            number = self._sources[id(record.source)]
            if number not in read:
                whole = wholes[number]
                read[number] = (
                    whole if isinstance(whole, str) else record.source.numbers(whole, what)
                )
            values = read[number]
            # An equation's errors may be given for its own rows, which are fewer.
            is_kept = self._is_unmoved and self._labels is None
            shares.append(
                values if isinstance(values, str) or is_kept else record.pick(values, what)
            )
        return shares

    def _matrix(self, given: Any, what: str) -> object:
        """A diagonal or a matrix over the table's rows. A hole is independent of all else."""
        from scipy import sparse

        if isinstance(given, list | tuple) and given and all(np.ndim(g) == 2 for g in given):
            given = sparse.block_diag(
                [g if sparse.issparse(g) else as_numbers(g, what) for g in given]
            )
        if given is None or (
            not sparse.issparse(given) and not (given := as_numbers(given, what)).ndim
        ):
            return given
        if given.shape not in ((self._size,), (self._size, self._size)):
            raise DataError(
                f"{what} has shape {given.shape}, but time= and by= move the rows, so it needs an "
                f"entry for each of the table's {self._size}."
            )
        matrix = sparse.diags_array(given) if given.ndim == 1 else sparse.csr_array(given)
        places = np.flatnonzero(self._rows != HOLE)
        shape = len(self._rows), self._size
        pick = sparse.csr_array((np.ones(len(places)), (places, self._rows[places])), shape)
        return pick @ matrix @ pick.T


def in_order_of(
    given: Mapping[Hashable, object], labels: Sequence[Hashable] | None, what: str
) -> PerRecord:
    """The values of a mapping from labels, one for each record."""
    if labels is None:
        raise ModelError(f"{what} maps labels to values, which needs by=.")
    if missing := [label for label in labels if label not in given]:
        raise DataError(f"{what} has no value for {listed(map(repr, missing))}.")
    return PerRecord(given[label] for label in labels)


def initial_by_record(initial: object, labels: Sequence[Hashable] | None) -> object:
    """``initial``, with each mapping from labels as a list."""
    if not isinstance(initial, Mapping):
        return initial
    return {
        key: in_order_of(value, labels, f"initial[{key!r}]")
        if isinstance(value, Mapping)
        else value
        for key, value in initial.items()
    }


def _is_for_each(given: Any, records: int, rows: int) -> bool:
    """Whether a list has an entry for each labelled record, as opposed to each row or source."""
    return (
        type(given) in (list, tuple)
        and len(given) == records != rows
        and (records > 1 or not np.ndim(given[0]))
    )
