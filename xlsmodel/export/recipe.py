"""What an exported estimator is to do, or the reason why there can be none."""

from __future__ import annotations

import math
from collections import Counter
from numbers import Real
from typing import Literal, NamedTuple

from xlsmodel.arrays import LARGEST_ERROR
from xlsmodel.blocks import Key, error_key
from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.export.expressions import ONLY_REAL
from xlsmodel.problem.build import parameter_values
from xlsmodel.problem.input.aliases import spelt_out
from xlsmodel.problem.options import Options
from xlsmodel.problem.uncertainties import ESTIMATE, Uncertainties, describe
from xlsmodel.problem.white import reaching_back
from xlsmodel.symbolic.calls import Call
from xlsmodel.symbolic.graph.nodes import ancestry
from xlsmodel.symbolic.kernel import Kernel, Roles, build_kernel
from xlsmodel.symbolic.linearity import require_linear_in_data, require_pseudo_linear
from xlsmodel.symbolic.spec import Spec

# What becomes of a gap: the rows that read it are left out, or its true value is an unknown.
Gaps = Literal["dropped", "filled", "refused"]

_LAGGED = "Exported code serves rows that share errors only if the model is pseudo-linear."
_SHIFTED = "For exported code, give each shifted series as a column, and write no index."


class Recipe(NamedTuple):
    """``sigma`` has a number or a column's name for each variable and equation that has errors.

    Either one unknown variance may scale them all, or ``levels`` list those that each one scales.
    The ``kernel`` has derivatives in those variables, and in any whose gaps are to be filled.
    """

    kernel: Kernel
    sigma: dict[Key, float | str]
    is_scale_unknown: bool
    levels: list[list[Key]]
    gaps: dict[str, Gaps]
    fixed: dict[str, float]
    start: dict[str, float]

    @property
    def has_closed_rows(self) -> bool:
        """Whether it is one static equation whose true values follow from each row's misfit."""
        spec = self.kernel.spec
        is_single = len(spec.equations) == 1 and spec.is_static and not (spec.latent or self.levels)
        return is_single and self.kernel.linear_in_data and spec.equations[0].shifts[0] == 0

    @property
    def has_many_minima(self) -> bool:
        """Whether parameters act on hidden values, or on noisy ones in an exact recursion."""
        spec, coupled = self.kernel.spec, self.kernel.coupled
        is_exact = any(error_key(number) not in self.sigma for number in spec.written)
        return bool(spec.latent or (spec.is_lagged and is_exact and coupled & self.sigma.keys()))


def make_recipe(spec: Spec, options: Options) -> Recipe:
    _require_plain_equations(spec)
    options = spelt_out(spec, options)
    errors = describe(spec, options)
    if not _sizes(errors) and options.equation_sigma is None:
        errors = describe(spec, options._replace(equation_sigma=ESTIMATE))
    sigma = _sizes(errors)
    if not sigma:
        raise ModelError("the equations and the measurements are all exact. Give a sigma.")
    levels = [own for level in errors.levels if (own := [key for key in level if key in sigma])]
    is_scale_unknown = not errors.absolute or [*map(set, levels)] == [{*sigma}]
    fixed, start = (_numbers(spec, getattr(options, name), name) for name in ("fixed", "start"))
    noisy = spec.latent | spec.variable_set.intersection(sigma)
    kernel, gaps = _kernel(spec, Roles(noisy, frozenset(fixed)))
    if not kernel.free:
        raise ModelError("the model has no free parameter, so there is nothing to estimate.")
    anchors = frozenset(name for name, value in fixed.items() if value)
    if names := sorted(build_kernel(spec, Roles(noisy, anchors)).scalable - {*fixed}):
        raise ModelError(
            f"the model is homogeneous: with {listed(names)} all zero, it fits any data. Set its "
            f"scale with fixed={{{names[0]!r}: 1}}."
        )
    for binding in kernel.bindings:
        parts = binding.template.parts
        if parts[-1].is_complex or any(n.is_complex and n.operation in ONLY_REAL for n in parts):
            raise ModelError(
                "exported code is for real equations, and these are complex. Write the real and "
                "the imaginary part as an equation each, with re() and im()."
            )
    return Recipe(
        kernel, sigma, is_scale_unknown, [] if is_scale_unknown else levels, gaps, fixed, start
    )


