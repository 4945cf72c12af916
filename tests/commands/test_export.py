"""Exported apps, on a stand-in for a SuperLink that is quick."""

import copy
import itertools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from flwr.supercore.task_identity import TaskIdentity
from PIL import Image

import wardround
from helpers import assert_agree, graded_items, judgments, visits, write_study
from helpers.exports import assert_as_simulated, exported
from wardround import InputError
from wardround.deployment import node_grid
from wardround.deployment.coordinator import server_app
from wardround.deployment.node import client_app
from wardround.federation import records
from wardround.federation.messages import Score
from wardround.federation.records import Context, RecordDict

SHORT = {"training": {"rounds": 2}, "stream": {"stages": 2}}
NODE = SHORT | {"model": {"name": "node", "cell": "gru"}, "strategies": ["dmopwc"]}
PRUNED = SHORT | {
    "model": "progressive",
    "strategies": [{"name": "prune", "remove": "units", "steps": 1, "rounds": 1}],
}
GRADES = {"targets": ["grade"], "kind": "grade"}


class Link:
    """Like a SuperLink, it gives a ClientApp nothing from one message to the next."""

    def __init__(self, app, configs):
        self.app, self.configs = client_app(app), dict(enumerate(configs, 70))
        self.lives, self.replies = dict.fromkeys(self.configs, "0"), {}
        self.numbers, self.loses, self.traffic = itertools.count(), lambda node, message: False, []

    def get_nodes(self):
        return [SimpleNamespace(node_id=n, last_activated_at=x) for n, x in self.lives.items()]

    def push_messages(self, messages):
        (message,) = copy.deepcopy(messages)
        node, number = message.metadata.dst_node_id, str(next(self.numbers))
        vars(message.metadata)["_message_id"] = number
        reply = self.app(message, Context(0, node, self.configs[node], RecordDict(), {}))
        self.traffic.append(reply)
        if not self.loses(node, message):
            self.replies[number] = reply
        return [number]

    def pull_messages(self, numbers):
        return [self.replies.pop(number) for number in numbers if number in self.replies]


@pytest.fixture(autouse=True)
def in_a_task(monkeypatch):
    for name in "_task_id", "_run_id", "_node_id":
        monkeypatch.setattr(TaskIdentity, name, 1)
    monkeypatch.setattr(node_grid, "POLL", 0)


def serve(app, link, out):
    server_app(app)(link, Context(0, 0, {}, RecordDict(), {"out": str(out)}))


