"""Runs without a federation: classical baselines, and each site on its own.

They leave the same state as a federated run, so that results are written in one way.
"""

import importlib
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
import threadpoolctl
import torch
from torch import Tensor

from wardround.examples.arrays import SCORED, Examples, Floats, Integers, SiteData, looked_up
from wardround.examples.encoder import Encoder
from wardround.examples.survey import Survey
from wardround.federation.engines.local import LocalGrid
from wardround.federation.records import FORECASTS
from wardround.federation.server.app import serve
from wardround.federation.server.state import State
from wardround.learning.layout import Layout
from wardround.learning.threads import threads_for
from wardround.payloads import Payload, SiteState, under
from wardround.references import Fitted, Rows
from wardround.runs.simulation.run import Run
from wardround.scoring import intervals
from wardround.scoring.tallies import Scorer

OWN_SERVER = "server"
"""The payload in which an isolated site keeps the state of its own run."""

Learned = tuple[dict[int, SiteState], dict[str, Tensor]]
"""What the sites keep, their forecasts included; and the weights, by name."""


def train_baseline(run: Run) -> None:
    scenario, sites = run.scenario, run.sites()
    baseline = scenario.study.arrangement().baseline
    assert baseline
    held = [_scored(site) for site in sites.values()]
    scored = Examples.join(held)
    stage_of = np.zeros(len(scenario.index), np.int64)
    for stream in (stream for site in scenario.sites for stream in site.streams.values()):
        for stage, examples in enumerate(stream, 1):
            stage_of[examples.rows] = stage

    def learn(stage: int) -> Learned:
        train = sites[1].streams["train"][stage - 1]
        encoder = Encoder(
            run.state.encoding,
            scenario.columns,
            scenario.codebook,
            scenario.study.task.from_last_value,
        )
        training = _rows(run, encoder, train, stage_of)
        fitted = [_fit(baseline.fit, rows, scenario.study.seed) for rows in training]
        asked = _rows(run, encoder, scored, stage_of)
        values = np.column_stack([f.predict(rows) for f, rows in zip(fitted, asked, strict=True)])
        if scenario.columns.kind == "score":
            validation = Examples.join(
                [x for s in sites.values() for x in s.streams["validation"][:stage]]
            )
            chosen = np.isin(scored.rows, validation.rows)

            def histogram(split: str) -> Integers:
                if split == "train":
                    errors = [f.predict(r) - r.truth for f, r in zip(fitted, training, strict=True)]
                else:
                    errors = [(v - r.truth)[chosen] for v, r in zip(values.T, asked, strict=True)]
                return intervals.error_histogram(np.column_stack(errors))

            widths = intervals.calibrate(histogram) * encoder.encoding.units
            means = encoder.forecasts(scored, torch.from_numpy(values))
            values = np.hstack([means, np.broadcast_to(widths, means.shape)])
        parts = np.split(values, np.cumsum([*map(len, held)])[:-1])
        kept = {
            n: {FORECASTS: Payload.of({"values": x})} for n, x in zip(sites, parts, strict=True)
        }
        weights = (under(t, Payload.of(f.weights).tensors) for t, f in enumerate(fitted))
        return kept, {name: x for own in weights for name, x in own.items()}

    values = len(scenario.index) * len(scenario.columns.numbers)
    importlib.import_module("sklearn.ensemble")  # Limits reach only the libraries that are loaded.
    with threads_for(values), threadpoolctl.threadpool_limits(torch.get_num_threads()):
        _each_stage(run, sites, learn)


def train_in_isolation(run: Run) -> None:
    sites = run.sites()

    def learn(stage: int) -> Learned:
        kept, weights = dict[int, SiteState](), dict[str, Tensor]()
        for node, site in sites.items():
            own = dict(run.kept.get(node, {}))
            state = State.restore(own.pop(OWN_SERVER)) if own else run.blank_state()
            hosted, plan = run.parties({node: site}, stage)
            grid = LocalGrid(hosted, {node: own})
            serve(plan, state, grid, lambda _: None)
            own = grid.site_states().get(node, {})
            values = own[FORECASTS].tensors["values"].numpy() if state.layout else None
            forecasts = Payload.of({"values": _in_common_terms(run, site, state, values)})
            kept[node] = own | {FORECASTS: forecasts, OWN_SERVER: state.payload()}
            if state.layout:
                weights |= under(site.name, state.layout.split(state.weights) | state.buffers)
        return kept, weights

    _each_stage(run, sites, learn)


