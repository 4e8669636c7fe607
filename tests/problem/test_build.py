"""What is cached between fits holds no number and no option of an earlier one."""

import cProfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import xlsmodel as xm
from xlsmodel.errors import DataError
from xlsmodel.problem.build import build_problem
from xlsmodel.problem.input.tables import read_table
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import read_columns

LINE = xm.models.line()
X = np.arange(20.0)
DATA = {"x": X, "y": 1 + 2 * X + np.sin(X)}


def problem_of(data, **options):
    tables = [read_table(data)]
    columns = read_columns(LINE.spec, tables)
    return build_problem(LINE.spec, columns, tables, Options(**options)).problem


def test_the_default_errors_follow_the_loss_and_the_gaps_of_each_fit():
    plain = problem_of(DATA).noise
    assert problem_of(DATA, equation_loss=xm.Huber()).noise.losses
    assert problem_of(DATA | {"y": np.where(X == 3, np.nan, X)}).noise.free
    assert problem_of(DATA).noise is plain
    assert not plain.losses and not plain.free


def test_sigmas_of_zero_leave_the_default_errors():
    assert problem_of(DATA, sigma={"y": 0}).noise is problem_of(DATA).noise


def test_a_small_frame_is_copied_and_its_index_is_checked():
    frame = pd.DataFrame(DATA, index=np.arange(20)[::-1])
    values = problem_of(frame).values
    frame.iloc[0, 0] = 7.0
    assert_array_equal(values["x"], [X])
    with pytest.raises(DataError, match="different indexes"):
        problem_of(frame, sigma={"y": pd.Series(1 + X)})


def test_a_small_fit_is_set_up_in_few_calls():
    sigma = {"x": 1 + X, "y": 2 + X}
    problem_of(DATA, sigma=sigma)
    profile = cProfile.Profile()
    profile.runcall(problem_of, DATA, sigma=sigma)
    assert sum(entry.callcount for entry in profile.getstats()) < 230
