"""Growth, pruning and compaction in whole runs."""

import copy
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import wardround
from helpers import COLUMNS, FLAT, SHARED, contents, final, flat, needs_shared, visits, weights
from wardround.learning.units import Units
from wardround.runs.folder import storage
from wardround.runs.simulation.run import Run
from wardround.strategy import More

SMALL = {"name": "progressive", "channels": [4, 6], "flat": 8, "depths": [1, 2], "growth_rate": 2}
STAGES = {"by": "batch", "stages": 3}
LOG = []


@pytest.fixture(autouse=True)
def _fresh_log():
    LOG.clear()


@pytest.fixture
def scans(tmp_path):
    """A label that shows as a bright half, in images and in volumes."""
    random = np.random.default_rng(0)
    table = flat(sizes=(50, 60), inputs=3)
    table["y"] = random.integers(2, size=len(table))
    for name, sides in ("images", (8, 8)), ("volumes", (8, 8, 8)):
        pixels = random.integers(100, size=(len(table), *sides), dtype=np.uint8)
        pixels[table["y"] == 1, :4] += 120
        np.save(tmp_path / f"{name}.npy", pixels)
    data = FLAT | {"kind": "class", "split": None}
    return (
        table,
        data,
        {"image_file": tmp_path / "images.npy"},
        {"image_file": tmp_path / "volumes.npy", "volumes": True},
    )


def outputs(server):
    """On the first site's examples of the first stage."""
    editor = server.model
    editor.network.set_buffers(editor._state.buffers)
    return editor.network.outputs(editor.weights, LOG[0])


@dataclass(frozen=True)
class Reshaper(wardround.Strategy):
    """Grows, and then prunes random units and compacts, and notes the outputs around each."""

    def report(self, site, weights):
        LOG[:1] = LOG[:1] or [site.data]
        return {}

    def extend(self, server):
        model, before = server.model, outputs(server)
        server.shared["copy"] = model.weights
        model.grow()
        LOG.append((before, outputs(server)))
        units = Units(model.network.layout)
        firsts = [ids[0] for ids in model.network.layout.units.values() if len(ids) > 1]
        chosen = np.isin(units.ids, firsts)
        model.prune(units.touching(torch.from_numpy(chosen)))
        before, size = outputs(server), len(model.weights)
        model.compact()
        LOG.append((before, outputs(server)))
        assert len(model.weights) < size
        known = server.shared["copy"] != 0
        assert known.any() and server.shared["copy"][known].equal(model.weights[known])


@pytest.mark.parametrize("earlier", ["fused", "free"])
@pytest.mark.parametrize("encoder", ["convnet", "densenet"])
def test_carry_over_and_compaction_leave_the_outputs_unchanged(run, scans, earlier, encoder):
    table, data, image, volume = scans
    model = SMALL | {"earlier": earlier, "encoder": encoder}
    forms = {"photo": image, "scan": volume}
    run(table, data, forms=forms, model=model, stream=STAGES, strategies=[f"{__name__}:Reshaper"])
    assert len(LOG) == 7
    for before, after in LOG[1:]:
        assert before.std() > 1e-4
        torch.testing.assert_close(after, before)


@dataclass(frozen=True)
class Watcher(wardround.Strategy):
    def correct(self, site, weights, gradient):
        if LOG and LOG[-1]["pruned"].shape == weights.shape and LOG[-1]["stage"] == site.stage:
            assert not weights[LOG[-1]["pruned"]].any()

    def update(self, server, merged, reports):
        state = server.model._state
        named = server.layout.split(server.weights) | state.buffers
        LOG.append({"stage": server.stage, "named": named, "pruned": server.model.pruned})
        assert not server.weights[server.model.pruned].any()
        return merged + 1e-4  # As a server optimiser might.


def test_frozen_blocks_keep_their_bytes_and_their_statistics(run, scans):
    table, data, image, _ = scans
    result = run(
        table,
        data | image,
        model=SMALL | {"earlier": "frozen"},
        stream=STAGES,
        training={"rounds": 3, "weight_decay": 0.1},
        strategies=["dmopwc", {"name": "prune", "steps": 2, "tolerance": 9}, f"{__name__}:Watcher"],
    )
    then, now = next(x["named"] for x in LOG if x["stage"] == 2), weights(result)
    first = [name for name in then if name.split(".")[1].endswith("-1")]
    assert any("running_var" in name and (then[name] != 1).any() for name in first)
    for name in first:
        assert now[name].tobytes() == then[name].numpy().tobytes(), name
    assert not np.array_equal(*(x["blocks.image-conv1-2.norm.running_var"] for x in (then, now)))


