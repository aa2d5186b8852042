"""Learning the form of one output's process from its runs: its terms, its kernel and its directions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.stats import norm

from finecast.arrays import RESOLUTION, Floats, Ints, digest, evenly
from finecast.data.pairing import first_at_place
from finecast.emulation.directions import Directions, Search
from finecast.emulation.formulas import describe
from finecast.emulation.hyperparameters import by_likelihood, by_variogram
from finecast.emulation.kernels import AnyKernel, Compound
from finecast.emulation.likelihood import LEARNING_RUNS, Restricted
from finecast.emulation.process import MAX_PROCESS_RUNS, Process
from finecast.emulation.sharing import shared_out
from finecast.emulation.trends import CoefficientPrior, Terms, residuals, select_terms

MAX_SELECTION_RUNS = 5000
FOLDS, DIRECTION_FOLDS = 10, 4
# Up to this many runs, terms and length scales fit the runs themselves, and only learning them again shows it.
FEW_RUNS = 100
# With fewer runs for each input than this, some term fits by chance. Terms must then cut the error to this share.
RUNS_PER_INPUT, WORTH_TERMS = 2, 0.35
WORTH_DIRECTIONS, TRIAL_RUNS = 0.95, 150
# Terms stay out of the mean unless, alone, they leave less than this times the error of a process without them.
NEAR_RIVAL = 1.5
# A nugget below this share of the covariance's trace is lost in rounding.
ROUNDING = 4e-15
NO_TERMS = Terms.of([])


@dataclass(frozen=True)
class Form:
    """What the user fixes of one output's emulator.

    `inputs` are those that it may use, and `covariances` the candidates by formula. `directions` is "use", "try" or "".
    A `quick` one has its terms in the mean, and no warp.
    """

    inputs: Ints
    terms: Terms | None = None
    prior: CoefficientPrior | None = None
    residual: str = "likelihood"
    covariances: Mapping[str, AnyKernel] = field(default_factory=dict)
    directions: str = ""
    quick: bool = False

    @property
    def key(self) -> str:
        terms = self.terms and self.terms.factors, self.terms is None
        # Coefficients only sway the choice among candidates.
        prior = (self.prior.mean, self.prior.precision) if self.prior and len(self.covariances) > 1 else ()
        return digest(self.inputs, *terms, *prior, self.residual, list(self.covariances), self.directions, self.quick)


@dataclass(frozen=True)
class Lesson:
    """`terms` describe the output, and `mean_terms` are those that its process uses. The rest is as in `Process`."""

    terms: Terms
    mean_terms: Terms
    kernel: AnyKernel
    learnt: float | None = None
    checked: Floats | None = None

    def process(self, x: Floats, y: Floats, prior: CoefficientPrior | None = None, noisy: bool = False) -> Process:
        prior = prior or CoefficientPrior.flat(self.mean_terms)
        kernel = replace(self.kernel, nugget=max(self.kernel.nugget, ROUNDING * self.kernel.variance(x).sum()))
        return Process(x, y, self.mean_terms, prior, kernel, noisy, learnt=self.learnt)


def learn(x: Floats, y: Floats, form: Form) -> Lesson:
    if len(form.covariances) > 1:
        candidates = [replace(form, covariances=dict([pair])) for pair in form.covariances.items()]
        return _cross_validated(x, y, candidates)
    rows = evenly(len(y), MAX_SELECTION_RUNS)
    terms = select_terms(x[rows], y[rows], form.inputs) if form.terms is None else form.terms
    if form.directions == "use" and (found := _in_directions(x, y, terms, form.inputs, np.inf)):
        return found
    free = (form.terms is None or not len(terms)) and form.residual == "likelihood"
    few = len(y) < RUNS_PER_INPUT * len(form.inputs)
    if free and not (few or form.covariances or form.quick):
        lesson = _most_accurate(x[rows], y[rows], terms, form.inputs)
    else:
        lesson = _with_terms(x[rows], y[rows], terms, form)
    if free and few:
        kernel = _with_terms(x, y, NO_TERMS, form).kernel if len(terms) else lesson.kernel
        # Most of its length scales stay as the prior left them.
        squares = kernel.relevance**2
        bare = Lesson(terms, NO_TERMS, kernel, float(squares.sum() ** 2 / (squares @ squares)))
        lesson = lesson if _error(x, y, lesson) < WORTH_TERMS * _error(x, y, bare) else bare
    if form.directions == "try":
        return _in_directions(x, y, terms, form.inputs, WORTH_DIRECTIONS * _error(x, y, lesson)) or lesson
    return lesson


def _most_accurate(x: Floats, y: Floats, terms: Terms, inputs: Ints) -> Lesson:
    """Terms that were chosen by the runs mostly stiffen a process, unless the output is all but a polynomial."""
    bare, basis = by_likelihood(x, np.ones((len(y), 1)), y, inputs, may_warp=True), terms.basis(x)
    is_near = len(terms) and residuals(basis, y).std() < NEAR_RIVAL * bare.error
    if is_near and (full := by_likelihood(x, basis, y, inputs)).error < bare.error:
        return Lesson(terms, terms, full.kernel, full.learnt)
    return Lesson(terms, NO_TERMS, bare.kernel, bare.learnt)


def _with_terms(x: Floats, y: Floats, terms: Terms, form: Form) -> Lesson:
    basis = terms.basis(x)
    if form.residual == "variogram":
        # The paper's residual is over the trend's inputs; a likelihood can weigh every input for itself.
        return Lesson(terms, terms, by_variogram(x, basis, y, terms.active if len(terms) else form.inputs))
    for template in form.covariances.values():
        return Lesson(terms, terms, Restricted.of(_within(template, form.inputs), x, basis, y).mode())
    found = by_likelihood(x, basis, y, form.inputs)
    return Lesson(terms, terms, found.kernel, found.learnt)


def _within(kernel: AnyKernel, inputs: Ints) -> AnyKernel:
    factors = tuple(
        own if own.view else replace(own, weights=own.weights * np.isin(np.arange(len(own.weights)), inputs))
        for own in kernel.factors
    )
    return replace(kernel, factors=factors) if isinstance(kernel, Compound) else factors[0]


def _conditioned(x: Floats, y: Floats, lesson: Lesson, prior: CoefficientPrior | None = None) -> Process:
    rows = evenly(len(y), MAX_PROCESS_RUNS)
    return lesson.process(x[rows], y[rows], prior, noisy=len(np.unique(first_at_place(x))) < len(x))


def _error(x: Floats, y: Floats, lesson: Lesson) -> float:
    return float(np.sqrt(np.mean(_conditioned(x, y, lesson).solution.held_out_errors ** 2)))


def _cross_validated(x: Floats, y: Floats, forms: Sequence[Form]) -> Lesson:
    """The candidate with the least held-out CRPS."""
    lessons, scores = [learn(x, y, form) for form in forms], []
    for form, lesson in zip(forms, lessons, strict=True):
        process = _conditioned(x, y, lesson, form.prior)
        actual, (mean, variance) = process.y, process.held_out()
        if len(y) <= FEW_RUNS:
            mean, variance = by_folds(x, y, form)
        scores.append(normal_crps(actual, mean, variance).mean())
    return lessons[int(np.argmin(scores))]


def normal_crps(actual: Floats, mean: Floats, variance: Floats) -> Floats:
    sd = np.sqrt(variance + RESOLUTION**2)
    z = (actual - mean) / sd
    return sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)


def settled(form: Form, kernel: AnyKernel) -> Form:
    """With only the candidate that this kernel was learnt from."""

    names = [str(i) for i in range(len(kernel.relevance))]
    same = [
        pair
        for pair in form.covariances.items()
        if describe(_within(pair[1], form.inputs), names) == describe(kernel, names)
    ]
    return replace(form, covariances=dict(same[:1]) or form.covariances)


def by_folds(x: Floats, y: Floats, form: Form) -> Floats:
    """The mean and variance of each run, under a process that was learnt afresh without its fold."""
    points, place = np.unique(first_at_place(x), return_inverse=True)
    noisy = len(points) < len(x)
    # Repeats go together, unless that would leave too few points to learn from.
    found, folds = np.empty((2, len(y))), (place if len(points) > 3 else np.arange(len(y))) % FOLDS
    for left in (folds == fold for fold in np.unique(folds)):
        process = learn(x[~left], y[~left], form).process(x[~left], y[~left], form.prior, noisy)
        found[:, left] = process.evaluate(x[left])[:2]
    return found


def relearnt(x: Floats, y: Floats, forms: Sequence[Form]) -> Floats:
    """`by_folds` for several outputs, over `(2, run, output)`."""
    found, present = np.full((2, *y.shape), np.nan), np.isfinite(y.T)
    tasks = [partial(by_folds, x[present[j]], y[present[j], j], form) for j, form in enumerate(forms)]
    for j, own in enumerate(shared_out(tasks, len(x))):
        found[:, present[j], j] = own
    return found


def _in_directions(x: Floats, y: Floats, terms: Terms, inputs: Ints, rival: float) -> Lesson | None:
    """None unless its error is below `rival`. Directions fit their own runs, so the errors come from other ones."""

    def along(directions: Directions, rows: Ints, most: int) -> Lesson:
        rows = rows[evenly(len(rows), most)]
        z = directions(x[rows])
        kernel = by_likelihood(z, np.ones((len(rows), 1)), y[rows], np.arange(z.shape[1])).kernel
        return Lesson(terms, NO_TERMS, replace(kernel, view=directions), 0)

    used, errors, searches = evenly(len(y), MAX_PROCESS_RUNS), np.full(len(y), np.nan), []
    folds = np.unique(first_at_place(x[used]), return_inverse=True)[1] % DIRECTION_FOLDS
    for fold in range(DIRECTION_FOLDS):
        kept, left, search = used[folds != fold], used[folds == fold], Search.start(inputs, fold)
        lesson = along(search.run(x[kept], y[kept]), kept, TRIAL_RUNS)
        errors[left] = y[left] - lesson.process(x[kept], y[kept]).expect(x[left])[0]
        searches.append((np.mean(errors[left] ** 2), search))
        # One search may miss what the others find, so it takes two failures to give up early.
        if fold and min(error for error, _ in searches) > rival**2:
            return None
    if np.nanmean(errors**2) > rival**2:
        return None
    directions = min(searches, key=lambda pair: pair[0])[1].run(x[used], y[used])
    return replace(along(directions, used, LEARNING_RUNS), checked=errors)
