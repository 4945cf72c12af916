"""The commands, run as a user runs them."""

import pytest

import wardround
from helpers import SHARED, cli, final, needs_shared, visits, write_study


def test_the_demo_beats_the_last_value_and_prints_only_its_table(tmp_path):
    done = cli("run", "pbc", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    model, last_value = map(
        float, next(x for x in done.stdout.splitlines() if "RMSE" in x).split()[2:4]
    )
    assert model < 0.95 * last_value
    assert len(done.stdout.splitlines()) < 15
    assert (tmp_path / "runs/pbc/report.html").exists()
    assert 'name = "dmopwc"' in (tmp_path / "runs/pbc/study.toml").read_text()


@pytest.mark.parametrize(
    "study",
    [
        "opt",
        *(
            pytest.param(SHARED / f"studies/{n}.toml", marks=needs_shared, id=n)
            for n in ("cdystonia", "paquid")
        ),
    ],
)
def test_real_cohorts_beat_the_last_value(tmp_path, study):
    errors = wardround.run(study, tmp_path).summary.query("metric == 'rmse'")
    assert (errors["model"] < errors["last_value"]).all()


@needs_shared
def test_the_heart_study_keeps_its_given_split(tmp_path):
    result = wardround.run(SHARED / "studies/heart.toml", tmp_path)
    assert len(result.predictions) == 254
    assert final(result, "auc") > 0.8


def test_check_shows_sites_by_stages_and_writes_nothing(tmp_path):
    done = cli("check", "opt", cwd=tmp_path)
    assert done.returncode == 0
    assert {"KY", "MN", "MS", "NY", "all"} <= {
        line.split()[0] for line in done.stdout.splitlines() if line.strip()
    }
    assert not list(tmp_path.iterdir())


def test_list_shows_studies_strategies_models_and_options():
    assert {"pbc", "opt", "dmopwc", "time_order", "mlp", "hidden"} <= set(
        cli("list").stdout.split()
    )
    assert wardround.list().set_index("name").loc["ewc", "options"]["strength"] == 1


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["run", "pcb"], "Did you mean 'pbc'"),
        (["run", "study.toml", "--engine", "rey"], "Did you mean 'ray'"),
        (["run", "study.toml", "--set", "data.table=none.csv"], "none.csv"),
        (["run", "visits.csv"], "not valid TOML"),
        (["resume", "."], "holds no run"),
        (["run", "study.toml", "--set", "training.learning_rate=1e4"], "diverged at site 'Bern'"),
    ],
)
def test_bad_input_exits_2_with_one_message(tmp_path, arguments, message):
    write_study(tmp_path, visits(), strategies=["curvature"])
    done = cli(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
