from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import finecast as fc
from examples import box_study
from finecast.fitting.link.chain import Posterior
from finecast.fitting.link.likelihood import Likelihood
from finecast.fitting.link.tilt import Tilting


def with_tilt(evidence, tilt):
    return replace(evidence, links=tuple(replace(link, tilt=tilt) for link in evidence.links))


@pytest.mark.parametrize("paired", [True, False])
def test_its_energy_is_the_one_likelihoods_and_its_gradient_is_right(paired):
    linked = fc.fit(box_study(paired=paired)).linked
    plain = with_tilt(linked.evidence, 1.0)
    tilting, gaps = Tilting(linked.prior, plain.differences, plain.x, np.arange(12)), []
    for position in np.random.default_rng(0).normal(0, 0.5, (3, tilting.posterior.size + 4)):
        energy, gradient = tilting.energy(position)
        numeric = approx_fprime(position, lambda at: tilting.energy(at)[0], 1e-6)
        np.testing.assert_allclose(gradient, numeric, atol=2e-3, rtol=1e-3)
        likelihood = Likelihood.of(with_tilt(plain, tilting.tilt(position)).differences, 12, 12)
        gaps.append(
            energy - Posterior(linked.prior, likelihood).energy(position[:-4])[0] - position[-4:] @ position[-4:] / 2
        )
    # What a tilt does to the coarse error that unpaired runs pass on is left out.
    assert np.ptp(gaps) < (1e-4 if paired else 0.05)


def test_it_finds_the_input_that_the_coarse_simulator_treats_badly():
    def simulator(inputs, level):
        x = np.array([*inputs.values()])
        return {f"y{j}": np.sin(x + j).sum() + 0.3 * (level == "fine") * np.sin(3 * x[2] + j) for j in range(3)}

    study = fc.Study(dict.fromkeys("abcde", (-1, 1)))
    study.run(simulator, study.sample(60), "coarse")
    study.run(simulator, study.sample(16), study.levels)
    tilt = fc.fit(study).linked.evidence.links[0].tilt
    assert tilt[2] > 3 * np.delete(tilt, 2).max()