def _require_plain_equations(spec: Spec) -> None:
    if spec.groups.of:
        raise ModelError(
            f"{listed(spec.groups.of)} would have an entry for each label, and the labels are not "
            "known until there are data. Export the model of one group, or use fit."
        )
    if names := sorted(spec.noise | reaching_back(spec).keys()):
        raise ModelError(
            f"a model with the noise {listed(names)} needs its likelihood, and exported code "
            "minimises the XLS cost. Use fit; or if the noise only adds, give it as equation_sigma."
        )
    if spec.is_free_form or not all(equation.slots for equation in spec.equations):
        raise ModelError(
            "exported code serves equations that run along the rows of a table, but this model "
            "has one that reads single samples, or none."
        )
    for number, equation in enumerate(spec.equations):
        for call in equation.residual.atoms(Call):
            raise ModelError(
                f"{spec.title(number)} calls your function {call.args[0]}, which exported code "
                "cannot hold. Write it as a formula, or give its values as a column."
            )


def _sizes(errors: Uncertainties) -> dict[Key, float | str]:
    """Those that are not zero."""
    if errors.counted:
        raise ModelError(
            "counts are fitted by their own likelihood, and exported code minimises the XLS cost. "
            "Give a sigma in place of xm.Poisson()."
        )
    if errors.relative:
        raise ModelError(
            "a relative error changes its weight as the fit goes on, and exported code minimises "
            "the XLS cost for given weights. Name a column of sigmas, or fit the logarithm."
        )
    sizes: dict[Key, float | str] = {}
    for key, given in errors.sigma.items():
        if isinstance(given, str):
            sizes[key] = str(given)
        elif not isinstance(given, Real):
            raise DataError(
                f"for exported code, the sigma of {key} is one number or a column's name, and not "
                f"a {type(given).__name__}: the code is to serve any table."
            )
        elif 1 / LARGEST_ERROR <= float(given) <= LARGEST_ERROR:
            sizes[key] = float(given)
        elif given:
            raise DataError(
                f"the sigma of {key} is {float(given):g}, but must be 0 or lie between "
                f"{1 / LARGEST_ERROR:g} and {LARGEST_ERROR:g}."
            )
    return sizes


def _numbers(spec: Spec, given: object, argument: str) -> dict[str, float]:
    values = parameter_values(spec, given, argument)
    for name, value in values.items():
        if isinstance(value, complex) or not math.isfinite(value):
            raise DataError(f"{argument} gives {name} the value {value}, but needs a real number.")
    return {name: float(value) for name, value in values.items()}


def _kernel(spec: Spec, roles: Roles) -> tuple[Kernel, dict[str, Gaps]]:
    """With gaps treated as a fit treats them, or else refused."""
    uses = Counter(slot.variable for equation in spec.equations for slot in equation.slots)
    if spec.is_lagged:
        is_shared = spec.latent or any(uses[name] > 1 for name in roles.uncertain)
        require = require_pseudo_linear if is_shared else require_linear_in_data
        require(build_kernel(spec, roles), _LAGGED if is_shared else _SHIFTED)

    if _has_corner(build_kernel(spec, roles)):
        raise ModelError(
            "a noisy or latent variable meets a corner or a jump, on which exported code cannot "
            "settle its true values. Round it off, as with expit, or use fit."
        )

    def is_lost(name: str) -> bool:
        if name in spec.known or (uses[name] == 1 and name not in spec.latent):
            return True
        alone = build_kernel(spec, roles._replace(uncertain=frozenset([name])))
        return not (name in roles.uncertain | spec.outputs or alone.linear_in_data)

    gaps: dict[str, Gaps] = {n: "dropped" if is_lost(n) else "filled" for n in spec.variables}
    exact = {name for name in gaps if gaps[name] == "filled"} - roles.uncertain
    kernel = build_kernel(spec, roles._replace(uncertain=roles.uncertain | exact))
    if _has_corner(kernel) or (spec.is_lagged and not kernel.linear_in_data):
        return build_kernel(spec, roles), gaps | dict.fromkeys(exact, "refused")
    return kernel, gaps


def _has_corner(kernel: Kernel) -> bool:
    """Whether a slope in the uncertain variables has a jump."""
    curvatures = (n for binding in kernel.bindings for n in binding.template.data_hessian.values())
    return any(node.operation.endswith("impulse") for node in ancestry(curvatures))
