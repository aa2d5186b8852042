"""Building the emulators of a fit from prepared runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from finecast.arrays import RESOLUTION, Bools, Floats, Ints, evenly, snap
from finecast.data.ledger import Ledger
from finecast.data.runs import separate_repeats
from finecast.data.study import Study
from finecast.emulation.choice import emulate_coarse, trends_of, with_directions
from finecast.emulation.copies import copy_groups, shares
from finecast.emulation.emulator import Emulator, Memory, Single, emulate
from finecast.emulation.learning import FEW_RUNS, Form, relearnt, settled
from finecast.emulation.trends import Trend
from finecast.fitting import specification
from finecast.fitting.beliefs import Beliefs
from finecast.fitting.fit import Fit
from finecast.fitting.ladder import MAX_LINK_SIZE, MAX_LINKED_RUNS, most_linked_runs
from finecast.fitting.link.components import OTHER_OUTPUTS
from finecast.fitting.link.evidence import Evidence, principal_rotation
from finecast.fitting.link.features import OutputLink
from finecast.fitting.link.prior import VariancePrior
from finecast.fitting.one_level import OneLevel
from finecast.fitting.parts import learn_tail
from finecast.fitting.preparation import Level, Prepared
from finecast.fitting.stacked import Stacked
from finecast.messages import DataError

# With few runs, a one-level tail comes from learning this many of the outputs again without each fold.
RELEARNT_OUTPUTS = 8

RESTING_SHARE = 0.15
# Once noise is this share of the coarse emulator's squared error, a single run is a poor guide to the mean.
TELLING_NOISE = 0.25

_MEMORIES: WeakKeyDictionary[Ledger, dict[str, Memory]] = WeakKeyDictionary()


def memory_of(study: Study, subject: str) -> Memory:
    return _MEMORIES.setdefault(study.ledger, {}).setdefault(subject, Memory())


def share_memory(study: Study, copy: Study) -> None:
    """Keys are digests of the runs, so a changed copy finds just what still holds for it."""
    _MEMORIES[copy.ledger] = _MEMORIES.setdefault(study.ledger, {})


def seconds_learning(study: Study) -> float:
    return sum(own.seconds for own in _MEMORIES.get(study.ledger, {}).values())


@dataclass(frozen=True)
class Assembler:
    """Holds what every part of one fit has in common. `beliefs` has an entry for each output."""

    study: Study
    data: Prepared
    beliefs: Sequence[Beliefs]
    form: Form
    link: str
    emulator: str

    def _form(self, j: int, level: Level) -> Form:
        outputs, inputs = self.data.outputs, self.study.inputs.varying_names
        scaling = outputs.centre[j], outputs.scale[j]
        form = specification.emulator_form(self.beliefs[j], inputs, self.form, *scaling)
        runs = np.isfinite(level.y[:, j]).sum()
        if form.terms and len(form.terms) + 3 > runs:
            raise DataError(
                f"{len(form.terms)} stated terms need at least {len(form.terms) + 3} runs, "
                f"but {outputs.names[j]!r} has {runs}."
            )
        return form

    def _fine_forms(self, columns: Ints) -> list[Form]:
        """Beliefs about a linked output concern its coarse level, so they do not apply here."""
        linked, plain = self.data.linked, replace(self.form, residual="likelihood")
        forms = [plain if linked[j] else self._form(j, self.data.fine) for j in columns]
        kind = "auto" if linked.any() and self.emulator == "directions" else self.emulator
        return with_directions(self.data.fine.y[:, columns], forms, kind)

    def one_level(self, columns: Ints, tails: str, minor: Bools) -> OneLevel:
        """Emulators from the fine runs alone. `minor` outputs are checked only if there are no others."""
        x, y, forms = self.data.fine.x, snap(self.data.fine.y[:, columns]), self._fine_forms(columns)
        emulator, trends = emulate(x, y, forms, len(x), memory_of(self.study, "fine"), "Emulating the fine simulator")
        groups, found = copy_groups(y), None
        mean, variance = emulator.held_out()
        if len(x) <= FEW_RUNS and not forms[0].directions:
            leaders = np.unique(groups, return_index=True)[1]
            leaders = leaders if minor[leaders].all() else leaders[~minor[leaders]]
            chosen, found = leaders[evenly(len(leaders), RELEARNT_OUTPUTS)], np.full((2, *y.shape), np.nan)
            # A choice among candidates was made by these same folds, and is not made again within each.
            own = [settled(forms[j], emulator.processes[j].kernel) for j in chosen]
            found[:, :, chosen] = relearnt(x, y[:, chosen], own)
            (mean, variance), y, groups = found[:, :, chosen], y[:, chosen], chosen
        errors = (y - mean) / np.sqrt(variance + RESOLUTION**2)
        return OneLevel(columns, emulator, trends, learn_tail(tails, errors, shares(groups)), relearnt=found)

    def require_room(self, columns: Ints) -> None:
        if (runs := len(self.data.fine.x)) > most_linked_runs(len(columns)):
            raise DataError(
                f"The link takes at most {MAX_LINKED_RUNS:,} fine runs, and outputs × runs² up to "
                f"{MAX_LINK_SIZE:,}; this is {len(columns):,} outputs and {runs:,} runs. Fit fewer outputs at a time."
            )

    def _lowest(self, columns: Ints) -> tuple[Emulator, tuple[Trend, ...]]:
        data, memory = self.data, memory_of(self.study, "coarse")
        forms = [self._form(j, data.coarse) for j in columns]
        # Stated active inputs are checked against the runs through a process.
        stated_active = self.emulator == "auto" and any(self.beliefs[j].active is not None for j in columns)
        kind = "processes" if stated_active else self.emulator
        return emulate_coarse(data.coarse.x, data.coarse.y[:, columns], forms, data.learning, memory, kind)

    def _stacked(self, columns: Ints, lower: Fit) -> tuple[Emulator, tuple[Trend, ...]]:
        data, ours, theirs = self.data, self.data.outputs.take(columns), lower.output_map
        units = (theirs.centre - ours.centre) / ours.scale, theirs.scale / ours.scale
        stacked = Stacked(data.coarse.x, data.coarse.y[:, columns], lower, data.skips[columns], *units, ())
        names = self.study.inputs.varying_names
        forms = [specification.emulator_form(self.beliefs[j], names, self.form, 0, 1) for j in columns]
        trends = trends_of(stacked.typical[0], snap(stacked.typical[1]), forms, Memory())
        return stacked.with_terms(tuple(trend.terms for trend in trends)), trends

    def evidence(self, columns: Ints, lower: Fit | None) -> tuple[Evidence, VariancePrior]:
        """`lower` is the fit of these outputs at the levels below the fine one, if there are several."""
        data = self.data
        y0, y1, paired = (part[:, columns] for part in (data.coarse.y, data.fine.y, data.paired))
        coarse, trends = self._lowest(columns) if lower is None else self._stacked(columns, lower)
        coarse_noise, noise = separate_repeats(data.coarse.x, y0)[0], separate_repeats(data.fine.x, y1)[0]
        noisy = coarse_noise > TELLING_NOISE * pd.DataFrame((y0 - coarse.held_out()[0]) ** 2).mean().to_numpy()
        if noisy.any():
            coarse, paired[:, noisy] = coarse.without_noise(noisy), np.nan
        typical, learnt_from = coarse.typical if lower else (coarse.x[: data.learning], y0[: data.learning])
        gradients = coarse.expect(typical[evenly(len(typical), 100)])[1]
        links = tuple(
            self._output_link(j, coarse.single(i), trends[i], gradients[:, i], noise[i], noisy[i])
            for i, j in enumerate(columns)
        )
        variances = [
            specification.output_variances(self.beliefs[j], self.link, link, data.outputs.scale[j], _has_limit(y), own)
            for j, link, y, own in zip(columns, links, y0.T, coarse_noise, strict=True)
        ]
        rotation = principal_rotation(learnt_from)
        if rotation.shape[-1] == 1:
            # With one pattern among the outputs, these only repeat other components, and slow the sampler.
            variances = [{k: v for k, v in own.items() if k not in OTHER_OUTPUTS} for own in variances]
        stated = [i for i, j in enumerate(columns) if self.beliefs[j].states_variances or noise[i] or noisy[i]]
        differences = y1 - np.where(np.isnan(paired), coarse.expect(data.fine.x)[0], paired)
        prior = specification.variance_prior(variances, copy_groups(learnt_from, differences, np.array(stated)))
        return Evidence(coarse, links, prior.components, rotation, data.fine.x, y1, paired), prior

    def _output_link(
        self, j: int, process: Single, trend: Trend, gradients: Floats, noise: float, noisy_coarse: bool
    ) -> OutputLink:
        slopes = np.sqrt((gradients**2).mean(axis=0))
        weights = process.kernel.relevance
        # The difference mostly bends where the coarse residual does, or where the output moves at all.
        relevance = 0.6 * _unit(weights) ** 2 + 0.3 * _unit(slopes) ** 2
        relevance[self.form.inputs] += 0.1 / len(self.form.inputs)
        unpredicted = np.mean((process.y - process.held_out()[0]) ** 2) / trend.residual_variance
        has_runs = np.isfinite(self.data.fine.y[:, j]).any()
        return OutputLink(
            trend,
            _unit(np.sqrt(relevance)),
            max(float(np.linalg.norm(slopes)), RESOLUTION),
            float(np.clip(unpredicted, 0.01, 0.5)),
            float(noise),
            bool(has_runs and specification.leaves_offset_free(self.beliefs[j], self.link)),
            *specification.multiplier_moments(self.beliefs[j], trend, self.study.inputs.varying_names),
            bool(noisy_coarse),
            bool(self.data.skips[j]),
        )


def _has_limit(y: Floats) -> bool:
    """Whether an output rests on its least or greatest value in many runs."""
    resting = max((y == np.nanmin(y)).sum(), (y == np.nanmax(y)).sum())
    return bool(resting >= max(3, RESTING_SHARE * np.isfinite(y).sum()))


def _unit(vector: Floats) -> Floats:
    return vector / max(float(np.linalg.norm(vector)), 1e-300)
