"""The front door: declare a model, look at it, and fit it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from xlsmodel.errors import ModelError
from xlsmodel.estimation.prepare import prepare
from xlsmodel.problem.input.records import AS_GIVEN, Reading, read_records
from xlsmodel.problem.input.tables import is_table
from xlsmodel.problem.options import Options
from xlsmodel.results.estimates import quietly
from xlsmodel.results.fit import Fit, fitted
from xlsmodel.symbolic.declare import declare
from xlsmodel.symbolic.linearity import declared_kernel, explain
from xlsmodel.symbolic.printing import as_latex, as_text

if TYPE_CHECKING:
    import sympy
    from numpy.typing import ArrayLike

    from xlsmodel.arguments import (
        Covariances,
        Data,
        Formulae,
        Headers,
        Initial,
        Limits,
        Matrix,
        Names,
        Parameters,
        Penalty,
        Relations,
        Seed,
        Sigma,
        Sigmas,
        TableLike,
        Time,
        Values,
    )
    from xlsmodel.bounds.bound import Bound
    from xlsmodel.estimation.solvers.loop import Solver
    from xlsmodel.form import PseudoLinearForm
    from xlsmodel.problem.costs import Cost
    from xlsmodel.problem.uncertainties import Relative, Unknown, Weights
    from xlsmodel.results.many import Fits
    from xlsmodel.simulation.simulate import Simulation
    from xlsmodel.symbolic.formulas.derive import Derivation

_pick_options = itemgetter(*Options._fields)


class Model:
    """Equations that tie measured variables to unknown parameters.

    Parameters
    ----------
    equations
        Text such as ``"y[t] = a*y[t-1] + b*u[t]"``, sympy equations or expressions (meaning
        ``= 0``), a list of them, or a mapping from names to them. ``z := ...`` is a definition.
        Text is parsed and never evaluated.
    parameters
        The unknowns, as ``"a b"`` or as symbols. Every other name is a variable.
    known
        Variables that are free of error, and so may pass through any function.
    latent
        Variables that have no measurements.
    noise
        Independent normal variables of mean zero, whose levels are keys of ``sigma``. ``u[child]``
        has one draw for each label of a group, and ``s[0]`` one for all the rows.
    groups
        Columns of labels. A name that indexes a parameter, as in ``Vm[state]``, need not be listed.
    outputs
        The variable that each equation generates, where the equations leave that in doubt.
    shapes
        name → the length of a vector or the shape of a matrix, for variables and parameters.
        Text may then use ``@`` and ``.T``.
    functions
        name → a vectorised callable that the equations may call. It is given 1-D arrays of one
        length, and its derivatives are numerical.

    Examples
    --------
    >>> line = Model("y = a + b*x", parameters="a b")
    >>> fit = line.fit({"x": [0, 1, 2, 3], "y": [1, 3, 5, 7]}, sigma={"x": 0.1, "y": 0.2})
    >>> round(fit.params["b"], 6)
    2.0
    """

    def __init__(
        self,
        equations: Formulae | Mapping[Any, Formulae],
        parameters: Names = (),
        *,
        known: Names = (),
        latent: Names = (),
        noise: Names = (),
        groups: Names = (),
        outputs: Names | None = None,
        shapes: Mapping[Any, int | Sequence[int]] | None = None,
        functions: Mapping[Any, Callable[..., ArrayLike]] | None = None,
    ) -> None:
        self.spec = declare(
            equations, parameters, known, latent, outputs, functions, shapes, noise, groups
        )

    @classmethod
    def from_matrices(cls, matrices: Iterable[Matrix]) -> Model:
        """The model (A0 + Σ x[n]·An) [1, θ]' = 0, with variable ``x`` and parameters ``theta``.

        ``matrices`` is a list of dense or sparse ones, the ``A`` of ``compile``, or one dense or
        sparse array of three axes. The model has one equation, with a row for each of theirs.
        """
        from xlsmodel.symbolic.from_matrices import spec_from_matrices

        model = cls.__new__(cls)
        model.spec = spec_from_matrices(matrices)
        return model

    @property
    def parameters(self) -> tuple[str, ...]:
        """The parameters' names, in the declared order."""
        return self.spec.parameters

    @property
    def variables(self) -> tuple[str, ...]:
        """The variables' names, sorted."""
        return self.spec.visible

    @property
    def is_pseudo_linear(self) -> bool:
        """Whether it is linear in its parameters, and in the variables that are not known."""
        return declared_kernel(self.spec).is_pseudo_linear

    def explain(self) -> str:
        """What kind of model this is and why, with each term that is not pseudo-linear marked."""
        return explain(self.spec)

    def compile(
        self, n_or_data: int | Data, *, initial: Initial | None = None, strict: bool = True
    ) -> PseudoLinearForm:
        """The matrices A0..AN and the vector v(θ), for a number of samples or for a table.

        With ``strict=False``, a model that is linear in the data alone also compiles.
        """
        from xlsmodel.form import compile_form  # a fit has no need to wait for scipy.sparse

        self._require_rows("compile")
        return compile_form(self.spec, n_or_data, initial, strict)

    def derive(
        self,
        sigma: Mapping[Any, float | sympy.Expr | str] | None = None,
        equation_sigma: Mapping[Any, float | sympy.Expr | str]
        | float
        | sympy.Expr
        | str
        | None = None,
        n: int | None = None,
    ) -> Derivation:
        """The XLS estimator of this model as formulas. The sigmas may be symbols.

        A regression is shown for any number of rows, and a lagged model for a small ``n``.
        """
        from xlsmodel.symbolic.formulas.derive import derive
        from xlsmodel.symbolic.from_matrices import row_by_row

        self._require_rows("derive")
        return derive(row_by_row(self.spec), sigma, equation_sigma, n)

    def export(
        self,
        sigma: Mapping[Any, float | str | Unknown | Relative] | None = None,
        equation_sigma: Mapping[Any, float | str | Unknown] | float | str | Unknown | None = None,
        *,
        absolute_sigma: bool = True,
        start: Values | None = None,
        fixed: Values | None = None,
        real: Names | None = None,
        complex_data: Names | None = None,
    ) -> str:
        """The XLS estimator of this model, as Python source that needs only numpy and scipy.

        It defines ``estimate(data, start=None)``, whose result maps ``"params"`` and ``"stderr"``
        to dictionaries, and agrees with ``fit(criterion="xls")``. The arguments are those of
        ``fit``; a sigma is a number or a column's name. The rows must be independent, or the model
        pseudo-linear. ``complex_data`` names the columns that will be complex; by default, they
        are the outputs of complex equations.
        """
        from xlsmodel.export.source import export

        self._require_rows("export")
        options = Options(sigma, equation_sigma, absolute_sigma=absolute_sigma)
        return export(
            self.spec, options._replace(start=start, fixed=fixed, real=real), complex_data
        )

    @quietly
    def fit(
        self,
        data: Data,
        sigma: Sigmas | None = None,
        equation_sigma: Sigma | Sigmas | None = None,
        *,
        time: Time | None = None,
        by: Headers | None = None,
        columns: Mapping[Any, str] | None = None,
        correlation: Mapping[Any, Any] | Unknown | None = None,
        covariance: Covariances | None = None,
        below: Values | None = None,
        above: Values | None = None,
        absolute_sigma: bool = True,
        weights: Weights | None = None,
        initial: Initial | None = None,
        hold: Names | None = None,
        criterion: str = "auto",
        solver: str | Solver = "auto",
        start: Values | None = None,
        fixed: Values | None = None,
        normalize: Names | None = None,
        real: Names | None = None,
        constraints: Relations | None = None,
        loss: Cost | None = None,
        equation_loss: Cost | None = None,
        penalty: Penalty | None = None,
        prior: Mapping[Any, tuple[ArrayLike, ArrayLike]] | None = None,
        strict: bool = True,
    ) -> Fit:
        """Estimate the parameters, and the true values of the variables.

        Parameters
        ----------
        data
            A mapping of arrays, a pandas, polars or pyarrow table, an xarray data set or a
            structured array; or a list of them, for several records of one system. NaN, null and
            masked values are missing.
        sigma
            variable → standard deviation: a number, an array, a column's name, ``Relative(cv)``
            or ``ESTIMATE``; or for counts, ``Poisson()``. A variable left out, or a 0, is exact. A
            tuple of variables as key shares one level.
        equation_sigma
            The same for the errors of the equations: one value, or a mapping from their numbers.
            It is 0 by default, and ``ESTIMATE`` if no other error is given.
        time
            The column that is the clock: numbers, dates or their text; or several, such as
            ``["year", "month"]``. Rows are put in its order, and for a lagged model holes become
            gaps. False says that the rows are consecutive as they stand, whatever their clock.
        by
            The column, or columns, of labels. Rows with one label form one record.
        columns
            variable → column, where the header is not the variable's name.
        correlation
            ``{("x", "y"): rho}`` within a sample, or ``{(0, 1): rho}`` between equations.
            ``ESTIMATE`` may stand for a rho, or by itself for those of all the equations.
        covariance
            ``{"y": C}`` or ``{("x", "y"): Cxy}`` across samples, dense or sparse.
        below, above
            output → a mask, or its column's name. Where that is true, the reading is known only to
            lie below, or above, the value in the table.
        absolute_sigma
            If False, the errors are right only up to one common factor, which is estimated.
        weights
            ``Weights``, in place of the sigmas, correlations and covariances.
        initial
            The samples before the record: None (unknown), 0, or variable → values, oldest first.
            ``"stationary"`` starts a stable linear recursion in its stationary law.
        hold
            The inputs of differential equations that keep each value until the next. The others
            are straight lines between their samples.
        criterion
            ``"auto"``, ``"xls"``, ``"jmap"``, ``"ml"``, ``"debiased"``, ``"ls"``, ``"tls"`` or
            ``"stls"``. The default is XLS, with its bias removed where it has one.
        solver
            ``"auto"``, ``"newton"``, ``"acm"``, ``"cvxpy"``, or ``Newton``, ``ACM`` or ``Convex``.
        start
            parameter or variable → value. Starts are otherwise found automatically.
        fixed
            parameter → value.
        normalize
            Parameters to hold to unit Euclidean norm, for a homogeneous model.
        real
            Parameters that stay real although some columns are complex.
        constraints
            Convex relations on parameters or true values, such as ``"0 <= b <= 1"``; or a function
            from a mapping of cvxpy variables to a list of cvxpy constraints.
        loss, equation_loss
            ``Huber(k)``, ``StudentT(df)``, ``L1()`` or ``Loss(formula)``, on the standardised
            measurement errors or equation errors.
        penalty
            A convex term to add to the cost, in the same forms as ``constraints``.
        prior
            parameter → (value, sigma) of an earlier measurement, which counts as one more row.
        strict
            If False, a fit that did not converge is returned instead of raised.

        Raises
        ------
        ModelError, DataError, IdentifiabilityError, InfeasibleError, ConvergenceError
        """
        options = Options._make(_pick_options(locals()))
        records = read_records([self.spec], data, options, time, by)
        if self.spec.dynamics:
            from xlsmodel.continuous.result import fit_continuous

            return fit_continuous(self.spec, records, strict)
        tables, options, listed, reading = records
        return fitted(prepare(self.spec, tables, options), listed, strict, reading, tables)

    @quietly
    def fit_many(
        self,
        tables: Data | Mapping[Any, TableLike],
        sigma: Sigmas | None = None,
        equation_sigma: Sigma | Sigmas | None = None,
        *,
        time: Time | None = None,
        by: Headers | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        **options: Any,
    ) -> Fits:
        """Independent fits, side by side. One bad table spoils no other.

        Parameters
        ----------
        tables
            A list of tables, a mapping from labels to tables, a mapping of 2-D arrays with one
            row for each fit, or one table to be split with ``by``.
        by
            The column, or columns, of labels. Rows with one label make one fit.
        n_jobs
            The number of joblib workers. The results do not depend on it.
        progress
            Whether a long run shows a progress bar.
        sigma, equation_sigma, time, **options
            As in ``fit``.
        """
        if self.spec.dynamics:
            from xlsmodel.continuous.many import fit_many
        else:
            from xlsmodel.results.many import fit_many

        options |= {"sigma": sigma, "equation_sigma": equation_sigma}
        return fit_many(self.spec, tables, options, n_jobs, progress, time, by)

    @quietly
    def simulate(
        self,
        params: Parameters,
        n_or_inputs: int | Sequence[int] | Data,
        sigma: Sigmas | None = None,
        equation_sigma: Sigma | Sigmas | None = None,
        *,
        time: Time | None = None,
        by: Headers | None = None,
        correlation: Values | None = None,
        covariance: Covariances | None = None,
        initial: Initial | None = None,
        hold: Names | None = None,
        truth: Values | None = None,
        limits: Limits | None = None,
        rng: Seed | None = None,
    ) -> Simulation:
        """Draw a record from the model: ``data`` as measured, and its ``truth``.

        Parameters
        ----------
        params
            parameter → true value.
        n_or_inputs
            The number of samples, or a table of the inputs' true values. For differential
            equations it is a table, with the times.
        sigma, equation_sigma, time, by, correlation, covariance, initial, hold
            As in ``fit``. The data, like any ``truth``, are in the order of time.
        truth
            variable → true values, for variables that the equations are not to generate.
        limits
            variable → (low, high), with None for an open side. A reading beyond one is reported
            as that limit, and marked in a column such as ``y_below`` or ``y_above``.
        rng
            A seed or a ``numpy.random.Generator``.
        """
        from xlsmodel.simulation.limits import with_limits
        from xlsmodel.simulation.simulate import simulate

        options = Options(sigma, equation_sigma, None, correlation, covariance, initial=initial)
        options = with_limits(options, limits)._replace(hold=hold)
        if self.spec.dynamics:
            from xlsmodel.continuous import simulation

            read = simulation.read_experiment(self.spec, n_or_inputs, options, time, by)
            drawn, reading = simulation.drawn_for(self.spec, params, read, truth, rng), read.reading
        else:
            design, options, reading = self._design(n_or_inputs, options, time, by)
            drawn = simulate(self.spec, params, design, options, truth, rng)
        for k, record in enumerate(drawn.data if isinstance(drawn.data, list) else [drawn.data]):
            reading.add_columns(k, record)
        return drawn

    def cramer_rao(
        self,
        params: Parameters,
        n_or_inputs: int | Sequence[int] | Data,
        sigma: Sigmas | None = None,
        equation_sigma: Sigma | Sigmas | None = None,
        *,
        time: Time | None = None,
        by: Headers | None = None,
        correlation: Values | None = None,
        covariance: Covariances | None = None,
        initial: Initial | None = None,
        hold: Names | None = None,
        truth: Values | None = None,
        fixed: Names | None = None,
        real: Names | None = None,
    ) -> Bound:
        """The least ``stderr`` and ``cov`` that an experiment would allow an unbiased estimator.

        The experiment is the one that ``simulate`` draws for the same arguments. ``fixed`` names
        the parameters that would be known, and ``real`` is as in ``fit``.

        Examples
        --------
        >>> mean = Model("y = m", parameters="m")
        >>> round(mean.cramer_rao({"m": 5}, 100, sigma={"y": 2}).stderr["m"], 6)
        0.2
        """
        from xlsmodel.bounds.bound import cramer_rao

        options = Options(sigma, equation_sigma, None, correlation, covariance, initial=initial)
        options = options._replace(real=real, hold=hold)
        if self.spec.dynamics:
            from xlsmodel.continuous import bound

            return bound.cramer_rao(self.spec, params, n_or_inputs, options, truth, fixed, time, by)
        design, options, _ = self._design(n_or_inputs, options, time, by)
        return cramer_rao(self.spec, params, design, options, truth, fixed)

    def _require_rows(self, method: str) -> None:
        if self.spec.dynamics:
            raise ModelError(
                f"{method} needs the rows of a model, and those of differential equations depend "
                "on a grid that each fit chooses. Write a recursion with a step of your own."
            )

    def _design(
        self, n_or_inputs: Any, options: Options, time: Time | None, by: Headers | None
    ) -> tuple[object, Options, Reading]:
        """The lengths of an experiment as they are, or its tables read as records."""
        records = n_or_inputs if isinstance(n_or_inputs, list | tuple) else [n_or_inputs]
        if not any(map(is_table, records)):
            return n_or_inputs, options, AS_GIVEN
        tables, options, listed, reading = read_records([self.spec], n_or_inputs, options, time, by)
        return tables if listed else tables[0], options, reading

    def __str__(self) -> str:
        return as_text(self.spec)

    def __repr__(self) -> str:
        spec = self.spec
        roles = {
            "parameters": spec.parameters,
            "known": sorted(spec.known & spec.measured),
            "latent": sorted(spec.hidden),
            "noise": [*spec.noise_numbers],
            "groups": spec.groups.columns,
        }
        arguments = "".join(
            f", {role}={' '.join(names)!r}" for role, names in roles.items() if names
        )
        defined = {each.name for each in spec.statements if each.is_definition}
        if shapes := {n: shape for n, shape in spec.glossary.shapes.items() if n not in defined}:
            arguments += f", shapes={shapes!r}"
        if functions := spec.glossary.functions:
            supplied = {name: handle.supplied.function for name, handle in functions.items()}
            arguments += f", functions={supplied!r}"
        return f"Model({str(self)!r}{arguments})"

    def _repr_latex_(self) -> str:
        return f"$${as_latex(self.spec)}$$"
