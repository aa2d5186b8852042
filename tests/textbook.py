"""The paper's formulas as dense arrays, for one output of a small study."""

import numpy as np

from examples import box_runs, box_study

TERMS = ["a", "b", "c", "b^2", "a:c"]
STUDY = box_study(fine=9)


class Textbook:
    """Equations (9)-(24) for output `p`, from the tables and the fit's own public summaries."""

    def __init__(self, fit, u, covariance, mean=0.0):
        learnt = STUDY.runs("coarse")[:80]
        self.centre, self.scale = learnt["p"].mean(), learnt["p"].std(ddof=0)
        self.beta = np.linalg.lstsq(np.c_[np.ones(80), self.basis(learnt)], self.standard(learnt))[0][1:]
        self.link, self.u, self.V = fit.linked.evidence.links[0], u / self.scale**2, covariance
        self.mean = np.zeros(7) + mean
        self.runs = box_runs(STUDY.runs("fine")[["a", "b", "c"]], "coarse")
        self.G = self.g(self.runs)
        self.D = self.standard(STUDY.runs("fine")) - self.standard(self.runs)
        self.K = self.G @ self.V @ self.G.T + self.residual(self.runs, self.runs)

    def standard(self, runs):
        return (runs["p"].values - self.centre) / self.scale

    @staticmethod
    def scaled(runs):
        return np.c_[2 * runs["a"] - 1, np.log2(runs["b"]), runs["c"]]

    def basis(self, runs):
        a, b, c = self.scaled(runs).T
        return np.c_[a, b, c, (3 * b**2 - 1) / 2, a * c]

    def g(self, runs):
        effects = self.basis(runs) * self.beta
        return np.c_[np.ones(len(runs)), effects, self.standard(runs) - effects.sum(1)]

    def residual(self, left, right):
        gaps = (self.scaled(left)[:, None] - self.scaled(right)) * self.link.relevance
        distance2, rough = (gaps**2).sum(-1), self.link.rough_share
        r = np.sqrt(5 * distance2) / 0.5
        return self.u * ((1 - rough) * (1 + r + r**2 / 3) * np.exp(-r) + rough * (distance2 == 0))

    def adjust(self, mean, variance, cross):
        gain = cross @ np.linalg.inv(self.K)
        return mean + gain @ (self.D - self.G @ self.mean), variance - gain @ cross.T

    def fine(self, at):
        g = self.g(at)
        prior = g @ self.V @ g.T + self.residual(at, at)
        mean, covariance = self.adjust(g @ self.mean, prior, g @ self.V @ self.G.T + self.residual(at, self.runs))
        return (self.standard(at) + mean) * self.scale + self.centre, covariance * self.scale**2

    def rho(self):
        mean, covariance = self.adjust(self.mean, self.V, self.V @ self.G.T)
        return mean + (np.arange(7) > 0), covariance

    def r1(self):
        prior = self.residual(self.runs, self.runs)
        mean, covariance = self.adjust(0, prior, prior)
        return mean * self.scale, covariance * self.scale**2
