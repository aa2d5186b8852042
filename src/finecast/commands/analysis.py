"""The commands that fit a study and use the fit. Each keeps its result in the study for the next."""

import warnings
from pathlib import Path
from typing import Any

import pandas as pd

import finecast as fc
from finecast.commands.runs import client_at, split_levels
from finecast.commands.standing import STALE_MATCH_ATTRIBUTE, Standing
from finecast.commands.tables import require_safe, require_writable, write_table
from finecast.data.observed import read_observed_names
from finecast.inference.measurements import Measurements
from finecast.messages import ArgumentError, DataError, counted, listed, require_known, tell

ENDS = {"lower": 0.025, "median": 0.5, "upper": 0.975}


def _latest_fit(standing: Standing) -> fc.Fit:
    if standing.fit is None:
        tell("The study has no fit yet, so it gets the default one.")
        standing.save_result(fit := fc.fit(standing.study, within=standing.match))
        return fit
    if reason := standing.describe_stale_fit(standing.fit):
        raise DataError(f"The latest fit is stale: it {reason}. First: finecast fit {standing.name}")
    if unseen := " and ".join(counted(len(runs), f"{level} run") for level, runs in standing.unseen().items()):
        tell(f"Note: the latest fit has not seen {unseen}. To use them: finecast fit {standing.name}")
    return standing.fit.everywhere() if standing.made("match") and not standing.match else standing.fit


def _describe_stale_match(standing: Standing, fit: fc.Fit, observed: Path, options: dict[str, Any]) -> str:
    """Return a sentence if the latest match used observations that this table lacks, or allowed less error."""
    if not standing.match:
        return ""
    # The calibration reads the table again, and gives its warnings.
    with warnings.catch_warnings(action="ignore"):
        measurements = Measurements.read(fit.output_map, observed, options["outputs"], options.get("discrepancy"), None)
        names = read_observed_names(observed, fit.outputs)
    for wave in standing.match.waves:
        if absent_names := [name for name in wave.outputs if name not in names]:
            return f"It used an observation of {listed(absent_names)}, which {observed} lacks."
    return standing.match.describe_changed_values(measurements) or standing.match.doubt(measurements)


def _describe_changed_values(standing: Standing, fit: fc.Fit, observed: Path) -> str:
    with warnings.catch_warnings(action="ignore"):
        names = [name for name in read_observed_names(observed, fit.outputs) if name in fit.outputs]
        if not standing.match or not names:
            return ""
        return standing.match.describe_changed_values(Measurements.read(fit.output_map, observed, names, None, None))


def fit(
    path: Path,
    scheduler: str | None,
    noise: bool,
    *,
    principal: bool,
    tuned: bool,
    everywhere: bool,
    out: Path | None,
    **options: Any,
) -> None:
    require_writable(out)
    standing = Standing(path)
    if principal:
        options["outputs"] = [*fc.screen(standing.study)["principal"].values, *(options["outputs"] or ())]
    options["within"] = None if everywhere else standing.match
    with client_at(scheduler) as executor:
        found = fc.fit(standing.study, executor=executor, **options | ({"method": "bayes_linear"} if tuned else {}))
    if tuned:
        found = fc.fit(standing.study, beliefs=fc.tune(found), **options)
    standing.save_result(found := found if noise else found.without_noise())
    tell(found.description + ", for the latest match" * bool(options["within"]))
    scores = fc.diagnose(found)[["runs", "nrmse", "coverage", "verdict"]].reset_coords(drop=True)
    write_table(scores.to_dataframe().reset_index(), out)


def design(
    path: Path,
    n: int | None,
    levels: list[str] | None,
    budget: float | None,
    costs: list[str],
    *,
    even: bool,
    cancel: bool,
    dry_run: bool,
    out: Path | None,
    **options: Any,
) -> None:
    require_writable(out, options["observed"], options["candidates"])
    standing = Standing(path)
    if cancel + (n is not None) + (budget is not None) != 1:
        raise ArgumentError("Give the number of runs to design, or else --budget or --cancel.")
    if cancel and dry_run:
        raise ArgumentError(
            f"--cancel takes no --dry-run. To see what it drops: finecast status {standing.name} --table pending"
        )
    if even and (
        options["purpose"] != "forecast" or any(options[name] for name in ("observed", "outputs", "candidates"))
    ):
        raise ArgumentError("--even takes no --purpose, --observed, --output or --candidates.")
    if budget is not None:
        if levels or even or options.pop("candidates") or options["purpose"] not in ("forecast", "calibration"):
            raise ArgumentError(
                "--budget takes no --level, --even or --candidates, and is for forecast or calibration."
            )
        if options.pop("purpose") == "calibration" and not options["observed"]:
            raise ArgumentError("--purpose calibration needs --observed.")
        return write_table(_spend(standing, budget, costs, dry_run, options), out)
    if costs:
        raise ArgumentError("--cost goes with --budget.")
    study, levels = standing.study, split_levels(levels) or list(standing.study.levels)
    if n is None:
        study.cancel(levels)
        return tell(f"Nothing is pending now at {' or '.join(levels)}.")
    within = standing.match
    if even:
        points = study.sample(n, within=within, seed=options["seed"])
    else:
        fit = _latest_fit(standing)
        if options["observed"] and (reason := _describe_changed_values(standing, fit, options["observed"])):
            raise DataError(f"The latest match is stale. {reason} First: finecast match {standing.name} ...")
        points = fc.design(fit, n, within=within, pending=study.pending(study.levels[-1]), **options)
    if not dry_run:
        study.plan(points, levels)
        tell(f"{counted(len(points), 'point')} are pending at {' and '.join(levels)}.")
    write_table(points, out)


