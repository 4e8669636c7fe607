"""Independent fits, side by side."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from operator import index
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.errors import ConvergenceError, ModelError, XLSError, suggestion
from xlsmodel.estimation.prepare import prepare
from xlsmodel.problem.input.members import Members, read_members
from xlsmodel.problem.input.records import Reading
from xlsmodel.problem.input.stacks import Stack, Stacks
from xlsmodel.problem.options import Options
from xlsmodel.results.confidence.limits import require_method
from xlsmodel.results.confidence.stacked import Kept, stack_intervals
from xlsmodel.results.derived import quantile_at
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit, fitted, read_options
from xlsmodel.results.frames import import_pandas
from xlsmodel.results.members import Part, fit_stack
from xlsmodel.results.named import Named, frozen
from xlsmodel.simulation.parallel import batches, distribute
from xlsmodel.symbolic.spec import Spec

if TYPE_CHECKING:
    import pandas
    from numpy.typing import ArrayLike

    from xlsmodel.arguments import Headers, Time


@dataclass(frozen=True, eq=False, repr=False)
class Fits:
    """The results of ``Model.fit_many``. Every array has one entry for each table, in order.

    ``fits[i]`` or ``fits[label]`` repeats one fit alone, and gives its full ``Fit`` or raises its
    error. Where the labels are whole numbers, a number is always a label.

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
        The label, or else the number, of each fit that did not → the error that ``fit`` would
        have raised.
    labels
        Each fit's label, from ``by=`` or from a mapping of tables; otherwise None.
    """

    params: Named[np.ndarray]
    stderr: Named[np.ndarray]
    sigma: Named[np.ndarray]
    equation_sigma: Named[np.ndarray]
    cost: np.ndarray
    dof: np.ndarray
    criterion: np.ndarray
    failures: Named[XLSError]
    labels: tuple[Hashable, ...] | None
    _levels: np.ndarray
    _spec: Spec
    _options: Options
    _stacks: list[Stack]
    _strict: bool
    _reading: Reading
    _readings: Mapping[int, Reading]
    _kept: list[tuple[np.ndarray, Kept]]

    @cached
    def converged(self) -> np.ndarray:
        failed = [self._numbers.get(label, label) for label in self.failures]
        return frozen(~np.isin(np.arange(len(self)), failed))

    @cached
    def _numbers(self) -> dict[Hashable, int]:
        return {label: member for member, label in enumerate(self.labels or ())}

    def __len__(self) -> int:
        return len(self.cost)

    def __iter__(self) -> Iterator[Fit]:
        return map(self._repeated, range(len(self)))

    def __getitem__(self, key: Any) -> Fit:
        if key in self._numbers:
            return self._repeated(self._numbers[key])
        if self.labels and (not isinstance(key, Integral) or isinstance(self.labels[0], Real)):
            raise KeyError(f"there is no fit {key!r}. {suggestion(key, self.labels)}")
        return self._repeated(range(len(self))[index(key)])

    @quietly
    def _repeated(self, member: int) -> Fit:
        if (stack := self._stack_of(np.array([member]))) is None:
            raise self.failures[self.labels[member] if self.labels else member]
        task = prepare(self._spec, [stack.table()], self._options)
        return fitted(task, False, self._strict, self._readings.get(member, self._reading))

    def _stack_of(self, members: np.ndarray) -> Stack | None:
        """The tables of some members of one stack, or None if they could not be read."""
        for stack in self._stacks:
            if len(places := np.flatnonzero(np.isin(stack.members, members))):
                return stack.take(places)
        return None

    @quietly
    def conf_int(
        self,
        level: float = 0.95,
        method: str = "auto",
        *,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> Named[tuple[np.ndarray, np.ndarray]]:
        """parameter → (lows, highs): the intervals of ``Fit.conf_int``, with NaN for a failed fit.

        ``method`` is ``"auto"``, ``"wald"`` or ``"profile"``.
        """
        require_method(method)
        heights, call = self._heights(level), (self._spec, self._options, method)
        jobs = [
            (*call, self._stack_of(members), kept, self.converged[members], heights[members])
            for members, kept in self._kept
        ]
        found, ends = distribute(stack_intervals, jobs, n_jobs, progress), {}
        for name, values in self.params.items():
            # Wald's, for the entries of many groups.
            both = values[:, None] + np.outer(heights * self.stderr[name], [-1, 1])
            for (members, _), part in zip(self._kept, found, strict=True):
                both[members] = part.get(name, both[members])
            both[np.isnan(values)] = np.nan
            ends[name] = frozen(both[:, 0]), frozen(both[:, 1])
        return Named(ends)

    def half_widths(self, level: float = 0.95) -> Named[np.ndarray]:
        """parameter → half the width of each fit's Wald interval."""
        heights = self._heights(level)
        return Named({name: heights * errors for name, errors in self.stderr.items()})

    def _heights(self, level: float) -> np.ndarray:
        degrees, which = np.unique(np.where(self._levels, self.dof, -1), return_inverse=True)
        return np.array([quantile_at(None if dof < 0 else dof, level) for dof in degrees])[which]

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with a row for each fit, indexed by any labels."""
        pandas = import_pandas()
        columns = {
            **self.params,
            **{f"stderr({name})": values for name, values in self.stderr.items()},
            **{f"sigma({name})": values for name, values in self.sigma.items()},
            **{
                f"equation_sigma({self._spec.equations[number].name or number})": values
                for number, values in self.equation_sigma.items()
            },
        }
        errors = [str(self.failures.get(key, "")) for key in self.labels or range(len(self))]
        about = {"cost": self.cost, "dof": self.dof, "converged": self.converged, "error": errors}
        frame = pandas.concat([pandas.DataFrame(columns), pandas.DataFrame(about)], axis=1)
        return frame.set_axis(pandas.Index([*self.labels])) if self.labels else frame

    def __repr__(self) -> str:
        sound = self.converged
        criteria = " or ".join(sorted(set(self.criterion[sound]))) or "no criterion"
        lines = [f"{len(self):,} fits by {criteria}: {sound.sum():,} converged"]
        for name, values in self.params.items() if sound.any() else ():
            lines.append(
                f"  {name}: mean {values[sound].mean():.6g}, spread {values[sound].std():.3g}"
            )
        counts = Counter(map(type, self.failures.values()))
        for kind, count in counts.items():
            member, error = next(item for item in self.failures.items() if type(item[1]) is kind)
            lines.append(f"  {count:,} with {kind.__name__}, such as fit {member!r}: {error}")
        return "\n".join(lines)


def fit_many(
    spec: Spec,
    tables: object,
    options: Mapping[str, object],
    n_jobs: int | None = None,
    progress: bool = True,
    time: Time | None = None,
    by: Headers | None = None,
) -> Fits:
    """See ``Model.fit_many``."""
    given, strict = read_options(options)
    members = read_members(spec, tables, given, time, by)
    read = Stacks(spec, members.tables, members.options)
    jobs = [
        (spec, read.options, stack.take(batch))
        for stack in read.stacks
        for batch in batches(len(stack.members), stack.rows)
    ]
    parts = [part for found in distribute(fit_stack, jobs, n_jobs, progress) for part in found]
    return gathered(spec, read, parts, strict, members)


def _raise_if_common(errors: list[XLSError]) -> None:
    """What refuses every table in the same words is a fault of the call."""
    if len(set(map(str, errors))) == 1 and (len(errors) > 1 or isinstance(errors[0], ModelError)):
        raise errors[0]


def gathered(spec: Spec, read: Stacks, parts: list[Part], strict: bool, given: Members) -> Fits:
    failures = read.failures | {m: error for part in parts for m, error in part.failures.items()}
    if not any(part.figures for part in parts):
        _raise_if_common([failures[member] for member in sorted(failures)])
    lost = [m for m, error in failures.items() if strict or not isinstance(error, ConvergenceError)]
    found = [(part.members, part.figures) for part in parts if part.figures]

    def whole(pieces: list[tuple[np.ndarray, ArrayLike]], blank: float | str) -> np.ndarray:
        kinds = {np.asarray(values).dtype for _, values in pieces}
        array = np.full(read.count, blank, np.result_type(np.array(blank), *kinds))
        for members, values in pieces:
            array[members] = values
        array[lost] = blank
        return frozen(array)

    def column(field: str, blank: float | str) -> np.ndarray:
        return whole([(members, getattr(figures, field)) for members, figures in found], blank)

    def named(field: str, names: tuple[str, ...] = ()) -> Named[np.ndarray]:
        pieces: dict[str | int, list[tuple[np.ndarray, ArrayLike]]] = {name: [] for name in names}
        aliases = spec.equation_numbers
        for members, figures in found:
            for name, values in getattr(figures, field).items():
                pieces.setdefault(name, []).append((members, values))
        return Named({name: whole(each, np.nan) for name, each in pieces.items()}, aliases)

    names = () if spec.groups.groupings and found else spec.parameters  # labels differ by fit
    return Fits(
        named("params", names),
        named("stderr", names),
        named("sigma"),
        named("equation_sigma"),
        column("cost", np.nan),
        column("dof", 0),
        column("criterion", ""),
        Named({given.labels[m] if given.labels else m: failures[m] for m in sorted(failures)}),
        given.labels,
        column("levels", 0),
        spec,
        read.options,
        read.stacks,
        strict,
        given.reading,
        given.readings,
        [(members, figures.kept) for members, figures in found],
    )