@pytest.mark.parametrize("model", ["mlp", "linear", "node", "progressive"])
def test_pruned_weights_stay_zero_under_momentum_and_fedavg(run, model):
    prune = {"name": "prune", "share": 0.2, "steps": 1, "tolerance": 9, "compact": False}
    training = {"rounds": 3, "momentum": 0.9, "weight_decay": 0.01, "learning_rate": 0.003}
    result = run(
        visits(),
        model=model,
        training=training | {"keep_optimizer": True},
        strategies=[prune, f"{__name__}:Watcher"],
    )
    zeros = sum((tensor == 0).sum() for tensor in weights(result).values())
    pruned = result.cycles["size"] - result.cycles["unpruned"]
    assert zeros == pruned.iloc[-1] and pruned.is_monotonic_increasing and pruned.iloc[0] > 0
    assert "Growth and pruning" in result.report.read_text()


@dataclass(frozen=True)
class Drift(wardround.Strategy):
    """Has state in all three stores, and lets it move the weights."""

    def report(self, site, weights):
        site.local["sum"] = site.local.get("sum", 0) + weights
        return {"sum": site.local["sum"]}

    def update(self, server, merged, reports):
        server.private.setdefault("sum", torch.zeros_like(merged)).add_(reports["sum"])
        server.shared["last"] = merged
        return merged + 1e-4 * server.private["sum"]


@dataclass(frozen=True)
class Regret(wardround.Strategy):
    """Grows, prunes, compacts and trains, and then takes it all back."""

    def extend(self, server):
        model = server.model
        if server.attempt > 1:
            return model.roll_back()
        model.remember()
        model.grow()
        model.prune(model.weights.abs() < model.weights.abs().median())
        model.compact()
        return More(2)


def test_a_rollback_leaves_no_trace_at_the_server_or_the_sites(run, scans):
    table, data, image, _ = scans
    keys = {"model": SMALL, "stream": STAGES}
    plain = run(table, data | image, strategies=[f"{__name__}:Drift"], **keys)
    undone = run(
        table, data | image, strategies=[f"{__name__}:Drift", f"{__name__}:Regret"], **keys
    )
    assert undone.cycles["rounds"].tolist() == [5] * 3
    assert contents(plain.folder, ["predictions.csv"]) == contents(
        undone.folder, ["predictions.csv"]
    )


def test_a_pruning_step_that_hurts_is_undone(run):
    keys = {"model": "linear", "stream": {"by": "none"}, "training": {"rounds": 20}}
    table = flat(sizes=(200, 200), inputs=4)
    plain = run(table, FLAT, strategies=[], **keys)
    tried = run(table, FLAT, strategies=[{"name": "prune", "share": 0.7}], **keys)
    assert tried.cycles["rounds"].item() == 22
    assert contents(plain.folder, ["predictions.csv"]) == contents(
        tried.folder, ["predictions.csv"]
    )


def test_layer_by_layer_pruning_takes_a_rising_share_of_each_layer(run):
    prune = {"name": "prune", "scope": "layer", "share": 0.1, "steps": 3, "tolerance": 99}
    model = {"hidden": [20], "activation": "tanh"}
    found = weights(
        run(
            flat(inputs=10, targets=2),
            FLAT | {"targets": ["y", "z"]},
            model=model,
            strategies=[prune],
        )
    )
    for name in "hidden.0.weight", "output.weight":
        assert (found[name] == 0).mean() == pytest.approx(0.3, abs=0.05)


