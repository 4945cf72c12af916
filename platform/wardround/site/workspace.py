"""What the sites in one process keep resident during a stage: the network and encoded examples."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wardround import protocol, seeds
from wardround.learning.layout import Layout
from wardround.learning.objectives import Batch
from wardround.learning.spread import Spread
from wardround.learning.timeline import Gallery
from wardround.models import Model
from wardround.parcels import Parcel, under, within
from wardround.scenario.encoder import Encoder, build_network
from wardround.scenario.encoding import Encoding
from wardround.scenario.examples import Codebook, Columns, Examples, Floats, SiteData
from wardround.strategy import Moment, Site
from wardround.study.schema import Study
from wardround.study.sections import Choice

FEATURES = ("number", "level", "absence")


@dataclass(frozen=True)
class Holding:
    """The sites that one process hosts, by Flower node id, and the study that they take part in."""

    study: Study
    columns: Columns
    codebook: Codebook
    sites: Mapping[int, SiteData]
    gallery: Gallery | None = None


@dataclass(frozen=True)
class Pack:
    """The hosted sites' encoded examples of one split and stage, end to end."""

    data: Batch
    independence: Tensor
    rows: dict[int, range]

    def part(self, nodes: Sequence[int]) -> "Pack":
        """Of these sites alone."""
        if sum(len(self.rows[node]) for node in nodes) == len(self.data):
            return Pack(self.data, self.independence, {node: self.rows[node] for node in nodes})
        chosen = np.concatenate([np.arange(self.rows[n].start, self.rows[n].stop) for n in nodes])
        rows = torch.from_numpy(chosen).to(self.independence.device)
        sizes = {node: len(self.rows[node]) for node in nodes}
        return Pack(self.data[rows], self.independence[rows], _end_to_end(sizes))


def _end_to_end(sizes: Mapping[int, int]) -> dict[int, range]:
    ends = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
    return {node: range(*own) for node, own in zip(sizes, ends, strict=True)}


class Workspace:
    """A cache: all of it is rebuilt from the holding and the server's briefing."""

    def __init__(self, holding: Holding, briefing: Parcel, device: torch.device) -> None:
        study = holding.study
        self.holding, self.stage, self.method = holding, briefing.facts["stage"], study.method()
        encoding = Encoding.restore(briefing["encoding"].parts())
        self.encoder = Encoder(
            encoding, holding.columns, holding.codebook, study.task.from_last_value, device
        ).over(holding.sites.values(), holding.gallery)
        model = Choice(**briefing.facts["model"]).create("models", Model)
        self.network = build_network(model, encoding, holding.columns, study.seed, device)
        self.drivers = encoding.drivers(holding.columns)
        self._packs: dict[str, Pack] = {}
        self.update(briefing)

    def update(self, briefing: Parcel) -> None:
        """Takes the shared stores of a later briefing within the stage."""
        self.version, self._examples = briefing.facts["version"], briefing.facts["examples"]
        shared = self.on_device(within("shared", briefing.tensors))
        self._shared = [within(part, shared) for part in range(len(self.method))]

    def on_device(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor.to(self.network.device) for name, tensor in tensors.items()}

    def load(self, request: Parcel) -> Tensor:
        """The request's weights. Its buffers go into the network."""
        self.network.set_buffers(within("buffers", request.tensors))
        return request.tensors["weights"].to(self.network.device)

    def examples(self, split: str, stage: int, nodes: Sequence[int]) -> list[Examples]:
        return [self.holding.sites[node].streams[split][stage - 1] for node in nodes]

    def pack(self, split: str) -> Pack:
        """Of the current stage."""
        if split not in self._packs:
            nodes = list(self.holding.sites)
            parts = self.examples(split, self.stage, nodes)
            rows = _end_to_end(dict(zip(nodes, map(len, parts), strict=True)))
            examples = Examples.join(parts)
            data = self.encoder.batch(examples)
            if split == "train" and self.holding.study.scaling.per_site:
                self._standardise(data.inputs, rows.values())
            _, patient, count = np.unique(examples.people, return_inverse=True, return_counts=True)
            worth = 1 / count[patient] ** (not self.holding.columns.forecasts)
            self._packs[split] = Pack(data, data.inputs.new_tensor(worth), rows)
        return self._packs[split]

    def _standardise(self, inputs: Tensor, sites: Iterable[range]) -> None:
        """Each site's features, by its own rows. One that is constant there becomes zero."""
        features = [i for i, role in enumerate(self.network.shape.roles) if role in FEATURES]
        for rows in (slice(own.start, own.stop) for own in sites if own):
            own = inputs[rows, features].double()
            spread = own.std(0, correction=0)
            inputs[rows, features] = (
                (own - own.mean(0)) / spread.where(spread > 1e-6, torch.inf)
            ).float()

    def spread(self, request: Parcel) -> Spread | None:
        sums = request.tensors.get("errors")
        return None if sums is None else Spread(self.drivers, sums.to(self.network.device))

    def forecast(self, request: Parcel, examples: Examples) -> Floats:
        """Probabilities of labels; or means, followed by the half-widths of their intervals."""
        batch, spread = self.encoder.batch(examples), self.spread(request)
        outputs = self.network.outputs(self.load(request), batch)
        values = self.encoder.forecasts(examples, self.network.objective.forecast(outputs, batch))
        if spread is None:
            return values
        widths = spread.relative(batch.inputs).cpu() * request.tensors["half_widths"]
        return np.hstack([values, widths.numpy()])

    def random(self, node: int, *moment: Any) -> np.random.Generator:
        study, site = self.holding.study, self.holding.sites[node]
        return seeds.generator(study.seed, site.key, self.stage, *moment)

    def moments(self, round_: int, weights: Tensor) -> list[Moment]:
        """What each strategy knows on both sides."""
        stages = self.holding.study.stream.stages or 1
        return [
            Moment(self.stage, stages, round_, self._examples, self.network, weights, shared)
            for shared in self._shared
        ]

    def views(
        self, context: protocol.Context, moments: Sequence[Moment], ask: str, **more: Any
    ) -> list[Site]:
        """What each strategy sees at one site. `keep` saves what the hooks did to the stores."""
        node, kept = context.node_id, protocol.get(context.state, protocol.LOCAL)
        local = {name: tensor.clone() for name, tensor in self.on_device(kept.tensors).items()}
        if local and Layout(kept.facts).shapes != self.network.layout.shapes:
            local = self.network.layout.follow(local, Layout(kept.facts))
        pack = self.pack("train")
        rows = slice(pack.rows[node].start, pack.rows[node].stop)
        return [
            Site(
                **vars(moment),
                name=self.holding.sites[node].name,
                local=within(part, local),
                data=pack.data[rows],
                independence=pack.independence[rows],
                random=self.random(node, moment.round, ask, part),
                **more,
            )
            for part, moment in enumerate(moments)
        ]

    def keep(self, context: protocol.Context, views: Sequence[Site]) -> None:
        local = {
            k: v for part, view in enumerate(views) for k, v in under(part, view.local).items()
        }
        if local or protocol.LOCAL in context.state:
            protocol.put(context.state, protocol.LOCAL, Parcel(self.network.layout.shapes, local))
