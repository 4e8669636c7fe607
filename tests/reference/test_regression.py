"""Lines and curves with errors in one coordinate or in several."""

import numpy as np
import sympy

import xlsmodel as xm
from tests.reference.cases import assert_answer, assert_digits, family, linearized_stderr


def given_errors(case):
    """The arguments of ``fit`` that describe the case's errors."""
    table = case.table()
    if case.name == "deming-arsenate":
        return {"sigma": {"aas": "se_aas", "aes": "se_aes"}}
    if case.name in ("iso28037-gmr", "iso28037-ggmr"):
        names = "xy" if case.name == "iso28037-ggmr" else "y"
        return {"covariance": {name: case.table(f"cov_{name}.csv").to_numpy() for name in names}}
    if "wx" in table:
        return {"sigma": {"x": table["wx"] ** -0.5, "y": table["wy"] ** -0.5}}
    if "cov_xy" in table:
        sx, sy = table["var_x"] ** 0.5, table["var_y"] ** 0.5
        return {"sigma": {"x": sx, "y": sy}, "correlation": {("x", "y"): table["cov_xy"] / sx / sy}}
    if case.facts["noise"].startswith("x exact"):
        return {"sigma": {"y": "sy"}}
    correlation = {("x", "y"): "rho"} if "rho" in table else None
    return {"sigma": {"x": "sx", "y": "sy"}, "correlation": correlation}


@family("given errors")
def test_given_errors(case):
    fit = case.model().fit(case.table(), start=case.start, **given_errors(case))
    assert_answer(fit, case, scaled=False)
    assert_digits(fit.mswd, case.cost / case.dof, 6)
    if case.facts.get("expected_cov_b0_b1"):
        printed = case.facts["expected_cov_b0_b1"]
        assert abs(fit.covariance("linearized")[0, 1] - printed) < 5e-5


@family("given errors")
def test_errors_given_up_to_a_factor(case):
    errors = given_errors(case)
    fit = case.model().fit(case.table(), start=case.start, absolute_sigma=False, **errors)
    assert_answer(fit, case, scaled=True)


@family("common error")
def test_a_common_unknown_error(case):
    table = case.table()
    noisy = "y" if case.facts["noise"].startswith("x exact") else tuple(table.columns)
    fit = case.model().fit(table, sigma={noisy: xm.ESTIMATE}, start=case.start, criterion="xls")
    assert_answer(fit, case, scaled=True)


@family("multiresponse")
def test_two_correlated_responses(case):
    power = "(2*pi*x*exp(-b2))**b3"
    real, imaginary = f"(1 + {power}*cos(pi*b3/2))", f"({power}*sin(pi*b3/2))"
    radius = f"(b0 - b1)*({real}**2 + {imaginary}**2)**(-b4/2)"
    angle = f"b4*atan2({imaginary}, {real})"
    model = case.model([f"y1 = b1 + {radius}*cos({angle})", f"y2 = {radius}*sin({angle})"])
    table = case.table()
    table.loc[table["use_y"] == 0, ["y1", "y2"]] = np.nan
    cov = np.linalg.inv(case.table("weight_y.csv"))
    s1, s2 = np.sqrt(np.diag(cov))
    fit = model.fit(
        table,
        sigma={"x": "sx", "y1": s1, "y2": s2},
        correlation={("y1", "y2"): cov[0, 1] / s1 / s2},
        start={**case.start, "x": (table["x"] + table["dx_start"]).to_numpy()},
        criterion="xls",
    )
    assert_digits(fit.params, case.estimates, 6)
    assert_digits(linearized_stderr(fit), case.stderr(scaled=False), 5)
    assert_digits(fit.cost, case.cost, 6)
    assert fit.dof == 2 * table["use_y"].sum() - 5  # ODRPACK counts rows, not equations


@family("helmert")
def test_a_similarity_transformation(case):
    b = sympy.symbols("b:7")
    rotation = sympy.rot_ccw_axis3(b[6]) * sympy.rot_ccw_axis2(b[5]) * sympy.rot_ccw_axis1(b[4])
    source, target = sympy.Matrix(sympy.symbols("x y z")), sympy.Matrix(sympy.symbols("X Y Z"))
    model = xm.Model(target - sympy.Matrix(b[:3]) - b[3] * rotation * source, parameters=b)
    fit = model.fit(case.table(), sigma={tuple("xyzXYZ"): xm.ESTIMATE}, start=case.start)
    assert_digits(fit.params, case.estimates, 6)
    assert_digits(fit.params["b3"] - 1, case.estimates["b3"] - 1, 5)
    assert_digits(fit.cost, case.cost, 6)
    assert fit.dof == case.dof
