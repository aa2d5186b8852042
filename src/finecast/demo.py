"""The paper's whole strategy (its Table 1), on the reservoir simulator that ships with finecast."""

import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import finecast as fc
from finecast.messages import counted
from finecast_models import reservoir

TUNING_RUNS, NOISE = 6, 0.05
# New coarse runs inside the first match, as a share of those made before it.
COARSE_SHARE = 0.25


@dataclass
class Campaign:
    """A study as it goes through the stages. `shown` gathers the arguments of its report."""

    study: fc.Study
    threads: Executor
    tell: Callable[[str], None]
    outputs: list[str] = field(default_factory=list)
    shown: dict[str, Any] = field(default_factory=lambda: {"designs": {}})

    def fit(self, **options: Any) -> fc.Fit:
        return fc.fit(self.study, outputs=self.outputs, **options)

    def run_coarse(self, count: int, within: fc.Match | None = None) -> None:
        self.study.run(reservoir.simulate, self.study.sample(count, within=within), "coarse", executor=self.threads)

    def run_design(self, fit: fc.Fit, count: int, purpose: str, **options: Any) -> pd.DataFrame:
        self.tell(f"Choosing and making {counted(count, 'fine run')} for {purpose}")
        points = self.shown["designs"][f"{purpose.capitalize()} design"] = fc.design(
            fit, count, purpose=purpose, **options
        )
        self.study.run(reservoir.simulate, points, self.study.levels, executor=self.threads)
        return points

    def screen(self) -> None:
        screened = fc.screen(self.study)
        self.outputs, least = screened["principal"].values.tolist(), float(screened["explained"].min())
        self.tell(f"{len(self.outputs)} principal outputs explain at least {least:.0%} of each of the others")

    def tune(self, runs: int) -> fc.Fit:
        prior = self.fit()
        split = self.shown["partition"] = fc.partition(prior)
        self.tell(f"{len(split.border)} inputs form the border, and the rest {counted(len(split.blocks), 'block')}")
        self.run_design(prior, runs, "tuning")
        fit = self.fit()
        self.shown["tuning"] = fc.tune(fit)
        groups = self.shown["tuning"]["group"].to_series().value_counts()
        self.tell("The outputs are " + ", ".join(f"{count} {group}" for group, count in groups.items()))
        return fit

    def match(self, fit: fc.Fit, observed: pd.DataFrame, runs: int, coarse_runs: int) -> None:
        """A wave after the runs for calibration, and another after those for forecasting."""
        if first_runs := (runs + 1) // 2:
            points = self.run_design(fit, first_runs, "calibration", observed=observed)
            self.shown["sizes"], fit = fc.design_sizes(fit, points, observed=observed), self.fit()
        match = fc.history_match(fit, observed)
        self.tell(f"The first wave leaves {match.volume:.2g} of the inputs' distribution; adding coarse runs there")
        self.run_coarse(coarse_runs, match)
        if runs > first_runs:
            self.run_design(self.fit(within=match), runs - first_runs, "forecast", outputs=self.future)
        self.shown["match"] = fc.history_match(self.fit(within=match), observed)
        self.tell(f"The second wave leaves {self.shown['match'].volume:.2g}")

    @property
    def future(self) -> list[str]:
        return [name for name in self.outputs if name.endswith(".late")]

    def forecast(self, fits: dict[str, fc.Fit], observed: pd.DataFrame, truth: pd.Series) -> None:
        main, posteriors = next(iter(fits.values())), {}
        forecasts = {"before calibration": fc.forecast(main, self.future, draws=200, points=1024)}
        for name, fit in fits.items():
            self.tell(f"Calibrating and forecasting: {name}")
            posteriors[name] = fc.calibrate(fit, observed, within=self.shown["match"])
            forecasts[name] = fc.forecast(fit, self.future, over=posteriors[name], draws=200)
            low, high = forecasts[name]["interval"].values.T
            held = int(((low <= truth[self.future]) & (truth[self.future] <= high)).sum())
            self.tell(f"Its 95% intervals hold the true future of {held} of {len(self.future)} outputs")
        indices = fc.sensitivity(main, self.future, points=256, draws=100)
        self.shown |= {"posterior": posteriors, "forecast": forecasts, "sensitivity": indices}


