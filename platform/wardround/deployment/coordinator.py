"""The ServerApp of a real study. It writes a run folder that holds nothing of any one patient."""

import secrets
from logging import INFO
from pathlib import Path
from typing import Any

import pandas as pd

from wardround.deployment.bundle import Bundle
from wardround.deployment.node_grid import NodeGrid
from wardround.errors import InputError
from wardround.examples.arrays import SPLITS, Codebook
from wardround.examples.scenario import Scenario
from wardround.federation.records import Context, Grid, ServerApp, log
from wardround.federation.server.app import Plan, serve
from wardround.federation.server.state import State
from wardround.runs import folder as folders
from wardround.runs.folder import storage
from wardround.runs.results.writing import Outcome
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
    study, manifest, notes = bundle.study().without_tables(), bundle.manifest, list[str]()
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
    state = found[0] if found else State.blank(manifest.columns, len(study.method()))

    sites = NodeGrid(grid, list(manifest.sites), record["token"])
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

    plan = Plan(study, manifest.columns, list(manifest.sites), len(manifest.stages))
    serve(plan, state, sites, watch)
    scenario = _description(bundle, study)
    outcome = Outcome.of(scenario, state, None, [], notes)
    outcome.write(out, bundle.name, scenario, state)
    log(INFO, "%s", " ".join([*outcome.notes, f"Report: {out / 'report.html'}"]))


def _description(bundle: Bundle, study: Study) -> Scenario:
    """A scenario without a single example."""
    manifest = bundle.manifest
    return Scenario(
        study,
        manifest.columns,
        Codebook((), ()),
        manifest.sites,
        tuple(manifest.stages),
        dict[str, Any]().__getitem__,
        pd.DataFrame(),
        manifest.spelling,
        pd.DataFrame(columns=["site", "stage", *SPLITS]),
        ("This was run at real sites. Each keeps its own patients' predictions.",),
        bundle.digest,
        ledger=manifest.known().ledger,
    )
