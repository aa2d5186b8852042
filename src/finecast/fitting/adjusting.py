"""The Bayes linear fit of plain outputs in one regime, level upon level. Full Bayes starts from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from finecast.arrays import Floats, Ints, single_threaded_blas
from finecast.data.study import Study
from finecast.emulation.learning import Form
from finecast.fitting.assembly import Assembler
from finecast.fitting.beliefs import Beliefs
from finecast.fitting.conflicts import conflicts
from finecast.fitting.fit import Fit, Settings
from finecast.fitting.informativeness import uninformed_outputs
from finecast.fitting.ladder import useful_levels
from finecast.fitting.link.chain import learn_theta
from finecast.fitting.link.emulator import Linked
from finecast.fitting.link.evidence import Evidence
from finecast.fitting.link.prior import VariancePrior
from finecast.fitting.link.tilt import tilted
from finecast.fitting.preparation import Prepared, prepare
from finecast.fitting.reduction import LEADING_SCORES
from finecast.messages import DataError, listed, require_known, say


@dataclass(frozen=True)
class Adjuster:
    """What the user asked of `fc.fit`. `posterior` is a full-Bayes fit that is to give `E[θ]`."""

    settings: Settings
    beliefs: Beliefs
    posterior: Fit | None
    form: Form
    emulator: str

    def __call__(self, study: Study, outputs: list[str] | None, scores: Mapping[str, int]) -> Fit:
        """`scores` ranks those outputs that are a field's."""
        require_known("output", self.beliefs.by_output, study.outputs)
        if self.beliefs.tuned is not None:
            _require_same_outputs(self.beliefs.tuned, study)
        outputs = list(study.outputs) if outputs is None else outputs
        require_known("output", outputs, study.outputs)
        useful, notes = useful_levels(study, outputs)
        data = prepare(useful, outputs)
        for note in (notes := [*notes, *data.notes]):
            say(note)
        result = self._fitted(useful, data, [self.beliefs.about(name) for name in data.outputs.names], scores)
        for note in result.notes:
            say(note)
        return replace(result, notes=(*notes, *result.notes))

    def _fitted(self, study: Study, data: Prepared, stated: Sequence[Beliefs], scores: Mapping[str, int]) -> Fit:
        """Its notes are those that only fitting could show."""
        settings, link = replace(self.settings, levels=study.levels), self.settings.link
        assembler = Assembler(study, data, stated, self.form, link, self.emulator)
        result = Fit(study.inputs, data.outputs, data.fine_runs, settings, (), priors=self.beliefs.priors)
        with single_threaded_blas():
            alone, lower = np.flatnonzero(data.alone), None
            if len(columns := np.flatnonzero(data.linked)):
                names = [data.outputs.names[j] for j in columns]
                assembler.require_room(columns)
                if len(study.levels) > 2:
                    lower = self._lower(study, names, [stated[j] for j in columns.tolist()], scores)
                evidence, prior = assembler.evidence(columns, lower)
                linked = self._link(columns, evidence, prior, names)
                if linked.fold_theta is not None and linked.wild.any():
                    linked = self._link(columns, evidence, prior.apart(linked.wild), names)
                linked = linked.with_tail(settings.tails)
                uninformed = uninformed_outputs(linked, self.form.inputs)
                result = replace(result, linked=linked, uninformed=uninformed)
                alone = np.union1d(alone, [j for j in uninformed if _may_unlink(stated[j], link)]).astype(np.int64)
            if len(alone):
                minor = np.array([scores.get(result.outputs[j], 0) >= LEADING_SCORES for j in alone])
                result = replace(result, alone=assembler.one_level(alone, settings.tails, minor))
            return replace(result, notes=(*(lower.notes if lower else ()), *conflicts(result, stated)))

    def _link(self, columns: Ints, evidence: Evidence, prior: VariancePrior, names: list[str]) -> Linked:
        theta, folds = prior.mean(), None
        if self.settings.moments != "prior":
            evidence = tilted(evidence, prior)
            theta, folds = learn_theta(prior, evidence.differences, len(evidence.x))
        if self.posterior:
            theta = _posterior_mean(self.posterior, prior, names)
        return Linked(columns, evidence, prior, theta[None], folds)

    def _lower(self, study: Study, names: list[str], stated: list[Beliefs], scores: Mapping[str, int]) -> Fit:
        """The fit of the levels below the fine one. Of the beliefs, it takes those about the trend."""
        moments, study = "prior" if self.settings.moments == "prior" else "learnt", study.with_levels(study.levels[:-1])
        settings = replace(self.settings, method="bayes_linear", moments=moments, marginalise=True)
        adjuster = Adjuster(settings, Beliefs(), None, self.form, self.emulator)
        fit = adjuster._fitted(study, prepare(study, names), [own.of_trend() for own in stated], scores)
        if unhelped := [fit.outputs[j] for j in fit.unhelped]:
            lower, upper = study.levels[-2:]
            note = f"The level {lower!r} does not help to predict these outputs at {upper!r}: {listed(unhelped)}."
            return replace(fit, notes=(*fit.notes, note))
        return fit


def _require_same_outputs(tuned: xr.Dataset, study: Study) -> None:
    outputs = study.outputs
    require_known("output", tuned["output"].values.tolist(), outputs)
    for name, transform in tuned["transform"].to_series().fillna("").items() if "transform" in tuned else ():
        if transform != outputs[name].transform:
            raise DataError(f"{name!r} was tuned under another transform than it has here, so its u is in other units.")


def _may_unlink(beliefs: Beliefs, link: str) -> bool:
    """A link that the user named or stated is kept, however badly it does. Tuned variances are not a statement."""
    return beliefs.tuned is not None or (link == "auto" and not beliefs.states_variances)


def _posterior_mean(source: Fit, prior: VariancePrior, outputs: list[str]) -> Floats:
    """`E[θ]` over `(output, component)`, from a full-Bayes fit. Variances stated exactly stay as they are."""
    assert source.sampled is not None
    theta = source.sampled["posterior"].to_dataset()["theta"].mean(("chain", "draw"))
    require_known("output in the fit given as moments, called", outputs, theta["output"].values.tolist())
    if not set(prior.components) <= set(theta["component"].values):
        raise DataError("The fit given as moments= has another link. Use the same link= and beliefs= for both.")
    stated = theta.sel(output=outputs, component=list(prior.components)).to_numpy()
    return np.where(prior.own_sd > 0, stated, prior.median)
