"""After an update: scores that speak of all stages, though the new table has only some of them."""

import pandas as pd

from wardround.study import Study
from wardround.text import figure, title


def last_scored(metrics: pd.DataFrame, study: Study, split: str) -> pd.DataFrame:
    """Each stage's metrics that can be pooled, from the newest model that met all its examples."""
    rows = metrics.query(f"split == '{split}' and site == 'all' and eval_stage != 'all'")
    rows = rows.assign(power=_plain(rows["metric"]).map(study.data.outcome.metrics.powers))
    rows = rows.dropna(subset="power").sort_values(["n", "stage"], kind="stable")
    return rows.drop_duplicates(["eval_stage", "target", "metric"], keep="last")


def stale_stages(metrics: pd.DataFrame, study: Study, split: str = "test") -> list[int]:
    """The stages whose held-out examples the final model has not all been scored on."""
    rows = last_scored(metrics, study, split)
    return sorted({*map(int, rows.loc[rows["stage"] < metrics["stage"].max(), "eval_stage"])})


def pooled_rows(metrics: pd.DataFrame, study: Study, split: str) -> pd.DataFrame:
    """`target, metric, value, n` over all stages as they were last scored."""
    rows = last_scored(metrics, study, split)
    rows["value"] = rows["value"] ** rows["power"] * rows["n"]
    sums = rows.groupby(["target", "metric", "power"], as_index=False)[["value", "n"]].sum()
    return sums.assign(value=(sums["value"] / sums["n"]) ** (1 / sums["power"]))


def update_notes(metrics: pd.DataFrame, study: Study) -> list[str]:
    """Says which scores are an earlier model's, and gives the new table's own."""
    if not (stale := stale_stages(metrics, study)):
        return []
    named = study.data.outcome.metrics
    pooled = ", ".join(map(title, named.powers))
    notes = [
        f"{pooled} are over all stages' test examples. The new table lacks those of stage"
        f"{'s' * (len(stale) > 1)} {', '.join(map(str, stale))}, which count as an earlier model "
        "scored them. Any other score is of the new table alone."
    ]
    own = metrics.query("split == 'test' and site == 'all' and eval_stage == 'all'")
    own = own[(own["stage"] == metrics["stage"].max()) & (own["metric"] == named.headline)]
    return notes + [
        f"On the new table's {row.n:,} test examples alone, {row.target} has "
        f"{title(named.headline)} {figure(row.value)}."
        for row in own.head(10).itertuples()
    ]


def _plain(metrics: pd.Series) -> pd.Series:
    return metrics.str.removeprefix("last_value_").str.removeprefix("constant_")
