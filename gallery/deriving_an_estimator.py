"""
Deriving an estimator
=====================

What is the best line through points that have errors in both coordinates? Given the equation and
two symbols for the errors, ``derive`` answers with a formula: Deming's regression.
"""

# %%
# The formulas
# ------------
# The cost is the sum of squared residuals over ``sy**2 + b**2*sx**2``. The slope in that
# denominator is all that sets it apart from ordinary least squares.
import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

line = xm.Model("y = a + b*x", parameters="a b")
derivation = line.derive(sigma={"x": "sx", "y": "sy"})
print(derivation)

# %%
# The formula and the fit agree
# -----------------------------
rng = np.random.default_rng(7)
truth = np.linspace(0, 5, 30)
x = truth + rng.normal(0, 0.8, 30)
y = 1 + 1.5 * truth + rng.normal(0, 0.5, 30)

formula = derivation.closed_form["b"]
slope = derivation.evaluate(formula, {"x": x, "y": y, "sx": 0.8, "sy": 0.5})
fit = line.fit({"x": x, "y": y}, sigma={"x": 0.8, "y": 0.5})
print(f"formula {slope:.8f}, fit {fit.params['b']:.8f}")

# %%
# What the formula shows
# ----------------------
# The slope depends only on the ratio of the two errors. It runs from the regression of y on x,
# which is too flat here, to the regression of x on y.
ratios = np.geomspace(0.03, 30, 19)
slopes = [derivation.evaluate(formula, {"x": x, "y": y, "sx": r, "sy": 1}) for r in ratios]

_, ax = plt.subplots(layout="constrained")
ax.semilogx(ratios, slopes, label="the derived formula")
ax.errorbar(
    0.8 / 0.5, fit.params["b"], fit.stderr["b"], fmt="o", label="the fit, ± 1 standard error"
)
ax.axhline(1.5, color="gray", linestyle=":", label="the true slope")
ax.set(xlabel="assumed sx / sy", ylabel="slope")
ax.legend()
plt.show()
