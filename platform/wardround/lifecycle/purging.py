"""`wardround purge`: takes a patient out of everything that Wardround keeps."""

import html
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from wardround import plugins, runs
from wardround.errors import InputError, suggest
from wardround.lifecycle import updating
from wardround.lifecycle.predicting import written
from wardround.parcels import Parcel
from wardround.protocol import FORECASTS
from wardround.results import folder as folders
from wardround.results import storage
from wardround.results.model_file import load_ledger, save_ledger
from wardround.scenario.contract import build_scenario
from wardround.scenario.known import person_key
from wardround.study import Study, load_study
from wardround.text import live, word_key


@dataclass(frozen=True)
class Purged:
    """What a purge did."""

    rows: int
    """Removed from the store and from saved predictions."""
    models: pd.DataFrame
    """`folder, stage`: the models that still owe something to the patient, from that stage on."""
    retrained: bool


def purge(root: Path, patient: str, site: str | None, retrain: bool, progress: bool) -> Purged:
    """In a run's or a comparison's folder, which the caller has locked."""
    record = folders.read_record(root)
    study = runs.recorded_study(record)
    if not (study.data.patient or study.data.item):
        raise InputError("The study has no data.patient or data.item, so nobody can be found.")
    if retrain and record.get("comparison"):
        raise InputError(
            "--retrain is for one run. Take the patient out of the table, and compare anew."
        )
    homes = [
        x.parent
        for x in sorted(root.rglob(folders.RECORD))
        if not folders.read_record(x.parent).get("comparison")
    ]
    for home in (home for home in homes if not (home / "report.html").exists()):
        raise InputError(f"The run in {home} is not finished. Resume it, or delete it, first.")
    site, key = _identify(homes, study, patient, site)
    rows, models = plugins.find("builders", "remove")(study, patient, site), []
    for home in homes:
        for path in (home / "predictions.csv", home / "rankings.csv", *map(Path, written(home))):
            rows += _drop_rows(path, patient, site)
        _drop_charts(home / "report.html", patient, site)
        _drop_memories(home, key)
        if stage := _drop_from_ledger(home, key):
            models.append((home, stage))
    if not rows and not any(
        f"{key:016x}" in folders.read_record(x).get("purged", {}) for x in homes
    ):
        raise InputError(f"Nothing in {root} is of the patient '{patient}'. Check the id.")
    if retrain and models:
        _retrain(root, key, progress)
    if study.pictures():
        shutil.rmtree(folders.cache_folder() / "images", ignore_errors=True)
    return Purged(
        rows,
        pd.DataFrame([] if retrain else models, columns=["folder", "stage"]),
        retrain and bool(models),
    )


def _identify(
    homes: list[Path], study: Study, patient: str, site: str | None
) -> tuple[str | None, int]:
    """The patient's real site, if there are any, and their key."""
    if not study.data.site:
        return None, person_key("", patient)
    sites: dict[str, str] = {}
    people: set[int] = set()
    for home in homes:
        sites |= storage.load(home / storage.MODEL).facts["sites"]
        people |= {*load_ledger(home)["person"].tolist()}
        people |= {int(key, 16) for key in folders.read_record(home).get("purged", {})}
    found = [name for name, key in sites.items() if person_key(key, patient) in people]
    if site is None and len(found) != 1:
        where = f"is at {', '.join(found)}" if found else "is in no example of the run"
        raise InputError(f"The id '{patient}' {where}. Name the patient's site with --site.")
    if site is not None and word_key(site) not in sites.values() and not study.data.store:
        raise InputError(f"--site: there is no '{site}'. {suggest(site, sites)}")
    site = found[0] if site is None else site
    return site, person_key(word_key(site), patient)


def _same(cell: str, word: str, exact: bool) -> bool:
    return bool(cell) and word_key(live(cell), exact).lstrip("0") == word_key(word, exact).lstrip(
        "0"
    )


def _drop_rows(path: Path, patient: str, site: str | None) -> int:
    if not path.exists():
        return 0
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    if not {"patient", "site"} <= {*table.columns}:
        return 0
    gone = table["patient"].isin([x for x in table["patient"].unique() if _same(x, patient, True)])
    if site:
        gone &= table["site"].isin(
            [x for x in table["site"].unique() if not x or _same(x, site, False)]
        )
    if gone.any():
        folders.write_text(path, table[~gone].to_csv(index=False, lineterminator="\n"))
    return int(gone.sum())


def _drop_charts(report: Path, patient: str, site: str | None) -> None:
    def kept(found: re.Match[str]) -> str:
        theirs = _same(html.unescape(found[1]), patient, True) and (
            not site or _same(html.unescape(found[2]), site, False)
        )
        return "" if theirs else found[0]

    chart = r'<figure data-patient="([^"]*)" data-site="([^"]*)".*?</figure>'
    folders.write_text(report, re.sub(chart, kept, report.read_text(encoding="utf-8"), flags=re.S))


def _drop_memories(home: Path, key: int) -> None:
    """And every held-out forecast, which has no id to be found by. A finished run needs none."""
    state, sites = storage.load_checkpoint(home)
    signed = torch.tensor(key, dtype=torch.uint64).view(torch.int64)
    for own in sites.values():
        own.pop(FORECASTS, None)
        for name, parcel in own.items():
            tensors = dict(parcel.tensors)
            for people in (x for x in parcel.tensors if x.endswith("/people")):
                kept, prefix = parcel.tensors[people] != signed, people.removesuffix("people")
                tensors |= {
                    x: rows[kept] for x, rows in parcel.tensors.items() if x.startswith(prefix)
                }
            own[name] = Parcel(parcel.facts, tensors)
    storage.save_checkpoint(home, state, sites)


def _drop_from_ledger(home: Path, key: int) -> int:
    """The first stage in which they were a training or validation patient; 0 if there is none."""
    ledger, record = load_ledger(home), folders.read_record(home)
    own, purged = ledger["person"] == key, record.get("purged", {})
    used = ledger.loc[own & (ledger["split"] < 2), "stage"]
    if own.any():
        purged |= {f"{key:016x}": int(used.min()) if len(used) else 0}
    facts: dict[str, Any] = {name: x for name, x in record.items() if name != "format"}
    folders.write_record(home, **facts | {"purged": purged})
    save_ledger(home, ledger[~own])
    return int(purged.get(f"{key:016x}", 0))


def _retrain(root: Path, key: int, progress: bool) -> None:
    """From the last model that owes them nothing. The old ones stay until all the new are made."""
    homes, made = updating.versions(root) or [root], list[tuple[Path, Path]]()
    keys, before = sorted(folders.read_record(root)["purged"]), root
    with tempfile.TemporaryDirectory(dir=root, prefix=".") as scratch:
        for number, home in enumerate(homes):
            record = folders.read_record(home)
            if not made and not any(record["purged"].values()):
                before = home
                continue
            study = runs.recorded_study(record)
            study = load_study(study, {"data.purged": sorted({*keys, *study.data.purged})})
            (new := Path(scratch, str(number))).mkdir()
            if "after" in record:
                updating.train_after(before, study, progress, new)
            else:
                runs.start(build_scenario(study), new, record["name"], progress)
            facts = {name: x for name, x in folders.read_record(new).items() if name != "format"}
            folders.write_record(new, **facts | {"purged": dict.fromkeys(keys, 0)})
            made.append((before := new, home))
        for new, home in (*made, (before, root)):
            updating.publish(new, home)