def _each_stage(run: Run, sites: Mapping[int, SiteData], learn: Callable[[int], Learned]) -> None:
    scenario, state = run.scenario, run.state
    while state.stage <= scenario.stages:
        known = state.stage, scenario.columns, scenario.codebook
        surveys = [Survey.at(site, *known) for site in sites.values()]
        if trains := any(survey.examples for survey in surveys):
            total = sum(surveys[1:], surveys[0])
            state.encoding = state.encoding.extend(total, scenario.columns, first=not state.layout)
        if trains or state.layout:
            run.kept, weights = learn(state.stage)
            state.layout = Layout({name: tensor.shape for name, tensor in weights.items()})
            state.weights = state.layout.join(weights).float() if weights else torch.zeros(0)
            run.score_exactly(state.stage)
        state.stage += 1
        run.save()
        run.progress(state.stage, 0, None)


def _scored(site: SiteData) -> Examples:
    return Examples.join([part for split in SCORED for part in site.streams[split]])


def _fit(fit: Callable[[Rows, int], Fitted], rows: Rows, seed: int) -> Fitted:
    measured = ~np.isnan(rows.truth)
    if measured.any():
        return fit(rows if measured.all() else rows[measured], seed)
    return Fitted(
        lambda asked: np.zeros(
            (len(asked.truth), 0) if asked.labels is not None else len(asked.truth)
        )
    )


def _rows(run: Run, encoder: Encoder, examples: Examples, stage_of: Integers) -> list[Rows]:
    """Per target."""
    scenario, encoding = run.scenario, encoder.encoding
    scorer = Scorer(scenario.columns, scenario.codebook, encoding, scenario.stages)
    index, inputs = scenario.index.iloc[examples.rows], encoder.inputs(examples).numpy()
    series = pd.MultiIndex.from_frame(index.filter(["person", "series"])).factorize()[0]
    truth, naive, start = examples.targets, scorer.reference(examples), encoder.start(examples)
    if scenario.columns.kind == "score":
        truth, naive = ((x - start) / encoding.units for x in (truth, naive))
        start = (start - np.nan_to_num(encoding.target_centre)) / encoding.units
    else:
        truth = scorer.places(truth)
    roles, times = encoding.shape(scenario.columns).roles, index[["start", "end"]].to_numpy()
    rows = []
    for t, known in enumerate(encoding.labels):
        own = truth[:, t], naive[:, t]
        if scenario.columns.kind != "score":
            places = [known.index(label) if label in known else np.nan for label in scorer.labels]
            own = looked_up(places, own[0]), looked_up(places, own[1])
        rows.append(
            Rows(
                inputs,
                roles,
                own[0],
                start[:, t],
                own[1],
                None if scenario.columns.kind == "score" else len(known),
                scenario.columns.kind == "grade",
                stage_of[examples.rows],
                examples.people,
                series,
                times,
            )
        )
    return rows


def _in_common_terms(run: Run, site: SiteData, own: State, values: Floats | None) -> Floats:
    """A site's forecasts over the labels of all sites; the reference's, where it has none."""
    scenario, encoding = run.scenario, run.state.encoding
    scorer = Scorer(scenario.columns, scenario.codebook, encoding, scenario.stages)
    reference = scorer.reference(_scored(site).outcomes())
    if scenario.columns.kind == "score":
        return np.hstack([reference, reference * np.nan]) if values is None else values
    parts, start = [], 0
    for t, (known, seen) in enumerate(zip(encoding.labels, own.encoding.labels, strict=True)):
        parts.append((reference[:, [t]] == [*map(scorer.labels.index, known)]).astype(np.float64))
        if values is not None and seen:
            parts[-1][:] = 0
            parts[-1][:, [*map(known.index, seen)]] = values[:, start : start + len(seen)]
            start += len(seen)
    return np.hstack(parts)
