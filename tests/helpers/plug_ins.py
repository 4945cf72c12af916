"""Strategies that tests use on both engines."""

from dataclasses import dataclass

import torch

import wardround


@dataclass(frozen=True)
class Counter(wardround.Strategy):
    """Passes a number through all three stores."""

    def report(self, site, weights):
        site.local["rounds"] = site.local.get("rounds", torch.tensor(0)) + 1
        site.local["seen"] = site.local.get("seen", torch.zeros_like(weights)) + 1
        assert site.shared.get("round", 0) == site.local["rounds"] - 1
        return {"rounds": site.local["rounds"]}

    def update(self, server, merged, reports):
        server.shared.setdefault("round", torch.tensor(0)).add_(1)
        server.private["total"] = reports["rounds"]
        return merged


CALLS = []


@dataclass(frozen=True)
class Faulty(wardround.Strategy):
    fault: str = ""

    def update(self, server, merged, reports):
        if self.fault == "random":
            return merged + 1e-3 * torch.rand_like(merged)
        if self.fault == "in place":
            server.weights.add_(0.1)
        if self.fault == "hidden state":
            CALLS[:] = [] if (server.stage, server.round) == (1, 1) else [*CALLS, 1]
            return merged + 1e-3 * len(CALLS)
        if self.fault == "fixed shape":
            return merged + server.private.setdefault("_zeros", 0 * merged)
        return None if self.fault == "no result" else merged

    def report(self, site, weights):
        return (
            {"x": 1 / 0}
            if (self.fault, site.name, site.stage, site.round) == ("raises", "Bern", 2, 3)
            else {}
        )
