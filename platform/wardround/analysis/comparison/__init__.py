"""Compares methods over seeds and grids on paired splits, and draws conclusions."""

import importlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from wardround import disk, runs
from wardround.analysis.comparison.one_split import on_one_split
from wardround.analysis.comparison.plan import Job, Method, plan_methods, slug
from wardround.errors import InputError
from wardround.runs.folder import File, RunFolder
from wardround.runs.progress import bars
from wardround.runs.requirements import require_runnable
from wardround.study import Study, study_text
from wardround.study.plugin_files import named_code, require_in_files

if TYPE_CHECKING:
    from wardround.analysis.comparison.jobs import Finished
    from wardround.analysis.comparison.result import Comparison
    from wardround.data.scenario import Scenario

Runs = list[tuple[Job, "Finished"]]


def run_comparison(study: Study, name: str, out: RunFolder | None, progress: bool) -> "Comparison":
    """Does the runs that `out` does not hold yet, and writes the tables and the report."""
    if out and out.begun:
        _require_untouched(out)
        study = runs.as_recorded(study, out.record())
    methods = plan_methods(study)
    for method in methods:
        _require_runnable(method, study, out)
    from wardround.analysis.comparison.contrasts import require_testable
    from wardround.analysis.comparison.pools import start_pool
    from wardround.analysis.comparison.result import write_comparison
    from wardround.analysis.comparison.tables import analyse
    from wardround.data.source import build_scenario
    from wardround.runs.simulation.run import try_own_metrics

    require_testable(study, methods)
    scenario = build_scenario(study)
    if not scenario.counts["test"].any():
        raise InputError("A comparison needs test patients. Raise split.test, or mark some.")
    if study.compare.leave_site_out and len(scenario.site_keys) < 2:
        raise InputError("compare.leave_site_out needs at least two sites.")
    try_own_metrics(scenario)
    methods, notes = on_one_split(methods, scenario, out)
    scenario = replace(scenario, notes=(*scenario.notes, *notes))
    root = RunFolder((out or RunFolder.fresh(f"{name}-compare")).path.absolute())
    _known_methods(root, study, scenario, methods)
    with root.locked():
        text, known = study_text(study), _known_methods(root, study, scenario, methods)
        facts = {"comparison": known, "data": scenario.fingerprint, "study": text}
        root.write_record(name=name, **facts)
        disk.write_text(root / File.STUDY, text)
        inputs = 4 * len(scenario.index) * len(scenario.columns.numbers)
        count = study.compare.seeds * sum(len(method.candidates) for method in methods)
        if study.engine.name == "local":
            _load_libraries(scenario)
        scenario = scenario.without_examples()
        work = [method.study for method in methods], study.engine, root.path, count, inputs
        with start_pool(*work) as pool, bars(progress) as shown:

            def run_all(jobs: Sequence[Job], label: str) -> Runs:
                task, done = shown.add_task(label, total=len(jobs), note=""), {}
                for position, finished in pool(jobs):
                    done[position] = finished
                    shown.update(task, advance=1, note=jobs[position].method)
                return [(job, done[position]) for position, job in enumerate(jobs)]

            main = _main_runs(study, methods, root.path, run_all)
            sites = _left_out(scenario, study, methods) if study.compare.leave_site_out else []
            left_out = run_all(sites, "Sites") if sites else []
        analysis = analyse(study, scenario, methods, main, left_out)
        return write_comparison(root.path, name, study, scenario, analysis)


def _require_runnable(method: Method, study: Study, out: RunFolder | None) -> None:
    require_runnable(method.study)
    if study.engine.name == "ray":
        require_in_files(named_code(method.study), "Ray's workers")
    for run in RunFolder(out.path / slug(method.name)).within() if out else ():
        runs.require_same_code(method.study, run)


def _require_untouched(root: RunFolder) -> None:
    """Refuses a comparison whose held-out forecasts a purge or an update has taken away."""
    if "comparison" not in root.record():
        return
    records = [folder.record() for folder in root.within()]
    if any("purged" in record for record in records):
        raise InputError(
            f"The comparison in {root} cannot go on, since a patient was purged from it. Take "
            "them out of the table, and compare anew with another --out."
        )
    if any("after" in record for record in records):
        raise InputError(f"A run in {root} was updated. Compare anew with another --out.")


def _known_methods(
    root: RunFolder, study: Study, scenario: "Scenario", methods: Sequence[Method]
) -> dict[str, str]:
    """The digests of the folder's methods and these. Refuses a folder that holds anything else."""
    record = root.record() if root.begun else {}
    digests = {method.name: method.digest for method in methods}
    if "comparison" not in record:
        root.require_free()
        return digests
    known: dict[str, str] = digests | record["comparison"]
    same = runs.settled(runs.recorded_study(record)) == runs.settled(study)
    if not (same and record["data"] == scenario.fingerprint and known | digests == known):
        raise InputError(
            f"{root} holds a comparison of another study, table, arm or grid. Choose another --out."
        )
    return known


def _load_libraries(scenario: "Scenario") -> None:
    """Loads the libraries once, for all workers, so that no run's time includes that."""
    scenario.benchmark(next(iter(scenario.site_keys)))
    importlib.import_module("wardround.runs.simulation")


def _main_runs(
    study: Study,
    methods: Sequence[Method],
    root: Path,
    run_all: Callable[[Sequence[Job], str], Runs],
) -> Runs:
    """Runs each method once per seed, tuned on that seed's own validation patients.

    Another seed's validation patients are among its test patients.
    """
    seeds = range(study.seed, study.seed + study.compare.seeds)
    planned = [(method, seed, method.jobs(seed)) for seed in seeds for method in methods]
    trials = [job for _, _, jobs in planned for job in jobs if job.trial]
    errors = {job.folder: run.error for job, run in run_all(trials, "Trials")} if trials else {}
    chosen = []
    for method, seed, jobs in planned:
        best = min(jobs, key=lambda job: errors.get(job.folder, 0))
        chosen.append(method.job(seed, best.options))
        if best.trial and not (root / chosen[-1].folder).exists():
            partial = root / f"{chosen[-1].folder}{disk.PARTIAL}"
            # Without its report it is unfinished, and so gets its effects.
            unfinished = shutil.ignore_patterns(File.REPORT)
            shutil.copytree(root / best.folder, partial, ignore=unfinished, dirs_exist_ok=True)
            partial.rename(root / chosen[-1].folder)
    return run_all(chosen, "Runs")


def _left_out(scenario: "Scenario", study: Study, methods: Sequence[Method]) -> list[Job]:
    """Plans runs that leave a site out: first seed only, and untuned, as the site sways tuning."""
    counts = scenario.counts.groupby("site", sort=False)[["train", "validation", "test"]].sum()
    return [
        method.without(str(site), study.seed, method.candidates[0])
        for method in methods
        if not method.study.arrangement().isolates
        for site in counts.index[counts.any(axis=1)]
    ]