def test_a_run_resumes_exactly_from_every_round_of_pruning(run, scans, tmp_path, monkeypatch):
    table, data, image, _ = scans
    saved, save = [], Run.save

    def keep(run):
        save(run)
        saved.append((copy.copy(run.state.phase), (run.folder / storage.CHECKPOINT).read_bytes()))

    monkeypatch.setattr(Run, "save", keep)
    whole = run(
        table,
        data | image,
        model=SMALL,
        stream={"by": "batch", "stages": 2},
        curriculum={"size": 12, "most": 3},
        training={"rounds": 1, "keep_optimizer": True},
        strategies=["ewc", f"{__name__}:Drift", {"name": "prune", "steps": 2, "budget": 1500}],
        engine={"checkpoint_seconds": 0},
    )
    monkeypatch.undo()
    assert whole.cycles["stage"].tolist() == [1, 1, 1, 2, 2, 2]
    expected, pruning = contents(whole.folder), [x for phase, x in saved if phase.part >= 0]
    assert storage.load_checkpoint(whole.folder)[0].undone
    for checkpoint in pruning[:: len(pruning) // 5]:
        (whole.folder / storage.CHECKPOINT).write_bytes(checkpoint)
        (whole.folder / "report.html").unlink()
        assert contents(wardround.resume(whole.folder, table=table).folder) == expected


@dataclass(frozen=True)
class Absent(wardround.Strategy):
    """Bern trains in the first stage and the last. It keeps the weights' ids to check on return."""

    def select(self, server, sites):
        return [site for site in sites if site != "Bern" or server.stage in (1, 4)]

    def report(self, site, weights):
        name = "blocks.table-dense1.linear.bias"
        ids = torch.tensor(site.layout.ids(name, 0)) + 1.0
        if site.name == "Bern" and site.stage == 1:
            site.local["ids"] = torch.zeros_like(weights)
            site.layout.split(site.local["ids"])[name].copy_(ids)
        if site.name == "Bern" and site.stage == 4:
            kept = site.layout.split(site.local["ids"])[name]
            assert kept.equal(ids * (ids <= 16)) and 0 < (kept > 0).sum() < 16
            return {"back": torch.ones(1)}
        return {}

    def update(self, server, merged, reports):
        LOG.extend(reports)
        return merged


@pytest.mark.parametrize("engine", ["local", "ray"])
def test_a_site_that_missed_growth_and_compaction_rejoins(run, engine):
    strategies = [f"{__name__}:Absent", {"name": "prune", "budget": 150, "steps": 0}]
    run(visits(), model="progressive", strategies=strategies, engine={"name": engine})
    assert set(LOG) == {"back"}


def test_under_a_budget_the_size_stays_flat_for_thirty_stages(run):
    result = run(
        flat(sizes=(900, 900)),
        FLAT,
        model="progressive",
        stream={"by": "batch", "stages": 30},
        training={"rounds": 2},
        strategies=["curvature", {"name": "prune", "budget": 300, "steps": 0}],
    )
    assert result.cycles["size"][2:].between(290, 300).all() and len(result.cycles) == 30
    assert final(result, "rmse") < 1.4  # The noise is 1, and the target's spread over 2.


def branch_sizes(result):
    sizes = pd.Series({name: x.size for name, x in weights(result).items()})
    return sizes.groupby(lambda name: name.split(".")[1].split("-")[0]).sum()


def test_pruning_removes_mostly_the_form_of_noise(run):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 12))
    table = pd.DataFrame(x, columns=[f"{form}{i}" for form in "an" for i in range(6)])
    table["y"] = (
        np.tanh(2 * x[:, :6]).sum(1) + abs(x[:, :2]).sum(1) + 0.3 * random.normal(size=3000)
    )
    result = run(
        table,
        {"patient": None, "site": None, "time": None, "features": [], "targets": ["y"]},
        forms={"real": {"columns": ["a*"]}, "noise": {"columns": ["n*"]}},
        model="progressive",
        stream=STAGES,
        training={},
    )
    sizes = branch_sizes(result)
    assert sizes["noise"] < sizes["real"] / 3 and final(result, "pcc") > 0.8


def test_a_form_joins_is_absent_at_a_site_and_is_retired(run, scans):
    table, data, image, _ = scans
    table["batch"] = np.arange(len(table)) % 4 + 1
    table["photo"] = pd.Series(table.index).where((table["batch"] > 1) & (table["clinic"] == "c1"))
    forms = {"photo": image | {"images": "photo"}, "labs": {"columns": ["x0", "x1"], "retired": 3}}
    keys = {"forms": forms, "model": SMALL | {"earlier": "frozen"}, "training": {"rounds": 8}}
    keys |= {"stream": {"by": "batch", "batch": "batch"}, "strategies": [f"{__name__}:Watcher"]}
    result = run(table, data, **keys)
    branches = {x["stage"]: {name.split(".")[1].split("-")[0] for name in x["named"]} for x in LOG}
    assert [sorted(own & {"photo", "labs"}) for own in branches.values()] == [
        ["labs"],
        ["labs", "photo"],
        ["photo"],
        ["photo"],
    ]
    assert final(result, "accuracy", "c1") > 0.85
    table.loc[table["batch"] > 2, ["x0", "x1"]] = 99
    assert run(table, data, **keys).predictions.equals(result.predictions)


def test_volumes_from_files_are_learned(run, scans, tmp_path):
    table, data, _, volume = scans
    table["mri"] = [str(tmp_path / f"{row}.npy") for row in table.index]
    for path, voxels in zip(table["mri"], np.load(volume["image_file"]), strict=True):
        np.save(path, 7.5 * voxels.repeat(2, 0).repeat(2, 1))
    forms = {"mri": {"images": "mri", "volumes": True, "image_size": 8}}
    model = SMALL | {"encoder": "densenet", "growth_rate": 4}
    result = run(table, data | {"features": []}, forms=forms, model=model, training={"rounds": 15})
    assert final(result, "accuracy") > 0.9


