"""
A Helmert transformation between two surveys
============================================

A laser scanner and a total station have measured the same twelve targets, each in its own frame
and each with errors. What shift, scale and rotation take one frame to the other?
"""

# %%
# The targets
# -----------

import matplotlib.pyplot as plt
import numpy as np
import sympy
from scipy.spatial.transform import Rotation

import xlsmodel as xm

rng = np.random.default_rng(0)
targets = rng.uniform([-40, -40, 0], [40, 40, 15], (12, 3))
rotation = Rotation.from_euler("xyz", [0.02, -0.01, 2.1])
scanned = targets + rng.normal(0, 0.004, (12, 3))
surveyed = [451200, 5411300, 310] + 0.9996 * rotation.apply(targets) + rng.normal(0, 0.002, (12, 3))
table = dict(zip("xyzENH", np.hstack([scanned, surveyed]).T, strict=True))

# %%
# The model
# ---------
# One sympy matrix holds the three equations. The rotation is large, and still needs no start.

parameters = *shift, scale, roll, pitch, yaw = sympy.symbols("E0 N0 H0 scale roll pitch yaw")
turn = sympy.rot_ccw_axis3(yaw) * sympy.rot_ccw_axis2(pitch) * sympy.rot_ccw_axis1(roll)
source, target = sympy.Matrix(sympy.symbols("x y z")), sympy.Matrix(sympy.symbols("E N H"))
model = xm.Model(target - sympy.Matrix(shift) - scale * turn * source, parameters)

fit = model.fit(table, sigma={("x", "y", "z"): 0.004, ("E", "N", "H"): 0.002})
print(fit.summary())

# %%
# The corrections
# ---------------
# Each target is corrected in both frames. These are the corrections to the scan, in plan.

figure, ax = plt.subplots(layout="constrained")
arrows = ax.quiver(table["x"], table["y"], fit.adjustments["x"], fit.adjustments["y"], color="C0")
ax.quiverkey(arrows, 0.8, 0.94, 0.005, "5 mm", labelpos="E")
ax.plot(table["x"], table["y"], "k^")
ax.set(xlabel="x (m)", ylabel="y (m)", aspect="equal", xlim=(-55, 55), ylim=(-55, 55))
plt.show()
