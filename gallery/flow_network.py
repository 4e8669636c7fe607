"""
A flow network with a faulty meter
==================================

Ore passes through a rougher, a cleaner and a scavenger. The flow and the copper grade of all eight
streams are measured, and the books do not balance. Which instrument is wrong?
"""

# %%
# The model
# ---------
# At each node, the mass that enters must leave, and so must the copper. A copper balance
# multiplies two measurements, so the model is nonlinear. It has no parameters.

import matplotlib.pyplot as plt
import numpy as np

import xlsmodel as xm

nodes = [([1, 6, 7], [2]), ([2], [3, 4]), ([3], [5, 6]), ([4], [7, 8])]
model = xm.Model(
    [
        " = ".join(" + ".join(term.format(k) for k in side) for side in node)
        for term in ("F{0}", "F{0}*c{0}")
        for node in nodes
    ]
)

# %%
# The readings
# ------------
# Flows, in t/h, are good to 1.5%, and grades, in percent, to 2%. The meter on stream 4 reads
# 12% high.

flows = np.array([100, 130, 20, 110, 8, 12, 18, 92])
copper = np.array([220, 340, 260, 80, 200, 60, 60, 20])
names = [f"{kind}{k}" for kind in "Fc" for k in range(1, 9)]
truth = np.concatenate([flows, copper / flows])
errors = truth * np.repeat([0.015, 0.02], 8)
readings = dict(zip(names, np.random.default_rng(1).normal(truth, errors), strict=True))
readings["F4"] *= 1.12
sigma = dict(zip(names, errors, strict=True))

fit = model.fit(readings, sigma)
print(f"cost {fit.cost:.1f} on {fit.dof} degrees of freedom, p = {fit.pvalue:.1g}")

# %%
# Find the fault, and do without that meter
# -----------------------------------------
# Each adjustment is compared with its own standard deviation. With the worst reading marked as
# missing, the balances supply its value.

scores = {name: abs(float(z)) for name, z in fit.diagnose().z.items()}
faulty = max(scores, key=scores.get)
repaired = model.fit({**readings, faulty: np.nan}, sigma)
print(f"Without {faulty}: cost {repaired.cost:.1f}, p = {repaired.pvalue:.2f}")
print(
    f"{faulty} reads {readings[faulty]:.1f}, and the balances say "
    f"{repaired.presumed[faulty]:.1f} +/- {repaired.presumed_stderr[faulty]:.1f}."
)

figure, ax = plt.subplots(figsize=(7, 3.5), layout="constrained")
ax.bar(names, [scores[n] for n in names], color=["C3" if n == faulty else "C0" for n in names])
ax.set(xlabel="instrument", ylabel="standardised adjustment")
plt.show()