def test_cumulative_keeps_all_its_curricula_and_static_only_its_last(run):
    keys = {"model": "linear", "curriculum": {"size": 25}, "training": {"rounds": 10}}
    table = flat(sizes=(550, 550), inputs=60)
    table.loc[table["id"].between(250, 549), "split"] = "test"
    kept, lost = (run(table, FLAT, strategies=[x], **keys) for x in ("cumulative", "static"))
    assert final(kept, "pcc") > final(lost, "pcc") + 0.05


def test_the_wall_time_ends_training_and_the_run_says_so(run):
    result = run(visits(), model="progressive", training={"minutes": 1e-9})
    assert result.cycles["rounds"].tolist() == [1] and "ran out in stage 1" in result.notes[-1]
    assert final(result, "rmse") > 0


def test_bapc_is_the_mean_of_each_cycles_best_validation_accuracy(run):
    data = {"targets": ["state"], "kind": "class"}
    result = run(visits(300), data, model="progressive", training={"rounds": 1}, strategies=[])
    rows = result.metrics.query("split == 'validation' and site == 'all'").set_index("metric")
    own = rows.loc["accuracy"].query("stage.astype('str') == eval_stage")["value"]
    assert rows.loc["bapc", "value"] == pytest.approx(own.mean())
    assert rows.loc["max_accuracy", "value"] == pytest.approx(own.max())


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": "mlp", "strategies": [{"name": "prune", "budget": 9}]}, "needs the model"),
        ({"model": "progressive", "strategies": [{"name": "prune", "budget": 9}]}, "at least"),
        ({"forms": {"a": {"columns": ["age"]}, "b": {"columns": ["a*"]}}}, "on the forms"),
        ({"forms": {"a": {"colums": ["age"]}}}, "forms.a: .*Did you mean 'columns'"),
        ({"forms": {"a": {"columns": ["age"], "retired": 2}}, "model": "mlp"}, "can retire"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(tmp_path, keys, words):
    with pytest.raises(wardround.InputError, match=words):
        wardround.run(wardround.Study(data=COLUMNS | {"table": visits()}), tmp_path, set=keys)


@pytest.mark.slow
def test_growth_with_dmopwc_and_pruning_agrees_on_both_engines_on_a_real_table(tmp_path):
    keys = {"model.name": "progressive", "strategies": ["dmopwc", {"name": "prune", "budget": 700}]}
    local, ray = (wardround.run("pbc", tmp_path / x, engine=x, set=keys) for x in ("local", "ray"))
    assert final(local, "rmse") < final(local, "last_value_rmse")
    assert final(ray, "rmse") == pytest.approx(final(local, "rmse"), rel=1e-3)
    assert local.cycles["size"].max() <= 700


@needs_shared
def test_a_small_densenet_runs_the_batched_procedures(tmp_path):
    source = {"name": "cifar10", "path": str(SHARED / "data/cifar10_jpeg/cifar10_jpeg.npz")}
    keys = {"data.source": source | {"batches": 2, "train": 64, "validation": 30, "test": 50}}
    methods = ["paper+densenet+" + x for x in ("static", "pruned+frozen", "pruned")]
    keys |= {"training.rounds": 1, "engine.workers": 1, "arms.pruned.strategies.prune.steps": 1}
    found = wardround.compare("cifar10-small", methods, 1, tmp_path, set=keys)
    static, frozen, free = found.tables["costs"]["weights"]
    assert static < frozen == free and found.tables["costs"]["bapc"].notna().all()


def test_cifar_comes_from_a_folder_and_is_never_fetched_unasked(tmp_path):
    from PIL import Image

    for number in range(12):
        path = tmp_path / ("train" if number < 8 else "test") / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (number, 0, 0)).save(path)
    source = {"name": "cifar10", "batches": 2, "train": 3, "validation": 1, "test": 2}
    study = wardround.load_study("cifar10-small", {"data.source": source | {"path": str(tmp_path)}})
    table, numbers = study.data.provider().table(), study.data.provider().images()[:, 0, 0, 0]
    assert sorted(numbers) == [*range(12)] and ((numbers >= 8) == (table["split"] == "test")).all()
    assert table["label"].tolist() == ["ab"[number % 2] for number in numbers]
    with pytest.raises(wardround.InputError, match="download = true"):
        wardround.check("cifar10-small", set={"data.source.path": str(tmp_path / "none")})
