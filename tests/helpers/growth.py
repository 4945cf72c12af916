"""A small progressive model, and strategies that watch it change."""

from dataclasses import dataclass

import torch

import wardround

SMALL = {"name": "progressive", "channels": [4, 6], "flat": 8, "depths": [1, 2], "growth_rate": 2}
STAGES = {"by": "batch", "stages": 3}
LOG = []


@dataclass(frozen=True)
class Watcher(wardround.Strategy):
    def correct(self, site, weights, gradient):
        if LOG and LOG[-1]["pruned"].shape == weights.shape and LOG[-1]["stage"] == site.stage:
            assert not weights[LOG[-1]["pruned"]].any()

    def update(self, server, merged, reports):
        state = server.model._state
        named = server.layout.split(server.weights) | state.buffers
        LOG.append({"stage": server.stage, "named": named, "pruned": server.model.pruned})
        assert not server.weights[server.model.pruned].any()
        return merged + 1e-4  # As a server optimiser might.


@dataclass(frozen=True)
class Absent(wardround.Strategy):
    """Bern trains in the first stage and the last. It keeps the weights' ids to check on return."""

    def select(self, server, sites):
        return [site for site in sites if site != "Bern" or server.stage in (1, 4)]

    def report(self, site, weights):
        name = "blocks.table-dense1.linear.bias"
        ids = torch.tensor(site.layout.ids(name, 0)) + 1.0
        if site.name == "Bern" and site.stage == 1:
            site.local["ids"] = torch.zeros_like(weights)
            site.layout.split(site.local["ids"])[name].copy_(ids)
        if site.name == "Bern" and site.stage == 4:
            kept = site.layout.split(site.local["ids"])[name]
            assert kept.equal(ids * (ids <= 16)) and 0 < (kept > 0).sum() < 16
            return {"back": torch.ones(1)}
        return {}

    def update(self, server, merged, reports):
        LOG.extend(reports)
        return merged
