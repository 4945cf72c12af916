"""Which items a grading page shows."""

import pytest

import wardround
from helpers import graded_items, judgments


def test_a_page_holds_one_sites_items_and_overwrites_nothing(tmp_path):
    table = graded_items()
    data = {"table": table, "item": "item", "site": "clinic", "split": "split", "features": ["x*"]}
    study = wardround.Study(data=data | {"comparisons": judgments(table)})
    with pytest.raises(wardround.InputError, match="--site"):
        wardround.grade(study, tmp_path / "page.html")
    shown = wardround.grade(study, tmp_path / "page.html", site="b").tasks.to_numpy().ravel()
    assert set(shown) <= set(table.query("clinic == 'b'")["item"])
    splits = table.set_index("item")["split"][shown].to_numpy().reshape(-1, 2)
    assert (splits[:, 0] == splits[:, 1]).all() and len(set(splits[:, 0])) == 3
    with pytest.raises(wardround.InputError, match="exists already"):
        wardround.grade(study, tmp_path / "page.html", site="b")
