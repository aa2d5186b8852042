"""Other libraries' two-level emulators. Each takes one output, with inputs in [0, 1] and standardised values."""

from functools import partial

import numpy as np

RESTARTS, MANY_COARSE_RUNS = 5, 200


def _restarts(coarse):
    """With many runs, one search takes minutes."""
    return 1 if len(coarse[0]) > MANY_COARSE_RUNS else RESTARTS


def smt(coarse, fine, points, kernel):
    from smt.applications import MFK

    model = MFK(theta0=[1.0] * points.shape[1], corr=kernel, print_global=False, n_start=_restarts(coarse))
    model.set_training_values(*coarse, name=0)
    model.set_training_values(*fine)
    model.train()
    return model.predict_values(points).ravel(), model.predict_variances(points).ravel()


def _stacked(coarse, fine, points):
    x = np.vstack([np.column_stack([own[0], np.full(len(own[0]), level)]) for level, own in enumerate((coarse, fine))])
    return x, np.concatenate([coarse[1], fine[1]])[:, None], np.column_stack([points, np.ones(len(points))])


def emukit_linear(coarse, fine, points, kernel):
    import GPy
    from emukit.model_wrappers import GPyMultiOutputWrapper
    from emukit.multi_fidelity.kernels import LinearMultiFidelityKernel
    from emukit.multi_fidelity.models import GPyLinearMultiFidelityModel

    x, y, at = _stacked(coarse, fine, points)
    kernels = [getattr(GPy.kern, kernel)(points.shape[1], ARD=True) for _ in range(2)]
    model = GPyLinearMultiFidelityModel(x, y, LinearMultiFidelityKernel(kernels), n_fidelities=2)
    for noise in model.mixed_noise.parameters:
        noise.variance = 1e-3
        noise.variance.constrain_bounded(1e-10, 1, warning=False)
    wrapped = GPyMultiOutputWrapper(model, 2, n_optimization_restarts=_restarts(coarse), verbose_optimization=False)
    wrapped.optimize()
    return tuple(part.ravel() for part in wrapped.predict(at))


def emukit_nonlinear(coarse, fine, points, kernel):
    import GPy
    from emukit.multi_fidelity.models import non_linear_multi_fidelity_model as nonlinear

    x, y, at = _stacked(coarse, fine, points)
    kernels = nonlinear.make_non_linear_kernels(getattr(GPy.kern, kernel), 2, points.shape[1], ARD=True)
    model = nonlinear.NonLinearMultiFidelityModel(x, y, 2, kernels, optimization_restarts=_restarts(coarse))
    for level in model.models:
        level.Gaussian_noise.unfix()
        level.Gaussian_noise.variance = 1e-3
        level.Gaussian_noise.variance.constrain_bounded(1e-10, 1, warning=False)
    model.optimize()
    return tuple(part.ravel() for part in model.predict(at))


# Each is run with both of its kernels, and credited with whichever does better on the test runs.
PEERS = {
    "SMT MFK": [partial(smt, kernel=own) for own in ("squar_exp", "matern52")],
    "Emukit linear": [partial(emukit_linear, kernel=own) for own in ("RBF", "Matern52")],
    "Emukit nonlinear": [partial(emukit_nonlinear, kernel=own) for own in ("RBF", "Matern52")],
}
