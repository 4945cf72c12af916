"""A site's answers while the model is pre-trained: the one loop, with a self-supervised loss."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import PAIRS, Examples, looked_up
from wardround.federation.site.handlers.training import Contexts, train_sites
from wardround.federation.site.workspace import Pack, Workspace
from wardround.learning.losses import latim
from wardround.learning.losses.objective import Batch
from wardround.learning.network import Network
from wardround.learning.training.proximal import Regulariser
from wardround.models.node.module import NeuralODE
from wardround.payloads import Payload

SAMPLE = 512


def pretrain(space: Workspace, contexts: Contexts, request: Payload) -> Iterator[Payload]:
    """A round of local steps on pairs of consecutive visits."""
    options, network = space.hosted.study.pretraining, space.network
    assert options
    pack = space.pack(PAIRS).part([context.node_id for context in contexts])
    space.load(request)
    if options.method == "byol":
        target = request.tensors["target"].to(network.device)
        truth = torch.cat([_states(network, target, pack.data, later) for later in (0, 1)], 1)
        learner = network.learning(latim.Bootstrap(options.backward, options.centre))
    else:
        truth = _spans(space, pack, request.facts["round"])
        learner = network.learning(latim.Contrast(options.temperature))
    pack = replace(pack, data=replace(pack.data, truth=truth))
    for _, reply in train_sites(
        space, contexts, request, learner, pack, Regulariser([], network.layout)
    ):
        yield reply


def inspect(space: Workspace, contexts: Contexts, request: Payload) -> Iterator[Payload]:
    """Sums from which the server sees whether the states have collapsed."""
    weights, pack = space.load(request), space.pack(PAIRS)
    for context in contexts:
        if space.hosted.study.fewest:  # Its matrix is of hidden units.
            yield Payload()
            continue
        own = pack.part([context.node_id]).data[:SAMPLE]
        yield Payload({}, {"states": latim.state_sums(_states(space.network, weights, own, 0))})


@torch.no_grad()
def _states(network: Network, weights: Tensor, data: Batch, later: int) -> Tensor:
    network.bind(weights)
    module = network.module.eval()
    assert isinstance(module, NeuralODE)
    places = (part.place() for part in network.pieces(data))
    return torch.cat(
        [module.state(timeline, origin + later, True) for timeline, origin, _ in places]
    )


def _spans(space: Workspace, pack: Pack, round_: int) -> Tensor:
    hosted, (_, _, ahead) = space.hosted, pack.data.place()
    options = hosted.study.pretraining
    assert options
    pairs = Examples.join(
        [x.outcomes() for x in space.examples(PAIRS, space.stage, list(pack.rows))]
    )
    visits = Examples.join(
        [x.examples.outcomes() for s in hosted.sites.values() if (x := s.visits)]
    )
    order = np.argsort(visits.origin)
    earlier = order[np.searchsorted(visits.origin, pairs.origin, sorter=order)]
    now, before = pairs.targets[:, 0], visits.targets[earlier, 0]
    if hosted.columns.kind == "grade":
        change = looked_up(map(float, hosted.codebook.labels), now)
        change -= looked_up(map(float, hosted.codebook.labels), before)
    elif hosted.columns.kind == "class":
        change = abs(now - before).clip(max=1)
    else:
        change = (now - before) / space.encoder.encoding.units[0]
    draws = (
        space.random(n, round_, "views").random((len(rows), 2)) for n, rows in pack.rows.items()
    )
    month = options.month / space.encoder.encoding.time_unit if options.month else 1 / 12
    uniform = torch.cat([ahead.new_tensor(own) for own in draws])
    return latim.spans(options.delta, ahead, ahead.new_tensor(change), month, uniform)
