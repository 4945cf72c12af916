"""The default recipe beside pooled ridge and boosting, with only `[data]` set; and `node`.

    python benchmarks/accuracy.py DATA

DATA holds cdystonia/cdystonia.csv, paquid/paquid.csv and msm_cav/cav.csv, which are not bundled.
"""

import sys
import tempfile
from pathlib import Path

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


def main(folder):
    print(f"| cohort | {' | '.join(METHODS)} | against the better peer | coverage | better than |")
    for name, data in cohorts(folder).items():
        with tempfile.TemporaryDirectory() as out:
            found = wardround.compare(wardround.Study(data=data), METHODS, 10, out)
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
        ]
        print(f"| {' | '.join(cells)} | {', '.join(wins['other'])} |", flush=True)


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
    main(Path(sys.argv[1]))
    node(Path(sys.argv[1]))
