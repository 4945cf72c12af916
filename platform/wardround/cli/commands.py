"""The commands and their exit statuses. Imports are late, so that help and mistakes are quick."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import wardround
from wardround.errors import InputError

app = typer.Typer(
    help="Federated, continual learning of disease progression.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Study = Annotated[str, typer.Argument(help="A study file, or a built-in study such as pbc.")]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="A new or empty folder. Default: one in runs/.")
]
Seed = Annotated[int | None, typer.Option(metavar="N", help="Replaces the study's seed.")]
Engine = Annotated[str | None, typer.Option(metavar="local|ray", help="Where the sites run.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Replaces a study key: training.rounds=20."),
]


@app.command()
def run(
    study: Study,
    out: Out = None,
    seed: Seed = None,
    engine: Engine = None,
    settings: Settings = None,
) -> None:
    """Train a study, and write its metrics, predictions, model and report."""
    from wardround.cli import display

    display.result(wardround.run(study, out, seed=seed, engine=engine, set=_keys(settings)))


@app.command()
def compare(
    study: Study,
    methods: Annotated[
        str | None,
        typer.Option(
            metavar="A,B+C,...", help="Strategies, baselines or arms; see: wardround list."
        ),
    ] = None,
    seeds: Annotated[int | None, typer.Option(metavar="N", help="Splits. Default: 10.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Finished runs of the study there are reused."),
    ] = None,
    seed: Seed = None,
    engine: Engine = None,
    settings: Settings = None,
) -> None:
    """Run several methods on the same splits, and say which is better."""
    from wardround.cli import display

    keys = _keys(settings)
    display.result(
        wardround.compare(study, methods, seeds, out, seed=seed, engine=engine, set=keys)
    )


@app.command()
def resume(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]) -> None:
    """Carry a run or a comparison on from where it stopped."""
    from wardround.cli import display

    display.result(wardround.resume(folder))


@app.command()
def check(study: Study, seed: Seed = None, settings: Settings = None) -> None:
    """Validate a study, and show its examples by site and stage."""
    from wardround.cli import display

    display.scenario(wardround.check(study, seed=seed, set=_keys(settings)))


@app.command()
def grade(
    study: Study,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page.")] = Path("grade.html"),
    classes: Annotated[bool, typer.Option("--classes", help="Grade single items.")] = False,
    count: Annotated[int, typer.Option(metavar="N", help="Pairs, or items.")] = 200,
    site: Annotated[str | None, typer.Option(metavar="NAME", help="Whose items.")] = None,
    run: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Offer this run's most informative pairs.")
    ] = None,
    seed: Seed = None,
    settings: Settings = None,
) -> None:
    """Write a page on which a grader compares or classifies items, and saves a label file."""
    keys = _keys(settings)
    page = wardround.grade(
        study, out, classes=classes, count=count, site=site, run=run, seed=seed, set=keys
    )
    what, key = ("items", "grades") if classes else ("pairs", "comparisons")
    print(f"{page.path} has {len(page.tasks):,} {what}. Name the file that it saves in data.{key}.")


@app.command()
def new(
    kind: Annotated[str, typer.Argument(metavar="strategy")],
    name: Annotated[str, typer.Argument(help="Such as my-method.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: NAME.")] = None,
) -> None:
    """Write a strategy's package, with a test, to start from."""
    folder = wardround.new(kind, name, out)
    print(f"Wrote {folder}. Install it with: pip install --no-deps -e {folder.absolute()}")


@app.command("list")
def list_() -> None:
    """Show the studies, strategies, models and scenarios, with their options."""
    from wardround.cli import display

    display.catalogue()


def _keys(settings: list[str] | None) -> dict[str, Any]:
    from wardround.study.overrides import parse_overrides

    return parse_overrides(settings or ())


def main() -> None:
    """Exits with 0 when done, 2 for bad input and 1 for anything else."""
    try:
        app(prog_name="wardround")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as stop:
        if stop.code != 130:
            raise
        print("Interrupted. `wardround resume DIR` carries a run on.", file=sys.stderr)
        sys.exit(1)
