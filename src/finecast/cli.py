"""The command line. Tables go to standard output; progress and messages go to standard error."""

import re
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from finecast.messages import ArgumentError, DataError, tell

FAULT, MISTAKE, SOME_FAILED = 1, 2, 3
INTERNAL_ERROR = 70
OPTIONS = {
    name: f"--{name}" for name in ("ignore", "observed", "candidates", "coarse", "test", "keep", "cutoff", "rule")
}
OPTIONS |= {"outputs": "--output", "costs": "--cost", "discrepancy": "--discrepancy", "sheet": "--sheet"}
PHRASES = {
    "replace=True": "--replace",
    "replicates=True": "--replicates",
    "allow_outliers=True": "--allow-outliers",
    "call fc.Study.open(path, recover=True) or run ": "run ",
    "call study.remove_runs": "run finecast remove",
    "study.runs)": "the level's runs, from 0)",
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

StudyPath = Annotated[Path, Argument(metavar="STUDY", help="The study's folder.")]
Observed = Annotated[Path, Argument(help="A table with the columns output, value and sd.")]
Out = Annotated[Path | None, Option(help="A .csv, .tsv, .xlsx or .parquet file, in place of standard output.")]
Outputs = Annotated[list[str] | None, Option("--output", help="Only this output. Repeat it for more.")]
Discrepancy = Annotated[Path | None, Option(help="A table of the discrepancy's covariance, labelled by output.")]
Prob = Annotated[float, Option(help="The probability of each interval.")]
Seed = Annotated[int | None, Option(min=0, help="By default the study's.")]


def _in_options(message: object) -> str:
    """Messages name Python's arguments, which are options here. A user's own names are in quotes."""
    text = str(message)
    for phrase, replacement in PHRASES.items():
        text = text.replace(phrase, replacement)
    text = re.sub(r"(as in|with) study\.remove_runs(\(.*?\)(?=, or|, and|\.\s))?", "with finecast remove", text)
    return re.sub(r"'[^'\s][^']*'(?!\w)|(?<!\S)(\w+)=(?!\S\S)", lambda found: OPTIONS.get(found[1], found[0]), text)


@contextmanager
def _module(name: str) -> Iterator[Any]:
    """Loads what a command needs, and turns its doubts and the user's mistakes into plain lines."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tell(f"Note: {_in_options(message)}")
        try:
            yield import_module(f"finecast.{name}")
        except BrokenPipeError:
            raise
        except (DataError, ArgumentError, OSError) as error:
            tell(f"Error: {_in_options(error)}")
            raise typer.Exit(MISTAKE if isinstance(error, ArgumentError) else FAULT) from None
        except Exception as error:
            tell(f"{traceback.format_exc()}Internal error: {error!r}. This is a bug in finecast; please report it.")
            raise typer.Exit(INTERNAL_ERROR) from None


@app.callback()
def main() -> None:
    """Emulate a slow simulator from a fast, rough one, in Bayes linear and in full Bayes.

    Start with init, and ask status what to do next. Exit codes: 0, done; 1, a fault in the data or a file; 2, a
    mistake in the command; 3, some runs failed; 70, an internal error; 130, interrupted.
    """


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the runs, fits and report.")] = Path("finecast-demo"),
    coarse_runs: Annotated[int, Option(min=20, max=10_000, help="Runs of the two-layer model.")] = 800,
    fine_runs: Annotated[int, Option(min=3, max=200, help="Runs of the full model to choose and fit.")] = 24,
    test_runs: Annotated[int, Option(min=3, max=10_000, help="Runs of the full model to test on.")] = 60,
    seed: Annotated[int, Option(min=0, help="The seed of the designs and the sampler.")] = 1,
) -> None:
    """Take a small oil reservoir from first runs to forecasts and a report."""
    with _module("demo") as module:
        table = module.run_demo(out, coarse_runs, fine_runs, test_runs, seed, tell)
    typer.echo(table.reset_index().to_string(index=False, float_format="{:.3f}".format))


@app.command(epilog="Example: finecast init field.study --inputs inputs.csv")
def init(
    study: StudyPath,
    inputs: Annotated[Path, Option(help="A table with the columns name, low and high.")],
    outputs: Annotated[Path | None, Option(help="A table with the columns name, unit and transform.")] = None,
    levels: Annotated[str, Option(help="The levels' names, from the coarsest to the finest.")] = "coarse,fine",
    seed: Annotated[int, Option(min=0, help="The seed of everything random.")] = 0,
) -> None:
    """Make a study's folder."""
    with _module("commands.runs") as module:
        module.init(study, inputs, outputs, [name.strip() for name in levels.split(",")], seed)


@app.command(epilog="Example: finecast add field.study coarse.csv --level coarse")
def add(
    study: StudyPath,
    tables: Annotated[list[Path], Argument(help="Tables with a column for each input and each output.")],
    level: Annotated[str | None, Option(help="The level of these runs, if the study has several.")] = None,
    outputs: Outputs = None,
    ignore: Annotated[list[str] | None, Option(help="A column that is not an output. Repeat it for more.")] = None,
    replace: Annotated[bool, Option("--replace", help="Supersede earlier runs at the same points.")] = False,
    replicates: Annotated[bool, Option("--replicates", help="Rows at known points are further random runs.")] = False,
    sheet: Annotated[str | None, Option(help="The sheet of a workbook. By default the level's.")] = None,
) -> None:
    """Add runs that were made elsewhere."""
    with _module("commands.runs") as module:
        options = {"replace": replace, "replicates": replicates, "sheet": sheet}
        module.add(study, tables, level, outputs=outputs, ignore=ignore or [], **options)


@app.command(epilog="Example: finecast remove field.study wrong.csv --level fine --output oil.late")
def remove(
    study: StudyPath,
    points: Annotated[Path, Argument(help="A table with a column for each input.")],
    level: Annotated[str | None, Option(help="The level of these runs, if the study has several.")] = None,
    outputs: Outputs = None,
    out: Out = None,
) -> None:
    """Withdraw the runs at some points, or some of their values, and print them."""
    with _module("commands.runs") as module:
        module.remove(study, points, level, outputs, out)


@app.command(epilog="Example: finecast recover field.study")
def recover(study: StudyPath) -> None:
    """Restore corrupt files from their backups, or move them aside."""
    with _module("commands.runs") as module:
        module.recover(study)


@app.command(epilog="Example: finecast run field.study --simulator flow.toml --level coarse --sample 200")
def run(
    study: StudyPath,
    simulator: Annotated[str, Option(help="A program's .toml file, or a function, as model.py:simulate.")],
    levels: Annotated[list[str] | None, Option("--level", help="Where to run. Repeat it for more levels.")] = None,
    points: Annotated[Path | None, Option(help="Run at the points of this table.")] = None,
    sample: Annotated[int | None, Option(min=1, help="Run at so many new, evenly spread points.")] = None,
    in_match: Annotated[bool, Option("--in-match", help="Take the sample inside the latest match.")] = False,
    repeats: Annotated[int, Option(min=1, help="The runs that each point is to have.")] = 1,
    workers: Annotated[
        int | None,
        Option(min=1, help="Runs at once. By default 1 for a function, and one for each core for a program."),
    ] = None,
    scheduler: Annotated[str | None, Option(help="Run on the Dask scheduler at this address.")] = None,
    out: Annotated[Path | None, Option(help="Also write the new runs to this table.")] = None,
) -> None:
    """Make the pending runs, or others. Those that are done are skipped."""
    with _module("commands.runs") as module:
        options = {"in_match": in_match, "scheduler": scheduler, "out": out, "repeats": repeats, "workers": workers}
        whole = module.run(study, simulator, levels, points, sample, **options)
    raise typer.Exit(0 if whole else SOME_FAILED)


@app.command(epilog="Example: finecast fit field.study --method full_bayes --principal")
def fit(
    study: StudyPath,
    method: Annotated[str, Option(help="bayes_linear or full_bayes.")] = "bayes_linear",
    link: Annotated[str, Option(help="auto, independent, terms, single or varying.")] = "auto",
    outputs: Outputs = None,
    principal: Annotated[bool, Option("--principal", help="The principal outputs, and any --output.")] = False,
    tuned: Annotated[bool, Option("--tuned", help="With the paper's link, tuned to the fine runs.")] = False,
    everywhere: Annotated[bool, Option("--everywhere", help="Ignore the matches, and start the waves anew.")] = False,
    covariance: Annotated[str, Option(help="A formula such as matern32, or cross_validation.")] = "auto",
    regimes: Annotated[bool, Option(help="Whether to look for jumps.")] = True,
    allow_outliers: Annotated[
        bool, Option("--allow-outliers", help="Values flagged as gross errors are real.")
    ] = False,
    noise: Annotated[bool, Option(help="Whether the fit is of a random simulator's runs, or of its mean.")] = True,
    scheduler: Annotated[str | None, Option(help="Learn the outputs on the Dask scheduler at this address.")] = None,
    seed: Seed = None,
    out: Out = None,
) -> None:
    """Fit the runs, for the latest match if there is one, and give leave-one-out scores."""
    with _module("commands.analysis") as module:
        options = {"method": method, "link": link, "outputs": outputs, "covariance": covariance, "regimes": regimes}
        module.fit(
            study,
            scheduler,
            noise,
            principal=principal,
            tuned=tuned,
            everywhere=everywhere,
            out=out,
            seed=seed,
            allow_outliers=allow_outliers,
            **options,
        )


@app.command(epilog="Example: finecast design field.study 6 --purpose tuning --out design.csv")
def design(
    study: StudyPath,
    n: Annotated[int | None, Argument(min=1, help="The number of points.")] = None,
    budget: Annotated[float | None, Option(help="In place of N: share this cost among the levels.")] = None,
    costs: Annotated[
        list[str] | None,
        Option("--cost", help="Of one run, as fine=3600, for each level. By default the seconds so far."),
    ] = None,
    purpose: Annotated[str, Option(help="forecast, calibration, tuning or exploration.")] = "forecast",
    observed: Annotated[Path | None, Option(help="The observations, for calibration.")] = None,
    outputs: Outputs = None,
    candidates: Annotated[Path | None, Option(help="Choose among the rows of this table.")] = None,
    even: Annotated[bool, Option("--even", help="Spread the points evenly, which needs no fit.")] = False,
    levels: Annotated[list[str] | None, Option("--level", help="Where they are to be run. By default all.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Do not record them as pending.")] = False,
    cancel: Annotated[bool, Option("--cancel", help="Drop the pending runs instead.")] = False,
    seed: Seed = None,
    out: Out = None,
) -> None:
    """Choose the next runs, inside the latest match, and record them as pending."""
    with _module("commands.analysis") as module:
        options = {"purpose": purpose, "observed": observed, "outputs": outputs, "candidates": candidates, "seed": seed}
        module.design(
            study, n, levels, budget, costs or [], even=even, cancel=cancel, dry_run=dry_run, out=out, **options
        )


@app.command(epilog="Example: finecast predict field.study points.csv --out predictions.csv")
def predict(
    study: StudyPath,
    points: Annotated[Path, Argument(help="A table with a column for each input.")],
    coarse: Annotated[Path | None, Option(help="Coarse runs at those points, if you have them.")] = None,
    coarse_level: Annotated[str | None, Option(help="Their level, if the study has more than two.")] = None,
    prob: Prob = 0.95,
    out: Out = None,
) -> None:
    """Predict the fine simulator, with a row for each point and output."""
    with _module("commands.analysis") as module:
        module.predict(study, points, coarse, prob, out, coarse_level)


@app.command(epilog="Example: finecast match field.study observed.csv")
def match(
    study: StudyPath,
    observed: Observed,
    keep: Annotated[float, Option(help="The chance that this wave keeps the true inputs.")] = 0.99,
    rule: Annotated[str | None, Option(help="combined, largest, second, third or multivariate.")] = None,
    cutoff: Annotated[float | None, Option(help="For the implausibility, in place of --keep.")] = None,
    outputs: Outputs = None,
    discrepancy: Discrepancy = None,
    seed: Seed = None,
    out: Out = None,
) -> None:
    """Rule out inputs that cannot match the observations: one wave for each fit."""
    with _module("commands.analysis") as module:
        options = {"keep": keep, "rule": rule, "cutoff": cutoff, "outputs": outputs, "discrepancy": discrepancy}
        module.match(study, observed, out=out, seed=seed, **options)


@app.command(epilog="Example: finecast calibrate field.study observed.csv")
def calibrate(
    study: StudyPath,
    observed: Observed,
    outputs: Outputs = None,
    discrepancy: Discrepancy = None,
    all_draws: Annotated[bool, Option("--all-draws", help="Give the draws, and not their summary.")] = False,
    seed: Seed = None,
    out: Out = None,
) -> None:
    """Sample the inputs' posterior, inside the latest match."""
    with _module("commands.analysis") as module:
        options = {"outputs": outputs, "discrepancy": discrepancy, "seed": seed}
        module.calibrate(study, observed, all_draws=all_draws, out=out, **options)


@app.command(epilog="Example: finecast forecast field.study oil.late --cdf")
def forecast(
    study: StudyPath,
    outputs: Annotated[list[str] | None, Argument(help="By default all.")] = None,
    over: Annotated[
        str | None, Option(help="posterior, match, inputs or a table. By default the first there is.")
    ] = None,
    cdf: Annotated[bool, Option("--cdf", help="Give the CDFs and their bands, and not their summary.")] = False,
    prob: Prob = 0.95,
    discrepancy: Discrepancy = None,
    seed: Seed = None,
    out: Out = None,
) -> None:
    """Give outputs' distributions over the uncertain inputs."""
    with _module("commands.analysis") as module:
        module.forecast(study, outputs, over, cdf=cdf, out=out, prob=prob, discrepancy=discrepancy, seed=seed)


@app.command(epilog="Example: finecast report field.study --out report.html")
def report(
    study: StudyPath,
    out: Annotated[Path, Option(help="The HTML file.")] = Path("report.html"),
    test: Annotated[Path | None, Option(help="Fine runs to score the fit on.")] = None,
    title: Annotated[str, Option(help="The page's title.")] = "Emulator report",
) -> None:
    """Write one HTML file on the latest fit, match, posterior and forecast."""
    with _module("commands.analysis") as module:
        module.report(study, out, test, title)


@app.command(epilog="Example: finecast status field.study --table pending")
def status(
    study: StudyPath,
    table: Annotated[str | None, Option(help="Give a table instead: log, pending, unseen, or a level's runs.")] = None,
    out: Out = None,
) -> None:
    """Say where the study stands, and what to do next."""
    with _module("commands.runs") as module:
        module.status(study, table, out)
