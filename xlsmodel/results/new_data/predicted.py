"""What ``predict`` and ``forecast`` return."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.results.counts import count_quantiles
from xlsmodel.results.derived import Estimate, each, quantile_at
from xlsmodel.results.estimates import quietly
from xlsmodel.results.named import Named
from xlsmodel.results.new_data.backdrop import Backdrop

if TYPE_CHECKING:
    from xlsmodel.arguments import AxesLike, Names


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Estimate):
    """Predicted true values, aligned with the rows of the data; NaN where there is none.

    ``stderr`` belongs to the true value, which for a regression is the curve.
    ``prediction_stderr`` belongs to a new measurement of it. Both allow for the parameters.
    ``times`` has the time of each entry, where ``time=`` named a clock. ``name`` is the variable's.
    If that ``is_count``, the interval of a new measurement has whole numbers as its ends.
    """

    observation_spread: Any
    times: Any = None
    name: Any = None
    backdrop: Backdrop | None = None
    is_count: bool = False

    @property
    def prediction_stderr(self) -> Any:
        """The standard error of a new measurement about ``value``; NaN if its sigma is unknown."""
        return each(np.abs, self.observation_spread)

    def conf_int(self, level: float = 0.95, observation: bool = False) -> tuple[Any, Any]:
        """(low, high) for the true value, or with ``observation`` for a new measurement."""
        from scipy.special import ndtr

        if observation and self.is_count:
            tail = float(ndtr(-quantile_at(self.dof, level)))
            ends = (partial(count_quantiles, share) for share in (tail, 1 - tail))
            low, high = (each(end, self.value, self.observation_spread) for end in ends)
            return low, high
        return self._interval(level, self.observation_spread if observation else self.spread)

    @quietly
    def plot(
        self,
        ax: AxesLike | None = None,
        *,
        x: Names | None = None,
        by: Names | None = None,
        logx: bool | None = None,
        level: float = 0.95,
    ) -> Any:
        """Draw the values with their intervals, among the readings, and return the axes.

        A forecast follows the end of its record. The arguments are those of ``Fit.plot``.
        """
        from xlsmodel.results.pictures.forecasts import plot_predictions

        names = np.ravel(self.name).tolist()
        return plot_predictions(self.backdrop, names, ax, x, by, logx, level)


class Predictions(Named[Prediction]):
    """variable → its Prediction."""

    def plot(self, ax: AxesLike | None = None, **options: Any) -> Any:
        """As ``Prediction.plot``, with a panel for each variable."""
        return replace(self[next(iter(self))], name=np.array([*self])).plot(ax, **options)
