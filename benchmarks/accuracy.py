"""The default recipe beside pooled ridge and boosting, with only `[data]` set; and `node`.

    python benchmarks/accuracy.py DATA

DATA holds cdystonia/cdystonia.csv, paquid/paquid.csv, msm_cav/cav.csv and
parkinsons_telemonitoring/parkinsons_updrs.csv, which are not bundled.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

import wardround

METHODS = ["default", "last-value", "ridge", "boosting"]


def cohorts(folder):
    pbc, opt = (
        wardround.load_study(name).data.model_dump(exclude_unset=True) for name in ("pbc", "opt")
    )
    return {
        "cdystonia, twstrs": {
            "table": folder / "cdystonia/cdystonia.csv",
            "patient": "id",
            "site": "site",
            "time": "week",
            "targets": "twstrs",
            "features": ["age", "sex", "treat"],
            "categorical": ["sex", "treat"],
        },
        "paquid, MMSE": {
            "table": folder / "paquid/paquid.csv",
            "patient": "ID",
            "time": "age",
            "targets": "MMSE",
            "features": ["BVRT", "IST", "HIER", "CESD", "CEP", "male"],
        },
        "pbc, albumin": pbc,
        "pbc, bilirubin": pbc | {"targets": "bili", "features": [*pbc["features"], "albumin"]},
        "msm_cav, state": {
            "table": folder / "msm_cav/cav.csv",
            "patient": "PTNUM",
            "time": "years",
            "targets": "state",
            "features": ["age", "dage", "sex", "pdiag", "cumrej"],
        },
        "opt, pocket depth": opt,
    }


def coverages(out):
    """Of each site, stage and stage at a site that has 100 test examples over the splits."""
    rows = pd.concat(map(pd.read_csv, out.glob("default/seed-*/metrics.csv")))
    rows = rows.query("split == 'test' and metric == 'coverage' and stage == stage.max()")
    sums = rows.eval("value = value * n").groupby(["site", "eval_stage"])[["value", "n"]].sum()
    return sums.query("n >= 100").eval("value / n")


def main(folder):
    print("| cohort |", " | ".join(METHODS), "| gap | coverage | by site and stage | better than |")
    for name, data in cohorts(folder).items():
        with tempfile.TemporaryDirectory() as out:
            found = wardround.compare(wardround.Study(data=data), METHODS, 10, out)
            covered = coverages(Path(out))
        means = found.summary.set_index(["metric", "method"])["mean"]
        rmse = means["rmse"][METHODS]
        behind = rmse["default"] / rmse[["ridge", "boosting"]].min() - 1
        wins = found.differences.query(
            "method == 'default' and metric == 'rmse' and verdict == 'better'"
        )
        cells = [
            name,
            *(f"{x:.4g}" for x in rmse),
            f"{behind:+.1%}",
            f"{means['coverage', 'default']:.1%}",
            f"{covered.min():.1%} to {covered.max():.1%} in {len(covered)}",
        ]
        print(f"| {' | '.join(cells)} | {', '.join(wins['other'])} |", flush=True)


def repeated_rows(folder, splits=100):
    """Same-visit scores of 42 patients with some 140 recordings each, beside their mean."""
    data = {"table": folder / "parkinsons_telemonitoring/parkinsons_updrs.csv"}
    data |= {"patient": "subject#", "time": "test_time", "targets": "total_UPDRS"}
    data["features"] = ["age", "sex", "Jitter*", "Shimmer*", "NHR", "HNR", "RPDE", "DFA", "PPE"]
    study = wardround.Study(data=data, task={"predict": "same-visit"})
    with tempfile.TemporaryDirectory() as out:
        means = wardround.compare(study, "default", splits, out).summary.set_index("metric")["mean"]
    print(f"| parkinsons | {means['rmse']:.4g} | the mean: {means['constant_rmse']:.4g} |")


def node(folder):
    """`node` with its defaults, on two scores and a grade."""
    tables = cohorts(folder)
    stage = wardround.load_study("pbc-stage").data.model_dump(exclude_unset=True)
    chosen = {name: tables[name] for name in ("cdystonia, twstrs", "paquid, MMSE")}
    for name, data in (chosen | {"pbc, stage": stage}).items():
        with tempfile.TemporaryDirectory() as out:
            found = wardround.compare(wardround.Study(data=data, model="node"), "default", 10, out)
        means, metric = (
            found.summary.set_index("metric")["mean"],
            "auc" if data is stage else "rmse",
        )
        print(f"| {name} | {metric} | {means[metric]:.4g} | {means[f'last_value_{metric}']:.4g} |")


if __name__ == "__main__":
    for part in main, repeated_rows, node:
        part(Path(sys.argv[1]))
