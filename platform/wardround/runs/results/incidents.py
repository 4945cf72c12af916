"""What the server noted on the way: replies that it could not use, and the strategies' logs."""

from collections import Counter

import pandas as pd

from wardround.examples.scenario import Scenario
from wardround.federation.server.state import State
from wardround.runs.results.cycles import timing_notes

COLUMNS = {
    "logged": ["stage", "round", "name", "value"],
    "incidents": ["stage", "round", "message", "site", "problem"],
}


def state_tables(state: State) -> dict[str, pd.DataFrame]:
    """Those that have any rows."""
    return {
        name: pd.DataFrame(rows, columns=columns)
        for name, columns in COLUMNS.items()
        if (rows := getattr(state, name))
    }


def run_notes(scenario: Scenario, state: State) -> list[str]:
    """For the terminal and the report alike."""
    return [*timing_notes(state), *_incident_notes(state), *_rule_notes(scenario, state)]


def _incident_notes(state: State) -> list[str]:
    sites = Counter(site for *_, site, _ in state.incidents)
    named = ", ".join(f"'{site}'" for site, _ in sites.most_common(3)) + " and others" * (
        len(sites) > 3
    )
    note = f"Replies that were missing, withheld or set aside: {sites.total():,}, from {named}."
    return [f"{note} incidents.csv lists them."] * bool(sites)


def _rule_notes(scenario: Scenario, state: State) -> list[str]:
    if not scenario.study.privacy:
        return []
    tested = int(state.scores[scenario.stages]["n"][-1, 1, -1].max())
    whole = f" of {scenario.counts['test'].sum():,}" * bool(len(scenario.index))
    return [
        f"Under the privacy rule, a site's group of fewer than {scenario.study.fewest} patients in "
        "one split and stage is neither trained on nor scored. "
        f"Test examples scored: {tested:,}{whole}."
    ]
