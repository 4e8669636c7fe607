"""
A profile from too few measurements
===================================

Twelve broad sensors each report a weighted average of a temperature profile that we want at 80
depths. Endless profiles fit those readings exactly. Which should we report, and what can it miss?
"""

# %%
# The forward model
# -----------------
# Each row of ``A`` is one sensor's sensitivity along the depth.

import matplotlib.pyplot as plt
import numpy as np

from xlsmodel import linear

depth = np.linspace(0, 1, 80)
A = np.exp(-0.5 * ((depth - np.linspace(0.05, 0.95, 12)[:, None]) / 0.025) ** 2)
A /= A.sum(axis=1, keepdims=True)

truth = 10 + 4 * np.sin(5 * depth) + 3 * depth
sigma = 0.1
y = A @ truth + np.random.default_rng(1).normal(0, sigma, 12)

spaces = linear.subspaces(A)
print(f"The sensors see {spaces.rank} directions and are blind to {spaces.null_space.dimension}.")

# %%
# Two meanings of "smallest"
# --------------------------
# The shortest solution sags towards zero wherever no sensor looks. A norm that charges for
# curvature picks the smoothest profile, and it fits the readings just as exactly.

curvature = np.diff(np.eye(80), 2, axis=0)
shortest = linear.solve(A, y, cov=sigma**2)
smoothest = linear.solve(A, y, cov=sigma**2, norm=curvature.T @ curvature + 1e-8 * np.eye(80))

errors = {}
for name, solution in {"shortest": shortest, "smoothest": smoothest}.items():
    errors[name] = np.sqrt(np.mean((solution.x - truth) ** 2))
    print(f"{name}: root mean squared error {errors[name]:.2f}")

# %%
# What the error bars leave out
# -----------------------------
# ``stderr`` measures the noise alone. The shortest solution also lacks the part of the truth that
# lies in the null space, and no number of repeated readings would bring that back.

unseen = spaces.null_space.projector @ truth

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(7, 6), layout="constrained")
top.plot(depth, truth, "k--", label="truth")
for name, solution in {"shortest": shortest, "smoothest": smoothest}.items():
    top.plot(depth, solution.x, label=name)
    band = 2 * solution.stderr
    top.fill_between(depth, solution.x - band, solution.x + band, alpha=0.3)
top.set(ylabel="temperature (°C)")
figure.legend(loc="outside upper center", ncols=3)
bottom.plot(depth, truth - shortest.x, label="error of the shortest solution")
bottom.plot(depth, unseen, "k.", label="truth in the null space")
bottom.set(xlabel="depth (m)", ylabel="temperature (°C)")
bottom.legend()
plt.show()
