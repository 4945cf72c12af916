"""Tables and notes from what the server recorded: cycles, incidents and the strategies' logs."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from wardround.data.scenario import Description
from wardround.federation.server.state import State
from wardround.runs.folder import File
from wardround.strategy import Solver
from wardround.study import Study


def cycles_table(state: State) -> pd.DataFrame:
    """The table of cycles: `cycle, stage, rounds, best_accuracy, size, unpruned`."""
    table = pd.DataFrame(state.cycles).drop(columns="cut_short", errors="ignore")
    table = table.astype({"best_accuracy": float}).set_axis(table.index + 1)
    return table.reset_index(names="cycle")


def best_rows(scenario: Description, state: State) -> Iterator[pd.DataFrame]:
    """The cycles' best validation accuracies, as rows of metrics.csv."""
    targets, examples = scenario.columns.targets, scenario.total("validation")
    if scenario.study.privacy:  # The server knows only of those that were scored.
        examples = int(state.scores[scenario.stages]["n"][-1, 0, -1].max())
    keys = {"stage": scenario.stages, "eval_stage": "all", "site": "all", "split": "validation"}
    keys["target"] = "all" if targets[1:] else targets[0]
    for metric, value in state.best_accuracies().items():
        yield pd.DataFrame([keys | {"metric": metric, "value": value, "n": examples}])


def timing_notes(state: State) -> list[str]:
    return [
        f"training.minutes ran out in stage {cycle['stage']}, so training and pruning ended there."
        for cycle in state.cycles
        if cycle.get("cut_short")
    ]


def state_tables(state: State) -> dict[File, pd.DataFrame]:
    """The tables for logged.csv and incidents.csv, if they have any rows."""
    logged = pd.DataFrame(state.logged, columns=["stage", "round", "name", "value"])
    names = ["stage", "round", "message", "site", "problem"]
    incidents = pd.DataFrame(state.incidents, columns=names)
    return {k: x for k, x in ((File.LOGGED, logged), (File.INCIDENTS, incidents)) if len(x)}


def run_notes(scenario: Description, state: State) -> list[str]:
    """The run's notes on timing, incidents, the privacy rule and how it was trained."""
    notes = [*timing_notes(state), *_incident_notes(state), *_rule_notes(scenario, state)]
    return notes + _solver_notes(scenario.study, state)


def _solver_notes(study: Study, state: State) -> list[str]:
    solver = any(isinstance(part, Solver) for part in study.method())
    if not solver or state.encoding.solved or study.arrangement().isolates or not state.curve:
        return []
    why = study.unsolvable or "the release that began this run kept no such sums of it"
    return [
        f"The model was trained in rounds, and not solved from sums, since {why}. It forgets more "
        "that way, above all when labels arrive in turn, and copes less well with a wide table."
    ]


def _incident_notes(state: State) -> list[str]:
    sites = Counter(site for *_, site, _ in state.incidents)
    named = ", ".join(f"'{site}'" for site, _ in sites.most_common(3))
    named += " and others" * (len(sites) > 3)
    note = f"Replies that were missing, withheld or set aside: {sites.total():,}, from {named}."
    return [f"{note} incidents.csv lists them."] * bool(sites)


def _rule_notes(scenario: Description, state: State) -> list[str]:
    if not scenario.study.privacy:
        return []
    tested = int(state.scores[scenario.stages]["n"][-1, 1, -1].max())
    whole = "" if (total := scenario.total("test")) is None else f" of {total:,}"
    return [
        f"Under the privacy rule, a site's group of fewer than {scenario.study.fewest} patients in "
        "one split and stage is neither trained on nor scored. "
        f"Test examples scored: {tested:,}{whole}."
    ]
