"""
Quickstart: the sunspot cycle
=============================

Each year's sunspot number follows from the two before it, but only roughly, and the counts are
themselves imprecise. How long is the cycle, once both kinds of error are allowed for?
"""

# %%
# Declare the model
# -----------------

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("y[t] = c + a1*y[t-1] + a2*y[t-2]", parameters="c a1 a2")
print(model.explain())

# %%
# See its structure
# -----------------
# The equations are :math:`(A_0 + \sum_n x_n A_n)\,v(\theta) = 0`, with one matrix for each sample.
# Four samples give two rows.

form = model.compile(4)
print(f"\nv = {list(form.v)}")
for number, sample in enumerate(["constant", *form.x]):
    print(f"A{number} = {form.A[number].toarray().astype(int).tolist()}   ({sample})")

# %%
# Fit three centuries of counts
# -----------------------------
# The paper's alternating method (ACM) and Newton's method minimise the same cost. Both work on a
# banded matrix, so their time is linear in the length of the record.

folder = Path(__file__).parent if "__file__" in globals() else Path()
record = np.genfromtxt(folder / "data" / "sunspots.csv", delimiter=",", names=True)
data = {"year": record["year"], "y": record["sunspots"]}
errors = {"sigma": {"y": 4.0}, "equation_sigma": 15.0}

by_acm = model.fit(data, **errors, criterion="xls", solver="acm")
by_newton = model.fit(data, **errors, criterion="xls", solver="newton")
print()
for each in (by_acm, by_newton):
    print(f"{each.solver:>6}: {each.theta.round(4)} in {len(each.history) - 1} iterations")
print(f"\n{by_newton.summary()}")

# %%
# Remove the bias
# ---------------
# The report owns up to a bias, which XLS has on a noisy recursion. The default criterion has none.

fit = model.fit(data, **errors)
period = fit.derived("2*pi / acos(a1 / (2*sqrt(-a2)))")
print(f"\n{fit.summary()}")
print(f"\nThe cycle lasts {period.value:.1f} +/- {period.stderr:.1f} years.")

series, residuals = fit.plot()
series.set_ylabel("sunspot number")
plt.show()
