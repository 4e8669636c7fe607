"""What an exported estimator is to do."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from xlsmodel.arrays import LARGEST_ERROR
from xlsmodel.blocks import Key, error_key
from xlsmodel.errors import DataError, ModelError
from xlsmodel.export.scope import Gaps, require_parameters, require_plain_equations, served_kernel
from xlsmodel.problem.build import on_parts, pairing_for, parameter_values
from xlsmodel.problem.input.aliases import spelt_out
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import require_names
from xlsmodel.problem.uncertainties import ESTIMATE, Uncertainties, describe, with_default_levels
from xlsmodel.problem.white import reaching_back
from xlsmodel.symbolic.complex_pairs import Pairing, pair_up
from xlsmodel.symbolic.kernel import Kernel, Roles
from xlsmodel.symbolic.names import names_of, split_name
from xlsmodel.symbolic.spec import Spec


class Recipe(NamedTuple):
    """The ``model`` is as written; all else is in the real numbers that the ``pairing`` gives it.

    ``sigma`` has a number or a column's name for each variable and equation that has errors, to
    be multiplied by any entry of ``gains``. Either one unknown variance may scale them all, or
    ``levels`` list those that each one scales. A ``noise`` term is a variable that reads zero, so
    its own equation is not among the ``titles`` of those that the code holds. The ``kernel`` has
    derivatives in the variables with errors, and in any whose gaps are to be filled.
    """

    model: Spec
    pairing: Pairing
    kernel: Kernel
    titles: dict[int, str]
    noise: frozenset[str]
    sigma: dict[Key, float | str]
    gains: Mapping[Key, float]
    relative: frozenset[Key]
    is_scale_unknown: bool
    levels: dict[str, list[Key]]
    gaps: dict[str, Gaps]
    fixed: dict[str, float]
    start: dict[str, float]

    @property
    def hidden(self) -> frozenset[str]:
        """The variables with no readings."""
        return self.kernel.spec.latent - self.noise

    @property
    def is_complex(self) -> bool:
        """Whether the model holds complex numbers in pairs."""
        return any(len(parts) == 2 for parts in self.pairing.parts.values())

    @property
    def has_closed_rows(self) -> bool:
        """Whether it is one static equation whose true values follow from each row's misfit."""
        spec, (first, *others) = self.kernel.spec, self.titles
        is_plain = spec.is_static and not (others or self.hidden or self.levels or self.relative)
        return is_plain and self.kernel.linear_in_data and spec.equations[first].shifts[0] == 0

    @property
    def has_many_minima(self) -> bool:
        """Whether parameters act on hidden values, or on noisy ones in an exact recursion.

        The cost of a moving average falls without end beyond the minimum that is wanted.
        """
        spec, coupled = self.kernel.spec, self.kernel.coupled
        is_exact = any(error_key(number) not in self.sigma for number in self.titles)
        is_rough = self.hidden or (spec.is_lagged and is_exact and coupled & self.sigma.keys())
        return bool(is_rough) and not coupled & self.noise


def make_recipe(model: Spec, options: Options, complex_data: object) -> Recipe:
    require_plain_equations(model)
    options = spelt_out(model, options)
    fixed, start = (parameter_values(model, getattr(options, n), n) for n in ("fixed", "start"))
    pairing = pairing_for(model, _complex(model, complex_data), options.real, fixed | start)
    spec, fixed, start = pairing.spec, pairing.split(fixed), pairing.split(start)

    terms = model.noise_numbers | reaching_back(model)
    titles = {
        part: f"the {kind} part of " * (len(pairing.of(number)) == 2) + model.title(number)
        for number in range(len(model.equations))
        if number not in terms.values()
        for part, kind in zip(pairing.of(number), ("real", "imaginary"), strict=False)
    }
    written = _errors(model, options, terms)
    errors = on_parts(written, pairing)
    if not (sigma := _sizes(errors)):
        raise ModelError("the equations and the measurements are all exact. Give a sigma.")
    names: dict[Key, str] = {error_key(n): model.title(n) for n in range(len(model.equations))}
    levels = {
        ", ".join(names.get(key, str(key)) for key in keys): [*parts]
        for keys, parts in zip(written.levels, errors.levels, strict=True)
    }
    is_scale_unknown = not errors.absolute or [*map(set, levels.values())] == [{*sigma}]

    noise = frozenset(part for name in terms for part in pairing.of(name))
    roles = Roles(spec.latent | spec.variable_set.intersection(sigma), frozenset(fixed))
    kernel, gaps = served_kernel(model, pairing, roles, noise, titles)
    require_parameters(kernel, [name for name, value in fixed.items() if value])
    return Recipe(
        model,
        pairing,
        kernel,
        titles,
        noise,
        sigma,
        errors.gains,
        errors.relative.intersection(sigma),
        is_scale_unknown,
        {} if is_scale_unknown else levels,
        gaps,
        {name: float(value.real) for name, value in fixed.items()},
        {name: float(value.real) for name, value in start.items()},
    )


def _complex(model: Spec, given: object) -> set[str]:
    """The complex columns. Unless they are given, they are the outputs of complex equations."""
    if given is not None:
        entries = [
            [n for n in model.variables if split_name(n)[0] == b] or [b] for b in names_of(given)
        ]
        names = tuple(name for each in entries for name in each)
        return {*require_names(names, model.measured, "complex_data", "measured variable")}
    parts = pair_up(model, frozenset()).parts if model.is_complex else {}
    outputs = (each.output for n, each in enumerate(model.equations) if len(parts.get(n, ())) == 2)
    return {slot.variable for slot in outputs if slot and slot.variable in model.measured}


def _errors(model: Spec, options: Options, terms: Mapping[str, int]) -> Uncertainties:
    """With the defaults of a fit, and the errors of each term's equation as the term's own."""
    errors, may_default = describe(model, options), options.equation_sigma is None
    if model.noise:
        errors = with_default_levels(model, errors, options, may_default)
    if may_default and not _sizes(errors):
        errors = describe(model, options._replace(equation_sigma=ESTIMATE))
    own: dict[Key, Key] = {error_key(number): name for name, number in terms.items()}
    return errors._replace(
        sigma={own.get(key, key): value for key, value in errors.sigma.items()},
        levels=tuple(tuple(own.get(key, key) for key in level) for level in errors.levels),
    )


def _sizes(errors: Uncertainties) -> dict[Key, float | str]:
    """Those that are not zero."""
    if errors.counted:
        raise ModelError(
            "counts are fitted by their own likelihood, and exported code minimises the XLS cost. "
            "Give a sigma in place of xm.Poisson()."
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
