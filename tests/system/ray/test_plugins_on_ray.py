"""A researcher's plug-ins in Ray's workers."""

import re

import pandas as pd
import pytest

import wardround
from helpers import ROOT, cli, visits, write_study
from helpers.forks import exit_status
from helpers.plug_ins import Faulty

GUIDE = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)


def test_the_guides_strategy_works_from_a_file_beside_the_study(tmp_path):
    (tmp_path / "mine.py").write_text(GUIDE[0][1])
    study = write_study(tmp_path, visits(), engine={"workers": 1})
    done = cli(*GUIDE[1][1].split()[1:], "--seeds", 1, "--out", "compared", cwd=tmp_path)
    assert done.returncode == 0 and "mine:Anchor" in done.stdout, done.stderr

    result = wardround.run(
        study, tmp_path / "ray", engine="ray", set={"strategies": ["mine.py:Anchor"]}
    )
    logged = pd.read_csv(result.folder / "logged.csv")
    assert logged["value"].tolist() == result.cycles["rounds"].tolist() != [10] * 4
    assert "rounds used" in result.report.read_text()
    assert exit_status("resume", result.folder) == 0


def test_an_exception_shows_its_own_line_with_the_site_stage_and_round(run):
    with pytest.raises(ZeroDivisionError) as caught:
        run(visits(), strategies=[Faulty("raises")], engine={"name": "ray", "workers": 1})
    shown = str(caught.getrepr(style="native"))
    assert "1 / 0" in shown and "In Faulty.report at site 'Bern', stage 2, round 3." in shown
