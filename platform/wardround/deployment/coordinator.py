"""The ServerApp of a real study. It writes a run folder that holds nothing of any one patient."""

import secrets
from logging import INFO
from pathlib import Path
from typing import Any

import pandas as pd

from wardround.deployment.bundle import Bundle
from wardround.deployment.node_grid import NodeGrid
from wardround.errors import InputError
from wardround.protocol import Context, Grid, ServerApp, log
from wardround.results import folder as folders
from wardround.results import storage
from wardround.results.outcome import Outcome
from wardround.scenario.contract import Scenario
from wardround.scenario.examples import SPLITS, Codebook
from wardround.server.app import Plan, serve
from wardround.server.state import State
from wardround.study import Study, study_text


def server_app(folder: Path) -> ServerApp:
    """For the app that was exported to this folder. Run again, it resumes."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        with folders.locked(out := Path(str(context.run_config["out"])).absolute()):
            coordinate(Bundle.open(folder), grid, out)

    return app


def coordinate(bundle: Bundle, grid: Grid, out: Path) -> None:
    study, charter, notes = bundle.study().without_tables(), bundle.charter, list[str]()
    if not folders.holds_run(out):
        folders.require_free(out)
        facts = {"data": bundle.digest, "study": study_text(study), "token": secrets.token_hex(4)}
        folders.write_record(out, name=bundle.name, **facts)
    record = folders.read_record(out)
    if record["data"] != bundle.digest:
        raise InputError(
            f"{out} holds another run. Choose another with --run-config \"out='DIR'\"."
        )
    folders.write_text(out / "study.toml", record["study"])
    found = storage.recover_checkpoint(out, notes)
    state = found[0] if found else State.blank(charter.columns, len(study.method()))

    sites = NodeGrid(grid, list(charter.sites), record["token"])
    sites.run_facts["saved"] = state.stage, state.round

    def watch(state: State) -> None:
        storage.save_checkpoint(out, state, {}, True)
        sites.run_facts["saved"] = state.stage, state.round
        if state.round:
            log(
                INFO,
                "Stage %d, round %d: loss %s",
                state.stage,
                state.round,
                state.curve[-1]["loss"],
            )

    plan = Plan(study, charter.columns, list(charter.sites), len(charter.stages))
    serve(plan, state, sites, watch)
    scenario = _description(bundle, study)
    outcome = Outcome.of(scenario, state, None, [], notes)
    outcome.write(out, bundle.name, scenario, state)
    log(INFO, "%s", " ".join([*outcome.notes, f"Report: {out / 'report.html'}"]))


def _description(bundle: Bundle, study: Study) -> Scenario:
    """A scenario without a single example."""
    charter = bundle.charter
    return Scenario(
        study,
        charter.columns,
        Codebook((), ()),
        charter.sites,
        tuple(charter.stages),
        dict[str, Any]().__getitem__,
        pd.DataFrame(),
        charter.spelling,
        pd.DataFrame(columns=["site", "stage", *SPLITS]),
        ("This was run at real sites. Each keeps its own patients' predictions.",),
        bundle.digest,
        ledger=charter.known().ledger,
    )
