"""Federated averaging (McMahan et al., 2017)."""

from dataclasses import dataclass

from wardround.strategy import Strategy


@dataclass(frozen=True)
class FedAvg(Strategy):
    """The mean of the sites' weights by example count, and nothing against forgetting."""
