"""Forms, their schemas, and BIDS."""

import json

import nibabel
import numpy as np
import pandas as pd
import pytest

import wardround
from helpers import COLUMNS, SHARED, needs_shared
from helpers.records import LABS, MAIN, PEOPLE, TABLE, write_bids
from wardround import InputError
from wardround_scenarios.images import volumes
from wardround_scenarios.tables.bids import read_bids


def joined(people=None, labs=None):
    forms = {
        "people": {"table": PEOPLE} | (people or {}),
        "labs": {"table": LABS[::-1]} | (labs or {}),
    }
    return wardround.check(wardround.Study(data=MAIN, forms=forms))


def test_forms_join_by_patient_and_visit():
    whole = wardround.check(wardround.Study(data=COLUMNS | {"table": TABLE}))
    assert joined().fingerprint == whole.fingerprint
    assert "lab" not in joined(labs={"masked": True}).columns.numbers


def test_a_schema_refuses_blanks_or_drops():
    fields, low = {"lab": {"bounds": [3, 9]}}, (LABS["lab"] < 3).sum()
    with pytest.raises(InputError, match="should be a number from 3 to 9"):
        joined(labs={"fields": fields})
    with pytest.raises(InputError, match="'placebo' should be one of Drug"):
        joined(people={"fields": {"arm": {"categories": ["Drug"]}}})
    blanked = joined(labs={"fields": fields, "invalid": "missing"})
    assert f"from 3 to 9: {low}." in blanked.notes[0] and blanked.columns.bounds == {"lab": (3, 9)}
    dropped = joined(labs={"fields": fields, "invalid": "missing", "missing": "drop"})
    kept = TABLE[TABLE["lab"] >= 3]
    assert len(dropped.index) == len(kept) - kept["id"].nunique()
    with pytest.raises(InputError, match="the same visit, with other values"):
        joined(labs={"table": pd.concat([LABS, LABS[:1].assign(lab=0)])})


@needs_shared
def test_real_scans_are_resampled_to_a_millimetre_where_nibabel_puts_them():
    from nibabel.processing import resample_from_to

    table = read_bids(SHARED / "data/bids_spine_tiny")
    assert table["participant_id"].tolist() == [f"sub-unf0{n}" for n in (1, 2, 3)]
    for kind in "T1w", "T2w", "T2star":
        scan = nibabel.load(path := SHARED / table[kind].iloc[0])
        assert (
            table[f"{kind}.EchoTime"].iloc[0]
            == json.loads(path.with_suffix("").with_suffix(".json").read_text())["EchoTime"]
        )
        field = volumes.default_field([volumes.extent(path)])
        ours, grid = volumes.resampled(path, field := min(field, 128)), np.eye(4)
        grid[:3, 3] = (
            nibabel.affines.apply_affine(scan.affine, (np.array(scan.shape) - 1) / 2)
            - (field - 1) / 2
        )
        exact = nibabel.Nifti1Image(scan.get_fdata(), scan.affine)
        theirs = resample_from_to(exact, ((field,) * 3, grid), order=1, cval=np.nan).get_fdata()
        theirs = 255 * (theirs - exact.get_fdata().min()) / np.ptp(exact.get_fdata())
        inside = ~np.isnan(theirs)
        assert inside.sum() > 1000 and ours[inside] == pytest.approx(theirs[inside], abs=0.01)


def test_metadata_is_inherited_unless_a_scan_has_its_own(tmp_path):
    write_bids(tmp_path)
    table = read_bids(tmp_path)
    assert table["T2w.EchoTime"].tolist() == [0.2] + [0.1] * 139
    assert table["month"].tolist() == ["0", "6"] * 70


def test_a_password_is_kept_out_of_the_study():
    with pytest.raises(InputError, match="WARDROUND_MONGODB_PASSWORD"):
        wardround.load_study("pbc", {"data.store": "mongodb://me:secret@127.0.0.1/x"})
