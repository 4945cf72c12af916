"""Which way each metric of a comparison is better."""

from wardround.runs.results.own_metrics import own_signs
from wardround.study import Study


def metric_signs(study: Study, built_in: tuple[str, ...]) -> dict[str, int]:
    """1 where higher is better, else -1: for these metrics, the user's, and the continual ones."""
    metrics = study.outcome.metrics
    found = {name: -1 if name in metrics.errors else 1 for name in built_in} | own_signs(study)
    return found | {"incremental_accuracy": 1, f"forgetting_{metrics.headline}": -1}
