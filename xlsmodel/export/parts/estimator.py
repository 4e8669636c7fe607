"""The one function that the user of exported code calls, and the search behind it."""

from typing import Any

import numpy as np

from xlsmodel.export.parts.band import Record, read
from xlsmodel.export.parts.given import FIXED, PARAMETERS, SCALE_IS_UNKNOWN, START, following
from xlsmodel.export.parts.solver import conclude, minimise


def best_fit(record: Record, given: np.ndarray) -> tuple[Record, np.ndarray, Any]:
    """The record at its final sigmas, the parameters at the least minimum, and their covariance."""
    points = following(record, given) if np.isnan(given).any() else [given]
    cost, p = min((minimise(record, point) for point in points), key=lambda found: found[0])
    if cost == np.inf:
        raise RuntimeError("no minimum was found: give a start nearer the answer")
    return conclude(record, p, cost)


@np.errstate(all="ignore")
def estimate(data: Any, start: Any = None) -> dict[str, Any]:
    """Fit a mapping from names to columns, from a start for some parameters, all or none.

    The result holds "params" and "stderr" by name, their covariance "cov", and the least "cost".
    """
    record, start = read(data), {**START, **(start or {})}
    if start.keys() - {*PARAMETERS, *FIXED}:
        raise ValueError(f"start names {[*start]}, but the parameters are {PARAMETERS}")
    if record.surplus - len(PARAMETERS) < SCALE_IS_UNKNOWN:
        raise ValueError("there are too few complete rows for the parameters")
    given = np.array([start.get(name, np.nan) for name in PARAMETERS], float)
    _, p, result = following(record, given)
    params = dict(zip(PARAMETERS, p.tolist(), strict=True)) | FIXED
    errors = np.sqrt(result["cov"].diagonal()).tolist() + [0.0] * len(FIXED)
    return {"params": params, "stderr": dict(zip(params, errors, strict=True)), **result}
