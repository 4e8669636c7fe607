"""
An autoregression seen through noise
====================================

A resonance is driven by random shocks and recorded by a noisy sensor. Neither noise level is known.
Can one record give the dynamics and both levels?
"""

# %%
# The record
# ----------

import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter

import xlsmodel as xm

rng = np.random.default_rng(5)
truth = lfilter([1], [1, -1.5, 0.7], rng.normal(0, 1.0, 1000))
data = {"y": truth + rng.normal(0, 1.5, 1000)}

# %%
# Least squares leaves its mark in the residuals
# ----------------------------------------------
# The true coefficients are 1.5 and -0.7. Taking the samples as exact gives neither, and the
# diagnosis shows that something is missing from the model.

model = xm.Model("y[t] = a1*y[t-1] + a2*y[t-2]", parameters="a1 a2")
naive = model.fit(data)
print(naive, naive.diagnose(), sep="\n\n")

# %%
# Both kinds of error
# -------------------

fit = model.fit(data, sigma={"y": xm.ESTIMATE}, equation_sigma=xm.ESTIMATE)
diagnosis = fit.diagnose()
print(fit.summary(), diagnosis, sep="\n\n")

left = np.std(fit.presumed["y"] - truth)
print(f"\nThe presumed signal is off by {left:.2f}; the measurements, by 1.5.")

series, _ = fit.plot()
series.set_xlim(0, 150)
diagnosis.plot()
plt.show()
