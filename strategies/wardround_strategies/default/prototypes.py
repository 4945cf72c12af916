"""Keeps labels that a stage lacks, by replaying their features' means and variances to the head.

Curvature cannot: cross-entropy has none in the direction that makes every old label less likely
than a new one. This follows the prototype augmentation of Zhu et al. (2021), and keeps no example.
A site that has new labels and lacks old ones trains only the head, or the features would go stale.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from wardround import seeds
from wardround.learning.inputs.batch import Batch
from wardround.strategy import Moment, Server, Site, Store, along

PREFIX, DRAWS = "label ", 8
HEAVIEST = 4.0
"""The most that all replayed labels together weigh, beside the stage's own examples."""


def _layers(moment: Moment) -> list[str]:
    """The head's layers, if the logits are their sum and follow from the features alone."""
    network, columns = moment.network, moment.outcome.columns
    plain = not (columns.forecasts or columns.compared) and columns.heads is None
    if not (moment.outcome.labelled and plain):
        return []
    layers, shapes = network.head_prefixes, network.layout.shapes
    return [x for x in layers if shapes.get(f"{x}weight", ())[:-1] == (network.shape.outputs,)]


def _labels(moment: Moment) -> list[tuple[int, str]]:
    """Each label's target, and the start of its keys."""
    known = enumerate(moment.outcome.response_names)
    return [(t, f"{PREFIX}{seeds.key(t, label)}") for t, own in known for label in own]


def label_sums(site: Site) -> Store:
    """Per label that enough patients have: its count, and its features' sums and squares."""
    if not (layers := _layers(site)):
        return {}
    network, sums = site.network, dict[str, Tensor]()
    modules = {network.module.get_submodule(name[:-1]): name for name in layers}
    having = site.outcome.responses(site.data).cpu().numpy() > 0
    shared = [
        (i, key)
        for i, (_, key) in enumerate(_labels(site))
        if len(np.unique(site.records.people[having[:, i]])) >= max(site.fewest, 1)
    ]
    network.bind(site.weights)
    for part in network.pieces(site.data):
        with torch.no_grad():
            calls = network.recorded(part, modules)[1]
        shares = site.outcome.responses(part).float().T
        found = {"count": shares.sum(1)}
        for layer, x, _ in calls:
            for power in 1, 2:
                found[along(str(power), f"{modules[layer]}weight", 1)] = shares @ x**power
        for i, key in shared:
            sums |= {
                f"{key} {name}": x[i] + sums.get(f"{key} {name}", 0) for name, x in found.items()
            }
    return sums


def remember(server: Server, sums: Store) -> None:
    """Keeps each label's newest sums, since features drift, and the count of all its examples."""
    for name in (name for name in sums if name.startswith(PREFIX)):
        if name.endswith("count"):
            total = name.replace("count", "total")
            server.shared[total] = sums[name] + server.shared.get(total, 0)
        server.shared[name] = sums[name]


def add_replay(site: Site, weights: Tensor, gradient: Tensor) -> None:
    """Adds the gradient of the head's loss on features that are drawn for the absent labels."""
    if "absent" not in site.scratch:
        site.scratch["absent"] = _absent(site)
    if not site.scratch["absent"]:
        return
    batch, moments = site.scratch["absent"]
    named, gradients = site.layout.split(weights.detach()), site.layout.split(gradient)
    for name, part in gradients.items() if site.scratch["holds"] else ():
        if not name.startswith(tuple(moments)):
            part.zero_()
    drawn, outputs = {}, weights.new_zeros(())
    for layer, (mean, spread) in moments.items():
        noise = torch.from_numpy(site.random.standard_normal(mean.shape, np.float32))
        drawn[layer] = torch.addcmul(mean, spread, noise.to(mean.device))
        outputs = outputs + linear(drawn[layer], named[f"{layer}weight"], named.get(f"{layer}bias"))
    with torch.enable_grad():
        loss = site.network.objective.loss(outputs.requires_grad_(), batch).sum()
    (slopes,) = torch.autograd.grad(loss, outputs)
    for layer, features in drawn.items():
        gradients[f"{layer}weight"].addmm_(slopes.T, features)
        if f"{layer}bias" in gradients:
            gradients[f"{layer}bias"] += slopes.sum(0)


def _absent(site: Site) -> tuple[Batch, dict[str, tuple[Tensor, Tensor]]] | None:
    """The labels to replay as a batch, and per layer of the head their means and spreads."""
    shared, labels = site.shared, _labels(site) if site.outcome.labelled else []
    if not any(f"{key} count" in shared for _, key in labels):
        return None
    present = site.outcome.responses(site.data).any(0).tolist()
    absent = [
        (i, t, key)
        for i, (t, key) in enumerate(labels)
        if f"{key} count" in shared and not present[i]
    ] * DRAWS
    if not absent:
        return None
    site.scratch["holds"] = any(
        own and f"{key} count" not in shared for own, (_, key) in zip(present, labels, strict=True)
    )
    places, targets, keys = zip(*absent, strict=True)
    counts, totals = (
        torch.stack([shared[f"{key} {x}"] for key in keys]) for x in ("count", "total")
    )
    worth = totals / (DRAWS * site.examples)
    measured = worth.new_zeros(len(keys), site.data.measured.shape[1])
    measured[range(len(keys)), targets] = worth * (HEAVIEST / worth.sum()).clamp(max=1)
    truth = torch.tensor(places, device=worth.device)[:, None].expand(measured.shape)
    moments = {}
    for layer in _layers(site):
        zeros = worth.new_zeros(site.layout.shapes[f"{layer}weight"][1])
        mean, square = (
            torch.stack(
                [shared.get(along(f"{key} {power}", f"{layer}weight", 1), zeros) for key in keys]
            )
            / counts[:, None]
            for power in (1, 2)
        )
        moments[layer] = mean, (square - mean.square()).clamp(min=0).sqrt()
    return Batch(measured, truth, measured, worth.new_zeros(len(keys), len(labels))), moments
