"""What the server noted on the way: replies that it could not use, and the strategies' logs."""

from collections import Counter

import pandas as pd

from wardround.data.scenario import Description
from wardround.federation.server.state import State
from wardround.runs.folder import File
from wardround.runs.results.cycles import timing_notes


def state_tables(state: State) -> dict[File, pd.DataFrame]:
    """logged.csv and incidents.csv, if they have any rows."""
    logged = pd.DataFrame(state.logged, columns=["stage", "round", "name", "value"])
    incidents = pd.DataFrame(
        state.incidents, columns=["stage", "round", "message", "site", "problem"]
    )
    return {k: x for k, x in ((File.LOGGED, logged), (File.INCIDENTS, incidents)) if len(x)}


def run_notes(scenario: Description, state: State) -> list[str]:
    """For the terminal and the report alike."""
    return [*timing_notes(state), *_incident_notes(state), *_rule_notes(scenario, state)]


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
