"""Exact equations among noisy data. Listed costs are the best known, so lower ones pass."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import xlsmodel as xm
from tests.reference.cases import assert_digits, family


def assert_at_least_as_good(fit, listed, measured, presumed, window, weight=1.0, equations=1):
    """The cost is no higher, and true: the presumed records lie that far off and lose rank."""
    assert fit.cost <= listed * (1 + 1e-8)
    distance = sum(
        np.nansum(weight * (a - b) ** 2) for a, b in zip(measured, presumed, strict=True)
    )
    assert_digits(distance, fit.cost, 6)
    windows = [sliding_window_view(record, window, axis=0) for record in presumed]
    hankel = np.vstack([rows.reshape(len(rows), -1) for rows in windows])
    singular = np.linalg.svd(hankel[:, ~np.isnan(hankel).any(axis=0)], compute_uv=False)
    assert singular[-equations] < 1e-8 * singular[0]


WINDOWS = {
    "daisy-dryer-eiv": 6,
    "daisy-exchanger-eiv": 3,
    "slra-16-sines": 33,
    "slra-block-hankel": 3,
    "slra-deconvolution": 2,
    "slra-sine": 3,
}
EQUATIONS = {
    "slra-16-sines": ["y[t+32] = " + " + ".join(f"b{i}*y[t+{i}]" for i in range(32))],
    "slra-block-hankel": [
        f"w{i}[t+2] = "
        + " + ".join(f"b{6 * i + 3 * k + j}*w{j}[t+{k}]" for k in range(2) for j in range(3))
        for i in range(3)
    ],
}


@family("noisy records")
def test_noisy_records(case):
    table = case.table()
    if case.name.startswith("daisy"):
        table -= table.mean()
    names = [name for name in table if name != "record"]
    records = [rows for _, rows in table.groupby(table.get("record", np.zeros(len(table))))]
    equations = EQUATIONS.get(case.name, case.equations)
    fit = case.model(equations).fit(records, sigma=dict.fromkeys(names, 1.0))
    measured = [record[names].to_numpy() for record in records]
    presumed = [np.column_stack([fit.presumed[n][k] for n in names]) for k in range(len(records))]
    assert_at_least_as_good(
        fit, case.cost, measured, presumed, WINDOWS[case.name], equations=len(equations)
    )
    if case.name in ("slra-sine", "slra-deconvolution", "daisy-exchanger-eiv"):
        assert_digits(fit.params, case.estimates, 5)


@pytest.mark.parametrize("weighted", [True, False], ids=["frobenius", "unit weights"])
@family("hankel")
def test_the_nearest_hankel_matrix(case, weighted):
    table = case.table()
    weight = table["w"].to_numpy() if weighted else 1.0
    listed = case.cost if weighted else case.facts["with_unit_weights"]["cost"]
    fit = case.model().fit(table, sigma={"y": weight**-0.5})
    measured, presumed = [table["y"].to_numpy()], [fit.presumed["y"]]
    assert_at_least_as_good(fit, listed, measured, presumed, len(fit.params) + 1, weight)


@family("unstructured")
def test_two_right_hand_sides(case):
    table = case.table()
    noisy = ["y0", "y1"] if case.name == "slra-ls" else table.columns
    fit = case.model().fit(table, sigma=dict.fromkeys(noisy, 1.0))
    assert_digits(fit.params, case.estimates, 6)
    assert_digits(fit.cost, case.cost, 9)


@family("common divisor")
def test_an_approximate_common_divisor(case):
    table, names, degree = case.table(), list(case.start), len(case.recomputed["divisor"])
    divisor = [*names[:degree], "1"]
    equations = [
        f"{polynomial}[{power}] = "
        + " + ".join(
            f"{divisor[power - k]}*{factor[k]}" for k in range(2) if 0 <= power - k <= degree
        )
        for polynomial, factor in [("p", names[-4:-2]), ("q", names[-2:])]
        for power in range(len(table))
    ]
    fit = xm.Model(equations, parameters=names).fit(table, sigma={"p": 1, "q": 1}, start=case.start)
    corrected = {f"{name}[{k}]": fit.presumed[name][k] for name in "pq" for k in range(len(table))}
    assert_digits(corrected, case.recomputed["corrected"], 7)
    assert_digits(fit.params, case.recomputed["divisor"], 6)
    assert_digits(fit.cost, case.cost, 7)
