"""Reading and staging visits, beside pandas reading the same file.

    python benchmarks/reading.py

The tables are synthetic: five visits a patient, twenty sites, eight numbers and two categories.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from clock import python

DATA = {
    "patient": "id",
    "site": "site",
    "time": "day",
    "targets": ["y"],
    "features": ["x*", "sex", "arm"],
}
CHECK = """
import resource, sys, time, pandas, wardround
wardround.check("pbc")
study = wardround.Study(data=DATA | {"table": sys.argv[1]})
found = {"pandas": lambda: pandas.read_csv(sys.argv[1]), "ours": lambda: wardround.check(study)}
def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
times = [[seconds(work) for work in found.values()] for _ in range(3)]
print(*map(min, zip(*times)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6)
"""


def write_visits(path, patients, numbers=8, visits=5):
    random, patient = np.random.default_rng(0), np.arange(patients).repeat(visits)
    table = pd.DataFrame(random.normal(50, 10, (len(patient), numbers)).round(2)).add_prefix("x")
    keys = {"id": [f"P{x:07}" for x in patient], "site": [f"site {x % 20}" for x in patient]}
    keys["day"] = random.integers(20, 400, (patients, visits)).cumsum(1).ravel()
    keys |= {"sex": np.array(["f", "m"])[patient % 2], "arm": np.array(list("abc"))[patient % 3]}
    pd.concat(
        [pd.DataFrame(keys | {"y": table["x0"] + random.normal(size=len(table)).round(1)}), table],
        axis=1,
    ).to_csv(path, index=False, float_format="%.2f")


def main(folder):
    file = folder / "visits.csv"
    for patients, numbers in (20_000, 8), (200_000, 8), (60, 120_000):
        write_visits(file, patients, numbers)
        theirs, ours, peak = map(float, python("-c", f"DATA = {DATA}{CHECK}", file)[1].split())
        cost = f"{ours:.2f} s, {ours / theirs:.1f} x pandas; {peak:.2f} GB"
        print(f"{5 * patients:,} visits x {numbers:,}: {cost}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
