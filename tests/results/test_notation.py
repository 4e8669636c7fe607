"""Rounding, format specifications and LaTeX, against the ``uncertainties`` package and by hand."""

from decimal import Decimal

import numpy as np
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from uncertainties import ufloat

import xlsmodel as xm
from xlsmodel.results.derived import Estimate
from xlsmodel.results.reports.latex import tabular
from xlsmodel.results.reports.notation import rounded, rounded_alike

FIVE = {"x": [-2, -1, 0, 1, 2], "y": [1, 3, 4, 8, 9]}
ESTIMATES = given(st.floats(-1e6, 1e6), st.floats(1, 10), st.integers(-30, 30))


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (5.4799, 0.2950, "5.48"),
        (1.23456, 0.0996, "1.23"),
        (-0.001, 0.3, "0.00"),
        (12345.6, 230, "12350"),
        (6.02214e23, 1.2e20, "6.0221e+23"),
        (1.6021e-19, 3e-22, "1.6021e-19"),
        (1 - 2.345j, 0.5, "1.00-2.35j"),
        (0.001005 + 1.3e-5j, 1.5e-5, "0.001005+0.000013j"),
        (1 / 3, 0, "0.333333"),
        (1 / 3, np.nan, "0.333333"),
    ],
)
def test_rounding(value, error, text):
    assert rounded(value, error) == text


@settings(derandomize=True, deadline=None)
@ESTIMATES
def test_a_row_has_one_notation_and_loses_at_most_a_twentieth_of_the_error(ratio, digits, power):
    error = digits * 10.0**power
    row = [ratio * error, error, (ratio - 2) * error, (ratio + 2) * error]
    cells = rounded_alike(row, error)
    assert len({"e" in cell for cell in cells}) == 1
    for number, cell in zip(row, cells, strict=True):
        assert abs(float(cell) - number) <= 0.0503 * error
        assert len(Decimal(cell).as_tuple().digits) <= 12


@settings(derandomize=True, deadline=None)
@ESTIMATES
def test_digits_of_the_error_are_those_of_the_uncertainties_package(ratio, digits, power):
    error = digits * 10.0**power
    for form in (".1u", ".2u", ".3u"):
        texts = (format(kind(ratio * error, error), form) for kind in (ufloat, estimate))
        peer, own = map(pair_in, texts)
        assert own == pytest.approx(peer, abs=1.01 * 10.0 ** (power + 1 - int(form[1])), rel=0)
        assert own[1] == pytest.approx(float(f"{error:.{int(form[1]) - 1}e}"), abs=0)


def estimate(value, error):
    return Estimate(value, error, None)


def pair_in(text):
    numbers, _, exponent = text.partition("e")
    return [float(f"{n.strip('() ')}e{exponent or 0}") for n in numbers.split("+/-")]


@pytest.mark.parametrize(
    ("value", "error", "form", "text"),
    [
        (1.23456, 0.0567, ".3f", "1.235 +/- 0.057"),
        (1.23456, 0.0567, "+.1e", "+1.2e+00 +/- 5.7e-02"),
        (1.23456, 0.0567, ".3g", "1.23 +/- 0.0567"),
        (1.23456, 0.0567, ".1u", "1.23 +/- 0.06"),
        (1.23456, 0.0567, "S", "1.235(57)"),
        (1.23456, 0.0567, "*<12.1uS", "1.23(6)*****"),
        (123.456, 5.67, "S", "123.5(5.7)"),
        (0.1234, 0.0567, ".0%L", r"12\% \pm 6\%"),
        (12345.6, 78, ",.0f", "12,346 +/- 78"),
        (6.67430e-11, 1.5e-15, "S", "6.67430(15)e-11"),
        (6.67430e-11, 1.5e-15, "L", r"(6.67430 \pm 0.00015) \times 10^{-11}"),
        (6.67430e-11, 1.5e-15, "P", "(6.67430 ± 0.00015)×10⁻¹¹"),
        (1 - 2j, 0.3 + 0.4j, ".1f", "(1.0-2.0j) +/- 0.5"),
        (2.0, np.nan, "u", "2 +/- nan"),
        (np.array([1.0, 2]), np.array([0.1, 0.25]), "S", "[1.00(10), 2.00(25)]"),
        (1.5, 0.25, "", "<Estimate 1.5 +/- 0.25>"),
    ],
)
def test_format_specifications(value, error, form, text):
    assert format(estimate(value, error), form) == text


@pytest.mark.parametrize("form", ["d", ".0u", ".2fS", "99999999999", ".2f please"])
def test_a_wrong_format_is_refused(form):
    with pytest.raises(xm.ModelError, match="is no format for an estimate"):
        format(estimate(1.0, 0.1), form)


def test_the_table_in_latex():
    # Least squares gives 5 ± 1/√5 and 2.1 ± 1/√10, and 90% reaches 1.645 errors.
    model = xm.Model("y = alpha + 1e7*k_on*x", "alpha k_on")
    expected = r"""\begin{tabular}{lrrr}
\hline
 & estimate & std. error & 90\% interval \\
\hline
$\alpha$ & $5.00$ & $0.45$ & $4.26$ to $5.74$ \\
$k_{\mathrm{on}}$ & $2.10 \times 10^{-7}$ & $3.2 \times 10^{-8}$ & $1.58 \times 10^{-7}$ to """
    assert model.fit(FIVE, {"y": 1}).summary(0.9).latex().startswith(expected)


@pytest.mark.parametrize(
    ("name", "latex"),
    [
        ("R0", "$R_{0}$"),
        ("λ", r"$\lambda$"),
        ("kcal", r"$\mathit{kcal}$"),
        ("A1[0, 2]", "$A_{1, 0, 2}$"),
        ("Vm[5% & $x_1]", r"$\mathit{Vm}$ {[}5\% \& \$x\_1{]}"),
        (r"\input{a}", r"\textbackslash{}input\{a\}"),
        ("*a^b\n\nc", r"{*}a\textasciicircum{}b c"),
    ],
)
def test_names_in_latex(name, latex):
    assert tabular([("", "estimate"), (name, "1")], [name]).splitlines()[4] == rf"{latex} & $1$ \\"


def test_a_name_from_sympy_is_no_command():
    x, y, b = *sympy.symbols("x y"), sympy.Symbol(r"\bye")
    assert r"\textbackslash{}bye &" in xm.Model(sympy.Eq(y, b * x), [b]).fit(FIVE).summary().latex()
