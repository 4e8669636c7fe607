"""The ways to spell a model, and the laws of error that are not normal, crossed with the rest."""

import contextlib
import pickle
from functools import cache

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import xlsmodel as xm
from tests.test_crossing import (
    ERRORS,
    KINDS,
    NEVER_REFUSED,
    SLOW_USES,
    USES,
    check_equations,
    drawn,
    flat,
    measure,
    model_of,
    records,
)

# Each is its kind's model. The parameters a and b may be the entries of p.
SPELLINGS = {
    "static": [
        {"equations": "y = p @ [1, x]; a := p[0]; b := p[1]", "shapes": {"p": 2}},
        {"equations": "y = where(x > -9, a + b*x, a + x*b)"},
    ],
    "lagged": [{"equations": {"step": "d := y[t] - b*x[t]; d[t] = a*y[t-1]"}}],
    "system": [{"equations": "[y, z] = [[a, 0], [0, b]] @ [x, y] + [0, a]"}],
    "latent": [{"equations": {"state": "s[t] = a*s[t-1] + b*x[t]", "seen": "y[t] = s[t]"}}],
    "nonlinear": [{"equations": "y = b*f(a*x)", "functions": {"f": np.exp}}],
}


@cache
def respelt(kind, place):
    arguments = SPELLINGS[kind][place]
    parameters = "p" if "shapes" in arguments else "a b"
    return xm.Model(parameters=parameters, latent=KINDS[kind].latent, **arguments)


def outcome(model, data, options):
    try:
        return model.fit(data, **options)
    except xm.XLSError as refusal:
        return type(refusal)


def use_all(fit, data, slow_use):
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).cov, fit.cov)
    for name, use in (*USES.items(), (slow_use, SLOW_USES[slow_use])):
        with contextlib.suppress(*[] if name in NEVER_REFUSED else [xm.XLSError]):
            use(fit, data)
    pyplot.close("all")


@pytest.mark.parametrize("seed", range(12))
def test_a_spelling_changes_no_answer(seed):
    _, shape, errors, extras, slow_use, _ = drawn(seed)
    kind = [*SPELLINGS][seed % len(SPELLINGS)]
    model = respelt(kind, seed % len(SPELLINGS[kind]))
    if "a" not in model.parameters:  # only constraints and penalties can read a definition
        extras.pop("fixed", None)
    data, options = measure(kind, shape, np.random.default_rng(seed)), ERRORS[errors] | extras
    plain, fit = outcome(model_of(kind), data, options), outcome(model, data, options)
    if isinstance(plain, type):
        assert fit is plain
        return
    assert (fit.criterion, fit.dof) == (plain.criterion, plain.dof)
    np.testing.assert_allclose(fit.theta, plain.theta, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(fit.cov, plain.cov, rtol=1e-2, atol=1e-8)
    use_all(fit, data, slow_use)


def as_counts(table, rng):
    return table | {
        "y": np.where(np.isnan(table["y"]), np.nan, rng.poisson(abs(np.nan_to_num(table["y"]))))
    }


def limited(table, rng):
    limit = np.nanquantile(table["y"], 0.3)
    return table | {"y": np.maximum(table["y"], limit), "low": table["y"] < limit}


def log_chances_of_counts(fit, table, means):
    return stats.poisson.logpmf(table["y"], np.maximum(means, 0))


def log_chances_with_limits(fit, table, means):
    law = stats.norm(means, fit.equation_sigma[0])
    return np.where(table["low"], law.logcdf(table["y"]), law.logpdf(table["y"]))


LAWS = {
    "counts": (as_counts, {"sigma": {"y": xm.Poisson()}}, log_chances_of_counts),
    "limits": (limited, {"below": {"y": "low"}}, log_chances_with_limits),
    "loss": (
        lambda table, rng: table,
        {"sigma": {"y": 0.1}, "loss": xm.Loss("log(1 + e**2)")},
        None,
    ),
}
EXTRAS = [
    {},
    {"fixed": {"a": 0.4}},
    {"constraints": "a <= 0.4"},
    {"constraints": "a + b == 2"},
    {"prior": {"b": (2.0, 0.5)}},
]


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_a_law_goes_with_gaps_records_and_knowledge(law, seed):
    convert, errors, log_chances = LAWS[law]
    kinds = ["static", "nonlinear", "lagged"][: 2 if law == "limits" else 3]
    kind, shape = kinds[seed % len(kinds)], ["plain", "gaps", "records"][seed // 2 % 3]
    rng, extras = np.random.default_rng(seed), EXTRAS[seed % len(EXTRAS)]
    data = measure(kind, shape, rng)
    tables = [convert(table, rng) for table in (data if shape == "records" else [data])]
    data = tables if shape == "records" else tables[0]
    fit = model_of(kind).fit(data, **errors, **extras)
    check_equations(fit, kind, tables, extras)
    if log_chances and kind != "lagged" and fit.loglike is not None:
        curves = [-KINDS[kind].residuals(**fit.params, x=table["x"], y=0)[0] for table in tables]
        chances = flat([log_chances(fit, *pair) for pair in zip(tables, curves, strict=True)])
        assert fit.loglike == pytest.approx(np.nansum(chances), abs=1e-4)
    assert len(records(fit.presumed["y"])) == len(tables)
    use_all(fit, data, [*SLOW_USES][seed % len(SLOW_USES)])