@pytest.mark.parametrize(
    "data, sections",
    [
        ({}, NODE | {"pretraining": {"rounds": 1}}),
        (GRADES, PRUNED),
        ({}, SHORT | {"stream": {"by": "time", "stages": 3}, "strategies": ["scaffold", "replay"]}),
        ({}, SHORT | {"stream": {"by": "batch", "batch": "wave"}}),
    ],
    ids=["node", "progressive", "stores by time", "default by batch"],
)
def test_sites_with_their_own_files_agree_with_the_local_engine(tmp_path, data, sections):
    table = visits(240)
    table = table.assign(
        wave=np.where(table["clinic"] == "Bern", "w10", "w" + (table["age"] // 70 + 9).astype(str))
    )
    table.loc[table["clinic"] == "Cork", "lab"] = np.nan
    app, local, configs = exported(tmp_path, table, data, **sections)
    serve(app, Link(app, configs), tmp_path / "run")
    assert_as_simulated(tmp_path / "run", local, configs)
    found = [wardround.predict(x, table)["predicted"] for x in (tmp_path / "run", local.folder)]
    assert found[0].astype(float).to_numpy() == pytest.approx(found[1].astype(float), abs=1e-3)


def test_sites_with_their_own_comparisons_agree_too(tmp_path):
    items = graded_items()
    pairs = judgments(items)
    pairs = pairs[pairs["first"].astype(int) % 2 == 0]  # The other clinic has only classes.
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    data = {"patient": None, "time": None, "item": "item", "features": ["x*"], "split": "split"}
    data |= GRADES | {"comparisons": "pairs.csv", "graders": ["grade"], "targets": ["reference"]}
    app, local, configs = exported(
        tmp_path, items.assign(reference=items["grade"]), data, training={"rounds": 2}
    )
    configs[0]["data.comparisons"] = str(tmp_path / "pairs.csv")
    serve(app, Link(app, configs), tmp_path / "run")
    assert_agree(wardround.Result(tmp_path / "run", local.study, ()), local)


def test_a_lost_reply_a_restart_and_a_resumed_server_change_nothing(tmp_path):
    sections = SHORT | {"strategies": ["scaffold"], "quorum": {"share": 1, "seconds": 30}}
    app, local, configs = exported(tmp_path, visits(150), **sections)
    link, seen = Link(app, configs), itertools.count()

    def loses(node, message):
        if node == 71 and message.metadata.message_type == "train" and (n := next(seen)) in (1, 3):
            link.lives[node] = str(n)
            if n == 3:
                raise KeyboardInterrupt
            return True
        return False

    link.loses = loses
    with pytest.raises(KeyboardInterrupt):
        serve(app, link, tmp_path / "run")
    serve(app, link, tmp_path / "run")
    assert_as_simulated(tmp_path / "run", local, configs)
    with pytest.raises(InputError, match="real sites"):
        wardround.resume(tmp_path / "run")


@pytest.mark.parametrize("torn", [False, True])
def test_sites_go_back_with_a_server_that_resumes_at_a_stages_end(tmp_path, torn):
    app, local, configs = exported(
        tmp_path, visits(150), **SHORT, model="linear", strategies=["si", "replay", "scaffold"]
    )
    link, out = Link(app, configs), tmp_path / "run"
    link.loses = lambda _, message: message.metadata.message_type == Score.route and 1 / 0
    with pytest.raises(ZeroDivisionError):
        serve(app, link, out)
    if torn:
        (out / "checkpoint.safetensors").write_bytes(b"torn")
    serve(app, Link(app, configs), out)
    assert_as_simulated(out, local, configs)
    assert len(list(tmp_path.glob("site-0/*/0*.safetensors"))) < 8


def test_sites_whose_tables_differ_agree_with_the_local_engine(tmp_path, monkeypatch):
    """One has no example; one has only digits for a category, and its file comes late."""
    table = pd.concat([visits(150), visits(20).query("week == 0").assign(clinic="Dull")])
    table["arm"] = np.where(
        table["age"] % 9 == 0, "01", np.where(table["clinic"] == "Cork", "02", "other")
    )
    app, local, configs = exported(tmp_path, table, **SHORT)
    link, late = Link(app, configs), Path(configs[1]["table"])
    late.rename(away := late.with_suffix(".away"))
    link.loses = lambda node, _: node == 71 and away.exists() and not away.rename(late)
    monkeypatch.setattr(node_grid, "RETRY", 0)
    serve(app, link, tmp_path / "run")
    assert_agree(wardround.Result(tmp_path / "run", local.study, ()), local)


def test_a_rare_label_that_the_export_lacks_stays_at_its_site(tmp_path):
    app, _, configs = exported(
        tmp_path, visits(150), {"targets": ["state"], "kind": "class"}, **SHORT
    )
    own = Path(configs[1]["table"])
    own.write_text(own.read_text().replace(",ill", ",secret", 3))
    serve(app, link := Link(app, configs), tmp_path / "run")
    assert "secret" not in str([records.get(x.content, records.BODY).facts for x in link.traffic])


def test_a_site_may_have_no_images(tmp_path):
    table = visits(90).assign(scan=lambda rows: rows["grade"].astype(str) + ".png")
    for grade in range(4):
        Image.new("RGB", (8, 8), (60 * grade, 0, 0)).save(tmp_path / f"{grade}.png")
    table.loc[table["clinic"] == "Cork", "scan"] = None
    data = {"images": "scan", "image_size": 8}
    app, local, configs = exported(
        tmp_path, table, data, training={"rounds": 1}, stream={"stages": 1}
    )
    serve(app, Link(app, configs), tmp_path / "run")
    assert_as_simulated(tmp_path / "run", local, configs, 1e-3)


def test_a_sites_error_stays_there_and_the_others_go_on(tmp_path):
    app, _, configs = exported(tmp_path, visits(150), **SHORT, quorum={"seconds": 2})
    Path(configs[2]["table"]).write_text(visits().assign(score="Jane's", clinic="Åbo").to_csv())
    serve(app, link := Link(app, configs), tmp_path / "run")
    assert "Jane" in (tmp_path / "site-2" / "errors.log").read_text()
    assert "Jane" not in str([x.error.reason for x in link.traffic if x.has_error()])
    assert set(pd.read_csv(tmp_path / "run" / "incidents.csv")["site"]) == {"Åbo"}


def test_a_site_can_insist_on_a_higher_minimum(tmp_path):
    app, _, configs = exported(tmp_path, visits(150), **SHORT)
    serve(app, Link(app, [configs[0] | {"min-patients": 60}, *configs[1:]]), tmp_path / "run")
    logs = [pd.read_csv(next(tmp_path.glob(f"site-{n}/*/sent.csv"))) for n in (0, 1)]
    assert ["weights" in set(log["name"]) for log in logs] == [False, True]


def test_an_export_holds_no_row_and_carries_its_plug_in(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import dataclasses, wardround\n@dataclasses.dataclass(frozen=True)\n"
        "class Own(wardround.Strategy): pass"
    )
    study = write_study(tmp_path, visits().query("clinic == 'Bern'"), strategies=["mine:Own"])
    app = wardround.export(study, tmp_path / "app", sites="Cork, Bern")
    assert not any(b"p00" in path.read_bytes() for path in app.iterdir())
    (tmp_path / "mine.py").unlink()
    check = "import wardround_app, wardround; print(wardround.load_study('study.toml').fewest)"
    assert subprocess.check_output([sys.executable, "-c", check], cwd=app) == b"5\n"
    for refused in {"strategies": ["pooled"]}, {"strategies": [], "faults.late": 0.1}:
        with pytest.raises(InputError, match=r"not federated|simulations"):
            wardround.export(study, tmp_path / "other", set=refused)