def make_runs(
    coarse_runs: int, fine_runs: int, test_runs: int, seed: int, tell: Callable[[str], None]
) -> tuple[Campaign, pd.DataFrame, pd.DataFrame]:
    """The campaign after its last run, the test runs, and the observations."""
    study, unseen = (
        fc.Study(reservoir.INPUTS, reservoir.OUTPUTS[["name", "unit"]], seed=each) for each in (seed, seed + 1)
    )
    tell(f"Running the reservoir: {coarse_runs} coarse runs, and {test_runs} fine ones to test on")
    # The simulator's loops release the interpreter's lock, so threads are enough.
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        campaign = Campaign(study, threads, tell)
        campaign.run_coarse(coarse_runs)
        test = unseen.run(reservoir.simulate, unseen.sample(test_runs), "fine", executor=threads)
        campaign.screen()
        tuned = campaign.tune(min(TUNING_RUNS, fine_runs))
        tell(
            f"The first test run plays the real reservoir, whose early outputs are observed to {NOISE:.0%} of their sd"
        )
        sds = NOISE * study.runs("coarse")[campaign.outputs].drop(columns=campaign.future).std()
        observed = _observe(test.iloc[0], sds, seed)
        campaign.match(tuned, observed, max(fine_runs - TUNING_RUNS, 0), int(COARSE_SHARE * coarse_runs))
    return campaign, test, observed


def run_demo(
    folder: Path, coarse_runs: int, fine_runs: int, test_runs: int, seed: int, tell: Callable[[str], None]
) -> pd.DataFrame:
    """Emulate, tune, match, calibrate, forecast and report. Everything is left in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    campaign, test, observed = make_runs(coarse_runs, fine_runs, test_runs, seed, tell)
    study = campaign.study
    tables = {"inputs": reservoir.INPUTS, "test": test, "observed": observed}
    for name, table in (tables | {level: study.runs(level) for level in study.levels}).items():
        table.to_csv(folder / f"{name}.csv", index=False)

    fits = _fit_five_ways(campaign)
    campaign.forecast(dict(list(fits.items())[:2]), observed, test.iloc[0])
    saved = {"bayes_linear": fits["Bayes linear"], "full_bayes": fits["full Bayes"], "match": campaign.shown["match"]}
    for name, result in saved.items():
        result.save(folder / f"{name}.nc")
    title = "A layered reservoir, emulated from two layers"
    path = fc.report(fits, folder / "report.html", test=test, title=title, **campaign.shown)
    tell(f"The report is {path}, beside the runs, the fits and the match")
    return fc.compare(fits, test=test).loc[:, :"overconfident"]


def _observe(truth: pd.Series, sds: pd.Series, seed: int) -> pd.DataFrame:
    values = np.random.default_rng(seed).normal(truth[sds.index], sds)
    return pd.DataFrame({"output": sds.index, "value": values, "sd": sds.to_numpy()})


def _fit_five_ways(campaign: Campaign) -> dict[str, fc.Fit]:
    options: dict[str, dict] = {
        "Bayes linear": {},
        "full Bayes": {"method": "full_bayes"},
        "independent multipliers": {"link": "independent"},
        "tuned u, v, c": {"beliefs": campaign.shown["tuning"]},
        "the paper's priors": {"link": "terms", "beliefs": fc.Beliefs.paper()},
    }
    fits = {}
    for name, chosen in options.items():
        campaign.tell(f"Fitting all the runs: {name}")
        fits[name] = campaign.fit(**chosen)
    return fits
