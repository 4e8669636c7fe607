"""Independent fits, side by side."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import index
from typing import Any

import numpy as np

from xlsmodel.errors import ConvergenceError, ModelError, XLSError, suggestion
from xlsmodel.estimation.plan import plan
from xlsmodel.problem.options import Options
from xlsmodel.problem.stacks import Stack, Stacks
from xlsmodel.results.canvas import MissingPackageError
from xlsmodel.results.derived import quantile_at
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit, fitted
from xlsmodel.results.members import Part, fit_stack
from xlsmodel.results.named import Named, frozen
from xlsmodel.simulation.parallel import batches, spread
from xlsmodel.symbolic.spec import Spec


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """The results of ``Model.fit_many``. Every array has one entry for each table, in order.

    ``fits[i]`` repeats fit i alone, and gives its full ``Fit`` or raises its error.

    Attributes
    ----------
    params, stderr
        parameter → array. A fit that failed has NaN.
    sigma, equation_sigma
        variable or equation number → array, for each estimated sigma that is a single number.
    cost, dof, criterion
        As in ``Fit``.
    converged
        Whether each fit succeeded.
    failures
        The number of each fit that did not → the error that ``fit`` would have raised.
    """

    params: Named
    stderr: Named
    sigma: Named
    equation_sigma: Named
    cost: np.ndarray
    dof: np.ndarray
    criterion: np.ndarray
    failures: Named
    _levels: np.ndarray
    _spec: Spec
    _options: Options
    _stacks: list[Stack]
    _strict: bool

    @cached_property
    def converged(self) -> np.ndarray:
        return frozen(~np.isin(np.arange(len(self)), list(self.failures)))

    def __len__(self) -> int:
        return len(self.cost)

    @quietly
    def __getitem__(self, member: int) -> Fit:
        member = range(len(self))[index(member)]
        for stack in self._stacks:
            if len(place := np.flatnonzero(stack.members == member)):
                task = plan(self._spec, [stack.take(place).table()], self._options)
                return fitted(task, strict=self._strict)
        raise self.failures[member]

    def half_widths(self, level: float = 0.95) -> Named:
        """parameter → half the width of each fit's Wald interval."""
        degrees, which = np.unique(np.where(self._levels, self.dof, -1), return_inverse=True)
        heights = np.array([quantile_at(None if dof < 0 else dof, level) for dof in degrees])
        return Named({name: heights[which] * own for name, own in self.stderr.items()})

    def to_frame(self) -> Any:
        """A pandas frame with a row for each fit."""
        try:
            import pandas
        except ImportError as error:
            raise MissingPackageError("to_frame() needs pandas: pip install pandas.") from error
        columns = {
            **self.params,
            **{f"stderr({name})": own for name, own in self.stderr.items()},
            **{f"sigma({name})": own for name, own in self.sigma.items()},
            **{f"equation_sigma({number})": own for number, own in self.equation_sigma.items()},
        }
        errors = [str(self.failures.get(member, "")) for member in range(len(self))]
        about = {"cost": self.cost, "dof": self.dof, "converged": self.converged, "error": errors}
        return pandas.concat([pandas.DataFrame(columns), pandas.DataFrame(about)], axis=1)

    def __repr__(self) -> str:
        sound = self.converged
        criteria = " or ".join(sorted(set(self.criterion[sound]))) or "no criterion"
        lines = [f"{len(self):,} fits by {criteria}: {sound.sum():,} converged"]
        for name, own in self.params.items() if sound.any() else ():
            lines.append(f"  {name}: mean {own[sound].mean():.6g}, spread {own[sound].std():.3g}")
        counts = Counter(map(type, self.failures.values()))
        for kind, count in counts.items():
            member, error = next(item for item in self.failures.items() if type(item[1]) is kind)
            lines.append(f"  {count:,} with {kind.__name__}, such as fit {member}: {error}")
        return "\n".join(lines)


def fit_many(
    spec: Spec, tables: Any, options: Mapping[str, Any], n_jobs: Any = None, progress: bool = True
) -> Fits:
    """See ``Model.fit_many``."""
    own, strict = read_options(options)
    read = Stacks(spec, tables, own)
    jobs = [
        (spec, read.options, stack.take(batch))
        for stack in read.stacks
        for batch in batches(len(stack.members), stack.rows)
    ]
    parts = [part for found in spread(fit_stack, jobs, n_jobs, progress) for part in found]
    fits = _gathered(spec, read, parts, strict)
    if not any(part.numbers for part in parts):
        _raise_if_common(list(fits.failures.values()))
    return fits


def read_options(options: Mapping[str, Any]) -> tuple[Options, bool]:
    """The arguments of ``fit``, and ``strict``."""
    known = (*Options._fields, "strict")
    for name in options:
        if name not in known:
            raise ModelError(f"fit has no option {name!r}. {suggestion(name, known)}")
    own = {name: value for name, value in options.items() if name != "strict"}
    return Options(**own), bool(options.get("strict", True))


def _raise_if_common(errors: list[XLSError]) -> None:
    """What refuses every table in the same words is a fault of the call."""
    if len(set(map(str, errors))) == 1 and (len(errors) > 1 or isinstance(errors[0], ModelError)):
        raise errors[0]


def _gathered(spec: Spec, read: Stacks, parts: list[Part], strict: bool) -> Fits:
    failures = read.failures | {m: error for part in parts for m, error in part.failures.items()}
    lost = [m for m, error in failures.items() if strict or not isinstance(error, ConvergenceError)]
    pieces: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        for field, numbers in part.numbers.items():
            for name, values in numbers.items():
                pieces[field][name].append((part.members, values))

    def whole(field: str, name: Any, blank: Any = np.nan) -> np.ndarray:
        own = pieces[field][name]
        kinds = {np.asarray(values).dtype for _, values in own}
        array = np.full(read.count, blank, np.result_type(np.array(blank), *kinds))
        for members, values in own:
            array[members] = values
        array[lost] = blank
        return frozen(array)

    return Fits(
        Named({name: whole("params", name) for name in spec.parameters}),
        Named({name: whole("stderr", name) for name in spec.parameters}),
        Named({name: whole("sigma", name) for name in pieces["sigma"]}),
        Named({name: whole("equation_sigma", name) for name in pieces["equation_sigma"]}),
        whole("fit", "cost"),
        whole("fit", "dof", 0),
        whole("fit", "criterion", ""),
        Named(dict(sorted(failures.items()))),
        whole("fit", "levels", 0),
        spec,
        read.options,
        read.stacks,
        strict,
    )
