"""How samples are spread along an axis, and sorted into groups."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xlsmodel.problem.input.clocks import Clock
from xlsmodel.problem.input.groups import label_text
from xlsmodel.problem.input.labels import rows_by_label

NO_GROUP = -1
# So many groups can be told apart.
MOST_COLOURS = 12


class Axis(NamedTuple):
    """A place for each sample. ``variable`` names the model's variable that it is, if any.

    ``ticks`` are names for some places, and ``joins`` the samples at which a record starts anew.
    """

    values: np.ndarray
    title: str
    variable: str | None = None
    ticks: Mapping[float, str] = {}
    joins: Sequence[int] = ()


class Groups(NamedTuple):
    """The number of each sample's group, and the name of each group."""

    codes: np.ndarray
    names: Sequence[str] = ("",)
    title: str = ""

    @property
    def numbers(self) -> np.ndarray:
        """The codes, with NaN for a sample in no group."""
        return np.where(self.codes == NO_GROUP, np.nan, self.codes)

    def side_by_side(self) -> Axis:
        return Axis(self.numbers, self.title, ticks=dict(enumerate(self.names)))


def numbered(lengths: Sequence[int] | np.ndarray, labels: Sequence[Hashable] | None = None) -> Axis:
    """The samples of records end to end, with the label of each record at its middle."""
    ends, is_one = np.cumsum(lengths), len(lengths) == 1
    middles = (ends - np.add(lengths, 1) / 2).tolist()
    ticks = {} if is_one else dict(zip(middles, map(label_text, labels or ()), strict=False))
    title = "sample" if is_one else "sample, records end to end"
    return Axis(np.arange(ends[-1]), title, None, ticks, ends[:-1].tolist())


def axis_of(clock: Clock, times: np.ndarray) -> Axis:
    title = clock.name if isinstance(clock.name, str) and clock.name != "index" else "time"
    if times.dtype.kind == "m":
        return Axis(times / np.timedelta64(1, "s"), f"{title} (s)")
    return Axis(times, title)


def labelled(labels: Sequence[Hashable], title: str) -> Groups:
    """Numbers in rising order, and other labels as they first appear."""
    found, codes = rows_by_label(labels), np.full(len(labels), NO_GROUP)
    found.pop(None, None)
    if all(isinstance(label, int | float) for label in found):
        found = {label: found[label] for label in sorted(found)}  # type: ignore[type-var]
    for code, rows in enumerate(found.values()):
        codes[rows] = code
    return Groups(codes, [*map(label_text, found)], title)


def conditions(columns: Mapping[str, np.ndarray]) -> Groups:
    """A group for each combination of values, in rising order."""
    codes, firsts = combined([*columns.values()])
    names = [", ".join(f"{column[row]:g}" for column in columns.values()) for row in firsts]
    return Groups(codes, names, ", ".join(columns))


def combined(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The number of each complete row's combination of values, and the first row with each."""
    rows = np.flatnonzero(np.logical_and.reduce([column == column for column in columns]))
    found, firsts = np.zeros(len(rows), int), rows
    for column in columns:
        values, places = np.unique(column[rows], return_inverse=True)
        _, firsts, found = np.unique(found * len(values) + places, True, True)
    codes = np.full(len(columns[0]), NO_GROUP)
    codes[rows] = found
    return codes, rows[firsts]


def varying(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns that have more than one value."""
    known = {name: column[column == column] for name, column in columns.items()}
    return {name: columns[name] for name, values in known.items() if (values != values[:1]).any()}


def widest(columns: Mapping[str, np.ndarray], groups: Groups) -> str | None:
    """The real column that takes the most values within the groups."""
    names = [name for name, column in columns.items() if not np.iscomplexobj(column)]
    if len(names) == 1:
        return names[0]
    return max(names, key=lambda n: len(combined([groups.codes, columns[n]])[1]), default=None)


def crossed(groupings: Sequence[Groups]) -> Groups:
    """A group for each combination that occurs."""
    codes, firsts = combined([each.numbers for each in groupings])
    names = [", ".join(each.names[each.codes[row]] for each in groupings) for row in firsts]
    return Groups(codes, names, ", ".join(each.title for each in groupings))
