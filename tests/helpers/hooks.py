"""Strategies made of a few hooks, and a small study to try them in."""

from helpers import flat
from wardround.strategy import Strategy

TABLE = flat(sizes=(20, 30), inputs=3)


STEPS = {"rounds": 2, "local_steps": 3, "batch_size": 999, "learning_rate": 0.05}


def made(**hooks):
    """A strategy with these hooks, importable from here."""
    globals()["Mine"] = type("Mine", (Strategy,), hooks | {"__module__": __name__})
    return f"{__name__}:Mine"


def of_the_module(self, site, batch, outputs):
    return sum(0.15 * x.square().sum() for x in site.network.module.parameters())


def freezes(self, site):
    site.network.module.requires_grad_(False)


def yields(self, site):
    yield
