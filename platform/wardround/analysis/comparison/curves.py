"""Label-efficiency curves, with the comparison paper's tests: Welch's, and a two-way ANOVA."""

import itertools
from collections.abc import Sequence

import pandas as pd
from scipy.stats import ttest_ind
from statsmodels.stats.anova import AnovaRM

from wardround.analysis.comparison.plan import Method
from wardround.report.charts import Chart, Series
from wardround.text import title

KEYS = ["target", "metric"]


def curve_tables(methods: Sequence[Method], seeds: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """From each method's and seed's final metrics. Seeds are the ANOVA's subjects."""
    points = pd.DataFrame(
        [(m.name, *m.point) for m in methods if m.point], columns=["name", "method", "at"]
    )
    rows = seeds[seeds["metric"].str.fullmatch(r"rmse|accuracy|kappa|auc(_ge_.*)?|pair_accuracy")]
    rows = points.merge(rows.rename(columns={"method": "name"}))
    curve = rows.groupby([*KEYS, "method", "at"], sort=False)["value"].agg(
        mean="mean", sem="sem", seeds="size"
    )
    welch, anova = [], []
    for key, own in rows.groupby(KEYS, sort=False):
        table = own.pivot(index="seed", columns=["method", "at"], values="value").dropna()
        names = list(table.columns.unique("method")) * (len(table) > 1)
        for (a, b), at in itertools.product(itertools.combinations(names, 2), own["at"].unique()):
            if (a, at) in table and (b, at) in table:
                test = ttest_ind(table[a, at], table[b, at], equal_var=False)
                welch.append(
                    (
                        *key,
                        at,
                        a,
                        b,
                        (table[a, at] - table[b, at]).mean(),
                        test.statistic,
                        test.pvalue,
                    )
                )
        if names[1:] and table.shape[1] == len(names) * own["at"].nunique():
            whole = own[own["seed"].isin(table.index)].rename(columns={"at": "size"})
            fit = AnovaRM(whole, "value", "seed", ["method", "size"]).fit().anova_table
            anova += [(*key, *row) for row in fit.itertuples()]
    return {
        "curve": curve.reset_index(),
        "welch": pd.DataFrame(
            welch, columns=[*KEYS, "at", "method", "other", "difference", "t", "p"]
        ),
        "anova": pd.DataFrame(anova, columns=[*KEYS, "effect", "f", "df", "df_error", "p"]),
    }


def curve_charts(curve: pd.DataFrame, key: str) -> list[Chart]:
    """Means, with their standard errors."""
    return [
        Chart(
            f"{title(str(metric))} of {target}",
            key,
            [
                Series(
                    str(name),
                    x["at"],
                    x["mean"],
                    colour,
                    "marked",
                    x["mean"] - x["sem"],
                    x["mean"] + x["sem"],
                )
                for colour, (name, x) in enumerate(own.groupby("method", sort=False))
            ],
        )
        for (target, metric), own in curve.groupby(KEYS)
    ]
