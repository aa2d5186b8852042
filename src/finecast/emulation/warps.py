"""What frees a stationary kernel from the inputs' own axes: it bends them, mixes them, and varies its size."""

from dataclasses import dataclass

import numpy as np

from finecast.arrays import Floats, Ints


def bow(x: Floats) -> Floats:
    """A centred square, which goes on as a straight line outside the inputs' ranges."""
    inside = x.clip(-1, 1)
    return inside * (2 * x - inside) - 1 / 3


@dataclass(frozen=True)
class Warp:
    """The inputs `among` become `(x + bends * bow(x)) @ mixing`, and the sd is `exp(x @ swell)` within their ranges."""

    among: Ints
    bends: Floats
    mixing: Floats
    swell: Floats

    def __call__(self, x: Floats) -> Floats:
        moved, own = x.astype(float), x[:, self.among]
        moved[:, self.among] = (own + self.bends * bow(own)) @ self.mixing
        return moved

    def pull(self, x: Floats, gradient: Floats) -> Floats:
        """From a gradient in the moved points to one in the inputs."""
        pulled, stretch = gradient.copy(), 1 + 2 * self.bends * x[:, self.among].clip(-1, 1)
        pulled[:, self.among] = gradient[:, self.among] @ self.mixing.T * stretch
        return pulled

    def relevance(self, weights: Floats) -> Floats:
        found = weights.copy()
        found[self.among] = np.linalg.norm(self.mixing * weights[self.among], axis=1)
        return found

    def sd(self, x: Floats) -> Floats:
        return np.exp(x[:, self.among].clip(-1, 1) @ self.swell)

    def log_sd_gradient(self, x: Floats) -> Floats:
        found = np.zeros(x.shape)
        found[:, self.among] = self.swell * (np.abs(x[:, self.among]) <= 1)
        return found
