"""What a Monte Carlo study found, as figures, a table and a picture."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import ModelError, XLSError
from xlsmodel.results.canvas import handed_back, pyplot
from xlsmodel.results.derived import quantile_at
from xlsmodel.results.named import Named
from xlsmodel.results.reports.report import aligned, captioned

if TYPE_CHECKING:
    from xlsmodel.arguments import AxesLike
    from xlsmodel.bounds.bound import Bound

_BAND = "95% of the estimates, at the Cramer-Rao bound"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of ``monte_carlo``. Each figure maps estimator → parameter → number.

    The runs in which an estimator failed are left out of its figures.

    Attributes
    ----------
    params
        parameter → true value.
    estimates
        estimator → parameter → its estimate in each run, or NaN.
    failures
        estimator → the number of runs in which it failed.
    """

    params: Named[Any]
    estimates: Named[Named[np.ndarray]]
    failures: Named[int]
    runs: int
    level: float
    _intervals: Mapping[Hashable, Mapping[str, np.ndarray]]
    _bound: Callable[[], Bound]

    @cached
    def bound(self) -> Bound | None:
        """The Cramér–Rao bound of the experiment; None where ``Model.cramer_rao`` has none."""
        try:
            return self._bound()
        except XLSError:
            return None

    @cached
    def bias(self) -> Named[Named[Any]]:
        """The mean of the estimates, less the true value."""
        return self._mean(lambda errors, _: errors)

    @cached
    def variance(self) -> Named[Named[float]]:
        """The mean squared distance of the estimates from their mean."""
        return self._mean(lambda errors, _: np.abs(errors - errors.mean()) ** 2)

    @cached
    def mse(self) -> Named[Named[float]]:
        """The mean squared error, which is the variance plus the squared bias."""
        return self._mean(lambda errors, _: np.abs(errors) ** 2)

    @cached
    def coverage(self) -> Named[Named[float]]:
        """The share of intervals that hold the true value. A run with none is a miss.

        It is NaN for a function that gives no standard errors. The real and the imaginary part of
        a complex parameter count as one interval each.
        """

        def covered(errors: np.ndarray, ends: np.ndarray) -> np.ndarray:
            if not len(ends):
                return np.array(np.nan)
            parts = (np.real, np.imag)[: 1 + np.iscomplexobj(errors)]
            return np.array([(part(ends[0]) <= 0) & (part(ends[1]) >= 0) for part in parts])

        return self._mean(covered)

    def _mean(self, figure: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Named[Named[float]]:
        """``figure`` takes the estimates and the ends of their intervals, less the true value."""

        def of(estimator: Hashable, name: str) -> float:
            errors = self.estimates[estimator][name] - self.params[name]
            kept = ~np.isnan(errors)
            ends = self._intervals[estimator][name] - self.params[name]
            return figure(errors[kept], ends[:, kept]).mean() if kept.any() else np.nan

        return Named({e: Named({n: of(e, n) for n in self.params}) for e in self.estimates})

    def _table(self) -> list[list[str]]:
        def cells(name: str, estimator: Hashable) -> dict[str, str]:
            return {
                "parameter": name,
                "estimator": str(estimator),
                "true": f"{self.params[name]:.6g}",
                "bias": _shown(self.bias[estimator][name]),
                "std": _shown(self.variance[estimator][name] ** 0.5),
                **({"bound": _shown(self.bound.stderr[name])} if self.bound else {}),
                "mse": _shown(self.mse[estimator][name]),
                "coverage": _shown(self.coverage[estimator][name], ".1%"),
                "failures": str(self.failures[estimator]),
            }

        rows = [cells(name, estimator) for name in self.params for estimator in self.estimates]
        return [[*rows[0]], *([*row.values()] for row in rows)]

    @property
    def _title(self) -> str:
        bound = "; Cramer-Rao bound on the std" * bool(self.bound)
        return f"{self.runs:,} runs{bound}; coverage of {100 * self.level:g}% intervals"

    def __repr__(self) -> str:
        return "\n".join([self._title, *aligned(self._table(), left=2)])

    def _repr_html_(self) -> str:
        return captioned(self._title, self._table())

    def plot(self, ax: AxesLike | None = None) -> Any:
        """Draw the scatter of each estimator around the truth, and return the matplotlib axes.

        ``ax`` has one axes for each parameter. Whiskers span 95% of the estimates, and a diamond
        marks their mean. The grey band is the span that the bound allows them. Of a complex
        parameter, the size of the error is drawn.
        """
        count, labels = len(self.params), [str(name).replace("$", r"\$") for name in self.estimates]
        figure = None
        if ax is None:
            across = min(count, 3)
            down = -(-count // across)
            size = (1.5 + 3.5 * across, 0.3 + down * (1.2 + 0.45 * len(labels)))
            figure = pyplot().figure(figsize=size, layout="constrained")
            ax = handed_back([figure.add_subplot(down, across, k + 1) for k in range(count)])
        panels = np.ravel(np.array(ax, object))
        if len(panels) != count:
            raise ModelError(f"ax must hold {count} axes, one for each parameter.")
        for axes, (name, true) in zip(panels, self.params.items(), strict=True):
            found = [runs[name][~np.isnan(runs[name])] for runs in self.estimates.values()]
            if any(map(np.iscomplexobj, found)):
                found, true, name = (
                    [np.abs(values - true) for values in found],
                    0.0,
                    f"error of {name}",
                )
            elif self.bound:
                reach = quantile_at(None, 0.95) * self.bound.stderr[name]
                axes.axvspan(true - reach, true + reach, color="0.9", linewidth=0, label=_BAND)
            axes.axvline(true, color="0.4", linestyle="--", linewidth=1)
            for place, values in enumerate(found):
                if len(values):
                    ends = np.quantile(values, [0.025, 0.975, 0.25, 0.75]).reshape(2, 2)
                    axes.hlines([place] * 2, *ends.T, color=f"C{place}", linewidth=[1.5, 9])
                    axes.plot(values.mean(), place, "D", color="white", markeredgecolor="black")
            axes.set_yticks(range(len(labels)), labels)
            axes.set(xlabel=name, ylim=(len(labels) - 0.5, -0.5))
        if figure and panels[0].get_legend_handles_labels()[0]:
            figure.legend(
                *panels[0].get_legend_handles_labels(), loc="outside upper center", frameon=False
            )
        return ax


def _shown(figure: complex, form: str = ".3g") -> str:
    return "-" if np.isnan(figure) else format(figure, form)
