"""
An isochron with correlated errors
==================================

Minerals from one rock lie on a line of ⁸⁷Sr/⁸⁶Sr against ⁸⁷Rb/⁸⁶Sr, whose slope grows with the
rock's age. Both ratios share the same measured denominator, so their errors are correlated. How old
is the rock?
"""

# %%
# Twelve analyses
# ---------------
# Each has its own standard errors and its own correlation, as columns of the table.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

decay = 1.3972e-5  # of ⁸⁷Rb, in a million years
true_age = 1200.0

rng = np.random.default_rng(3)
parent = np.linspace(0.3, 3.0, 12)
table = {
    "x_err": rng.uniform(0.04, 0.10, 12),
    "y_err": rng.uniform(0.0015, 0.003, 12),
    "rho": rng.uniform(0.6, 0.9, 12),
}
shared, own = rng.normal(size=(2, 12))
table["x"] = parent + table["x_err"] * shared
table["y"] = 0.704 + np.expm1(decay * true_age) * parent
table["y"] += table["y_err"] * (table["rho"] * shared + np.sqrt(1 - table["rho"] ** 2) * own)

# %%
# York's line
# -----------
# An MSWD near one says that the analytical errors explain all the scatter, as an isochron requires.

model = xm.Model("y = initial + slope*x", parameters="initial slope")
fit = model.fit(table, sigma={"x": "x_err", "y": "y_err"}, correlation={("x", "y"): "rho"})
print(fit.summary())

age = fit.derived(f"log(1 + slope) / {decay}")
print(f"\nAge: {age.value:.0f} +/- {age.stderr:.0f} million years (true: {true_age:.0f})")

line, residuals = fit.plot()
line.set_ylabel("⁸⁷Sr/⁸⁶Sr")
residuals.set_xlabel("⁸⁷Rb/⁸⁶Sr")
plt.show()
