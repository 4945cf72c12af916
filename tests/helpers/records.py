"""A cohort on several forms, and one in BIDS."""

import nibabel
import numpy as np
import pandas as pd
import pytest

import wardround
from helpers import COLUMNS, visits
from wardround import InputError

TABLE = visits()
PEOPLE = TABLE[["id", "clinic", "age", "arm"]].drop_duplicates()
LABS = TABLE[["id", "week", "lab"]].dropna()
MAIN = COLUMNS | {"table": TABLE[["id", "clinic", "week", "score"]], "features": []}


def write_bids(root):
    """Synthetic. The score is a ball's radius in mm plus a dose; scanners' voxels differ."""
    random, rows = np.random.default_rng(0), []
    (root / "dataset_description.json").write_text('{"Name": "synthetic", "BIDSVersion": "1.9.0"}')
    (root / "T2w.json").write_text('{"EchoTime": 0.1}')
    for number in range(70):
        subject, voxel = f"sub-{number:02}", (1, 1, 1) if number % 2 else (-2, 1, 2)
        for session, month in ("ses-a", 0), ("ses-b", 6):
            radius, dose = random.uniform(2.5, 7), random.normal()
            axes = [(np.arange(16 // abs(v)) - (16 // abs(v) - 1) / 2) * v for v in voxel]
            ball = np.clip(radius - np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0), 0, 1)
            (folder := root / subject / session / "anat").mkdir(parents=True)
            scan = random.uniform(50, 900) * (ball + 0.05 * random.random(ball.shape))
            nibabel.save(
                nibabel.Nifti1Image(scan, np.diag([*voxel, 1])),
                folder / f"{subject}_{session}_T2w.nii.gz",
            )
            rows.append((subject, month, dose, radius + dose))
        (root / subject / f"{subject}_sessions.tsv").write_text(
            "session_id\tmonth\nses-a\t0\nses-b\t6\n"
        )
    (root / "sub-00/ses-a/anat/sub-00_ses-a_T2w.json").write_text('{"EchoTime": 0.2}')
    return pd.DataFrame(rows, columns=["participant_id", "month", "dose", "score"])


def assert_refuses_rows_that_could_not_be_joined(store):
    study = wardround.Study(data=MAIN | {"store": store}, forms={"labs": {}})
    wardround.store(study, "labs", LABS[:20])
    for rows, message in (
        (LABS[10:30].assign(lab=0), "with other values"),
        (pd.concat([LABS[30:], LABS[-1:].assign(lab=0)]), "with other values"),
        (LABS[30:].assign(id=LABS["id"].shift(40)), "'id': it is empty"),
        (LABS[30:].assign(week=LABS["week"].shift(40)), "'week': it is empty"),
        (LABS[30:].drop(columns="week"), "no column 'week'"),
    ):
        with pytest.raises(InputError, match=message):
            wardround.store(study, "labs", rows)
    wardround.store(study, "labs", LABS)
    alone = wardround.Study(data=MAIN, forms={"labs": {"table": LABS}})
    assert wardround.check(study).fingerprint == wardround.check(alone).fingerprint
