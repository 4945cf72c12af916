"""Has the sites validate and score the model as it stands."""

import torch

from wardround.federation.messages import Order, Score, SumHeads, Validate
from wardround.federation.server.federation import Federation
from wardround.forecasting.calibration import public
from wardround.outcomes import Outcome
from wardround.scoring import thresholds
from wardround.strategy import Validation


def order_pairs(federation: Federation, outcome: Outcome) -> None:
    """In a study with comparisons: sets the thresholds, and counts the pairs ordered rightly."""
    state, everyone = federation.state, range(len(federation.nodes))
    _fit_thresholds(federation, outcome)
    sums = {site: reply.sums for site, reply in federation.ask(Order())}
    state.ordered.append((state.stage, [sums.get(site, [[0, 0]] * 2) for site in everyone]))


def score_stage(federation: Federation, outcome: Outcome) -> None:
    """Measures every stage's examples."""
    state, everyone = federation.state, range(len(federation.nodes))
    found = dict(federation.ask(Score(public(state.intervals))))
    tallies = {site: {k: x.numpy() for k, x in own.tensors.items()} for site, own in found.items()}
    state.scores[state.stage] = outcome.measure(
        [tallies.get(site) or outcome.blank_like(tallies[min(found)]) for site in everyone],
        [found.get(site, found[min(found)]).labels for site in everyone],
    )


def _fit_thresholds(federation: Federation, outcome: Outcome) -> None:
    sums = federation.total(SumHeads("validation"))
    if sums.gram[0, 0] < thresholds.FEWEST:
        sums += federation.total(SumHeads("train"))
    counts = sums.counts.numpy() if outcome.labelled else None
    fitted = torch.from_numpy(thresholds.fit_thresholds(sums.gram.numpy(), counts))
    earlier = federation.state.intervals.pop("_earlier/thresholds", fitted)
    scarce = sums.gram[0, 0] < thresholds.FEWEST and earlier.shape == fitted.shape
    federation.state.intervals["thresholds"] = earlier if scarce else fitted


def validate(federation: Federation) -> Validation:
    loss, examples, hits, labels = federation.total(Validate()).sums.tolist()
    accuracy = hits / labels if labels else None
    return Validation(int(examples), loss / examples if examples else None, accuracy)
