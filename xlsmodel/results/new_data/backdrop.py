"""What predictions keep of the data that they were made from, for their picture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.problem.input.records import Reading
from xlsmodel.results.clusters import SourceTables
from xlsmodel.results.estimates import Estimates
from xlsmodel.symbolic.spec import Spec


class NewData(NamedTuple):
    """The model with the labels of a new table, its columns by record, and how it was read."""

    spec: Spec
    columns: Mapping[str, list[np.ndarray]]
    reading: Reading
    tables: SourceTables


class Future(NamedTuple):
    """The record of the fit that a forecast continues, and its times if it has a clock."""

    record: int
    times: np.ndarray | None


@dataclass(frozen=True, eq=False)
class Backdrop:
    """``found`` has the values, their spread and that of a reading, in the order of the records.

    A pickle leaves all of it behind, so that a prediction stays as small as its numbers.
    """

    fit: Estimates
    setting: NewData | Future
    found: Mapping[str, tuple[Any, Any, Any]]

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()
