"""Many outputs whose differences follow the paper's link, with known u, v and c."""

import numpy as np
import pandas as pd

import finecast as fc

INPUTS = ["x1", "x2", "x3", "x4"]


class Family:
    """Each coarse output is linear in the inputs, with sd near 1, so its terms `g` are known without a fit."""

    def __init__(self, outputs, seed=0):
        rng = np.random.default_rng(seed)
        self.names = [f"y{j}" for j in range(outputs)]
        slopes = rng.standard_normal((outputs, len(INPUTS)))
        self.slopes = slopes * np.sqrt(3) / np.linalg.norm(slopes, axis=1, keepdims=True)
        self.coarse_x = self.empty().sample(60)
        self.scale = (self.coarse_x.to_numpy() @ self.slopes.T).std(axis=0)

    def empty(self):
        return fc.Study(dict.fromkeys(INPUTS, (-1, 1)))

    def runs(self, points, differences=0):
        values = points.to_numpy() @ self.slopes.T + differences
        return pd.concat([points.reset_index(drop=True), pd.DataFrame(values, columns=self.names)], axis=1)

    def differences(self, points, u, v, c, rng):
        """`u` is in the outputs' units squared. The multipliers are the offset, the four terms and `r0`."""
        rho = rng.multivariate_normal(np.zeros(6), (v - c) * np.eye(6) + c, len(self.names), method="eigh")
        effects = points.to_numpy() @ (self.slopes * rho[:, 1:5]).T
        return rho[:, 0] * self.scale + effects + np.sqrt(u) * rng.standard_normal(effects.shape)

    def study(self, points=None, differences=0):
        study = self.empty()
        study.add_runs(self.runs(self.coarse_x), "coarse")
        if points is not None:
            study.add_runs(self.runs(points), "coarse")
            study.add_runs(self.runs(points, differences), "fine")
        return study
