"""What a match means for the next step: whether another wave will help, and why a region is empty."""

import numpy as np
from scipy.special import ndtri

from finecast.arrays import Floats, evenly
from finecast.inference.errors import Errors
from finecast.inference.wave import Wave
from finecast.messages import listed

LOOKED_AT = 256
# Another wave is worth it if a perfect emulator would rule out this share of what is left.
WORTH_A_WAVE = 0.25


def next_wave(wave: Wave, x: Floats) -> str:
    """From points that are even over the region."""
    x, measured = x[evenly(len(x), LOOKED_AT)], wave.measurements
    misfit, rest = wave.misfit(x), np.diag(measured.noise + measured.systematic) + measured.least_sd**2
    share = float(np.median(misfit.sd**2 / (misfit.sd**2 + rest)))
    # What is left uncertain is drawn, since a better emulator will not give the same means.
    residual = misfit.residual + misfit.sd * np.random.default_rng(0).standard_normal(misfit.sd.shape)
    reach = max(wave.cutoff if wave.rule.order and share < 0.5 else 0, ndtri(1 - 0.005 / len(measured)))
    removable = float((residual**2 > reach**2 * rest).any(axis=1).mean())
    start = f"The emulator makes up {share:.0%} of the variance in the region"
    if removable < WORTH_A_WAVE or share < 0.05:
        return f"{start}, so another wave would change little. Calibrate or forecast, or observe more."
    coarse = float(Errors.of(wave.fit, measured.columns, x).coarse_share.mean())
    runs = "coarse runs" if coarse > 0.7 else "fine runs" if coarse < 0.3 else "runs of both levels"
    amount = "nearly all" if removable > 0.97 else f"about {removable:.0%}"
    return (
        f"{start}, and a perfect one would rule out {amount} of what is left. "
        f"Another wave should help, with more {runs} inside the region."
    )


def fault(wave: Wave, everywhere: Floats, nearest: Floats) -> tuple[tuple[str, ...], str]:
    """The outputs that empty a region, and a sentence. `nearest` are the least implausible points, in order."""
    names, best = np.array(wave.measurements.names), wave.rule.each(wave.misfit(nearest))
    misfit = wave.misfit(everywhere, rough=True)
    least = np.minimum(wave.rule.each(misfit).min(axis=0), best.min(axis=0))
    # An output is within reach if some point comes near it, or if points lie on both sides of it.
    signs = np.sign(misfit.residual)
    alone = (least > wave.cutoff) & (signs == signs[0]).all(axis=0)
    if alone.any():
        sizes, cause = np.where(alone, least, 0), "No point comes near the observed"
    else:
        always = best.min(axis=0)
        sizes, cause = always * (always >= min(wave.cutoff, 0.7 * always.max())), "No one point can match together"
    order = np.argsort(-sizes)[: max(np.count_nonzero(sizes), 1)]
    at_fault = tuple(dict.fromkeys(names[order].tolist()))
    return at_fault, (
        f"The region is empty. {cause} {listed(at_fault)}: the implausibility stays at {sizes.max():.3g}, under "
        f"{wave.description}. Check those values and their sds, allow for discrepancy, or widen the inputs' ranges."
    )
