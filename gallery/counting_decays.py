"""
A half-life from few counts
===========================

A counter watches a weak source die away into the background, ten seconds at a time. Late in the
run, many intervals hold no count at all. What is the half-life?
"""

# %%
# Two hundred intervals
# ---------------------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

decay = xm.Model("n = background + source*2**(-time/half_life)", "background source half_life")
truth = {"background": 1.2, "source": 25.0, "half_life": 153.0}
counts = {"n": xm.Poisson()}
times = {"time": np.arange(5.0, 2000, 10)}
table = decay.simulate(truth, times, counts, rng=2).data

# %%
# The likelihood of the counts
# ----------------------------
# No sigma is needed, and a zero is a reading like any other.

fit = decay.fit(table, sigma=counts)
print(fit.summary())

curve, residuals = fit.plot()
curve.set_ylabel("counts in 10 s")
residuals.set_xlabel("time (s)")

# %%
# The usual shortcut
# ------------------
# Taking the root of each reading as its sigma gives the low readings too much weight. Here that
# loses about a third of the background, and its error bar gives no warning.

roots = decay.fit(table, sigma={"n": np.sqrt(np.maximum(table["n"], 1))})
for name, true in truth.items():
    shown = (f"{each.params[name]:7.2f} +/- {each.stderr[name]:5.2f}" for each in (fit, roots))
    print("{:10}  true {:6.1f}   Poisson {}   roots {}".format(name, true, *shown))
plt.show()