def _spend(standing: Standing, budget: float, stated: list[str], dry_run: bool, options: dict) -> pd.DataFrame:
    study, costs = standing.study, {} if stated else standing.study.costs()
    standing.require_nothing_pending(study.levels)
    for text in stated:
        level, _, cost = text.rpartition("=")
        if not level or pd.isna(number := pd.to_numeric(cost, errors="coerce")):
            raise ArgumentError(f"--cost must look like {study.levels[-1]}=3600, not {text!r}.")
        require_known("level", [level], study.levels)
        costs[level] = float(number)
    advice = fc.advise(_latest_fit(standing), budget, costs, within=standing.match, **options)
    for level, points in {} if dry_run else advice.points.items():
        study.plan(points, level)
    tell(repr(advice) + "\nThey are pending." * (not dry_run))
    return pd.concat(advice.points, names=["level"]).droplevel(1).reset_index(allow_duplicates=True)


def predict(path: Path, points: Path, coarse: Path | None, prob: float, out: Path | None, level: str | None) -> None:
    require_writable(out, points, coarse)
    if level and not coarse:
        raise ArgumentError("--coarse-level goes with --coarse.")
    found = _latest_fit(Standing(path)).predict(points, {level: coarse} if level else coarse, prob)
    write_table(found.reset_coords(drop=True).to_dataframe(["point", "output"]).reset_index(), out)


def match(path: Path, observed: Path, *, out: Path | None, **options: Any) -> None:
    require_writable(out, observed, options["discrepancy"])
    standing = Standing(path)
    rule = options.pop("rule")
    found = fc.history_match(
        _latest_fit(standing), observed, rule=int(rule) if rule and rule.isdigit() else rule, **options
    )
    tell(found.description)
    # No later stage could work inside an empty region.
    if not found.volume:
        raise DataError("Nothing matches, so this wave is not kept.")
    standing.save_result(found)
    write_table(found.summary().reset_index(), out)


def calibrate(path: Path, observed: Path, *, all_draws: bool, out: Path | None, **options: Any) -> None:
    require_writable(out, observed, options["discrepancy"])
    standing = Standing(path, has_new_observations=True)
    fit = _latest_fit(standing)
    reason = _describe_stale_match(standing, fit, observed, options)
    if reason:
        tell(f"Note: the latest match is stale, and is not used. {reason}")
    posterior = fc.calibrate(
        fit.everywhere() if reason else fit, observed, within=None if reason else standing.match, **options
    )
    posterior.attrs[STALE_MATCH_ATTRIBUTE] = reason
    standing.save_result(posterior)
    inputs = posterior["posterior"]["inputs"]
    draws = pd.DataFrame(inputs.values.reshape(-1, inputs.sizes["input"]), columns=inputs["input"].values)
    summary = {"mean": draws.mean(), "sd": draws.std()} | {name: draws.quantile(share) for name, share in ENDS.items()}
    write_table(draws if all_draws else pd.DataFrame(summary).rename_axis("input").reset_index(), out)


def forecast(
    path: Path, outputs: list[str] | None, over: str | None, *, cdf: bool, out: Path | None, **options: Any
) -> None:
    require_writable(out, options["discrepancy"], Path(over or "."))
    standing = Standing(path)
    fit = _latest_fit(standing)
    over = over or ("posterior" if standing.made("posterior") else "match" if standing.match else "inputs")
    target = standing.latest(over) if over in ("posterior", "match") else None if over == "inputs" else over
    if target is None and over != "inputs":
        raise DataError(f"The study has no {over} yet.")
    if over == "match" and (reason := standing.describe_stale_match(standing.latest("match"))):
        raise DataError(f"The latest match is stale. {reason} First: finecast match {standing.name} ...")
    if over == "posterior" and not standing.current("posterior"):
        raise DataError(
            f"The posterior is older than the fit or the match, or is of other runs. "
            f"First: finecast calibrate {standing.name} ..."
        )
    found = fc.forecast(fit.everywhere() if over == "inputs" else fit, outputs, over=target, **options)
    standing.save_result(found)
    tell(f"Over {found.attrs['over']}. It describes {found.attrs['describes']}.")
    plain = found.reset_coords(drop=True)
    if cdf:
        table = plain[["value", "predictive", "median", "lower", "upper"]].to_dataframe().droplevel("step")
    else:
        table = plain[["mean", "sd"]].to_dataframe().join(plain["interval"].to_pandas())
    write_table(table.reset_index(), out)


def report(path: Path, out: Path, test: Path | None, title: str) -> None:
    require_safe(out, test)
    standing = Standing(path)
    fit = _latest_fit(standing)
    shown = {kind: standing.latest(kind) for kind in ("posterior", "forecast") if standing.current(kind)}
    tell(f"The report is {fc.report(fit, out, test=test, title=title, match=standing.match, **shown)}")
