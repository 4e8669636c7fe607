"""
An oscillation through a glitching sensor
=========================================

A resonance is recorded with some noise, and one reading in twenty is wild. Each glitch spoils three
equations of an AR(2) model. Can we still find the resonance, and tell which readings were bad?
"""

# %%
# The record
# ----------

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

model = xm.Model("y[t] = a1*y[t-1] + a2*y[t-2]", parameters="a1 a2")
params = {"a1": 1.6, "a2": -0.9}
errors = {"sigma": {"y": 0.5}, "equation_sigma": 1.0}

rng = np.random.default_rng(3)
record = model.simulate(params, 400, **errors, rng=rng)
glitches = np.sort(rng.choice(400, 20, replace=False))
y = record.data["y"].copy()
y[glitches] += rng.choice([-1, 1], 20) * rng.uniform(8, 20, 20)

# %%
# Three fits
# ----------
# Least squares takes the glitches for a lack of memory. A robust loss on the equations helps
# little, because the wild values are regressors too. On the measurements, it repairs each glitch
# once, for all the equations that read it.

fits = {
    "least squares": model.fit({"y": y}),
    "Huber on the equations": model.fit({"y": y}, equation_loss=xm.Huber()),
    "Huber on the measurements": model.fit({"y": y}, **errors, loss=xm.Huber()),
}
for name, fit in fits.items():
    print(f"{name:26} a1 = {fit.params['a1']:.2f}, a2 = {fit.params['a2']:.2f}")

robust = fits["Huber on the measurements"]
print(robust.summary())

# %%
# The repaired record
# -------------------

suspects = np.flatnonzero(np.abs(robust.adjustments["y"]) > 6 * 0.5)

figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(y, ".", color="0.6", label="measured")
axes.plot(record.truth["y"], "k", linewidth=0.8, label="truth")
axes.plot(robust.presumed["y"], label="presumed")
axes.plot(suspects, y[suspects], "o", fillstyle="none", label="moved by over 6 sigma")
axes.set(xlabel="sample", ylabel="y", xlim=(0, 200))
figure.legend(loc="outside upper center", ncols=4)
plt.show()
