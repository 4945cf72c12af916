"""Writes study-reference.md from the study's schema and the plug-ins' options, and api.md."""

import inspect
import json
import sys
from pathlib import Path

import api_reference

from wardround import plugins
from wardround.plugins.catalogue import entries
from wardround.study import (
    compare_keys,
    data_keys,
    form_keys,
    label_keys,
    report_keys,
    run_keys,
    schema,
    sections,
    site_keys,
)

SECTIONS = [
    "data",
    "forms.NAME",
    "forms.NAME.fields.NAME",
    "task",
    "split",
    "sites",
    "stream",
    "labels",
    "graders",
    "scaling",
    "pretraining",
    "curriculum",
    "training",
    "report",
    "report.metrics.NAME",
    "privacy",
    "quorum",
    "faults",
    "engine",
    "compare",
    "compare.contrasts.NAME",
]
GROUPS = {
    "models": "[model]",
    "strategies": "[[strategies]]",
    "cohorts": "[data.synthetic]",
    "scenarios": "[data.source]",
}
HEAD = """# Study reference

Generated from the schema by `make docs`. Only `[data]` is required. Outside any table are
`seed` (default 0), which names every random choice, and `plugins`, a list of Python files to load.

`--set` takes a dotted key and a TOML value: `--set training.rounds=20`, `--set 'strategies=[]'`,
`--set strategies.dmopwc.l1=0.01`. A strategy is addressed by its name or its position from 0.
A new `model.name` drops the old model's options. `[arms.NAME]` is described under
[comparisons](comparisons.md).
"""


def table(rows):
    lines = ["| key | default | meaning |", "| --- | --- | --- |"]
    for name, default, meaning in rows:
        shown = "" if default is None else f"`{json.dumps(default)}`"
        lines.append(f"| `{name}` | {shown} | {meaning} |")
    return "\n".join(lines) + "\n" if rows else ""


def key(name, field, choices):
    listed = f" One of {', '.join(f'`{c}`' for c in choices)}." if choices else ""
    return (
        name,
        None if field.is_required() else field.default,
        " ".join(field.description.split()) + listed,
    )


def page():
    parts = [HEAD]
    modules = compare_keys, data_keys, form_keys, label_keys, report_keys, run_keys, site_keys
    classes = {name: x for module in modules for name, x in vars(module).items()}
    for name in SECTIONS:
        last = name.removesuffix("s.NAME").rpartition(".")[2]
        section = classes["Entry" if "fields" in name else last.capitalize()]
        rows = [key(k, field, sections.choices(field)) for k, field in section.model_fields.items()]
        parts.append(f"## [{name}]\n\n{inspect.getdoc(section)}\n\n{table(rows)}")
    fields = schema.Study.model_fields | data_keys.Data.model_fields
    for group, heading in GROUPS.items():
        parts.append(f"## {heading}\n\n{fields[heading.strip('[]').split('.')[-1]].description}\n")
        for entry in entries():
            if (
                entry.group == group
                and plugins.installed(group)[entry.name].dist.name == "wardround"
            ):
                parts.append(
                    f"### {entry.name}\n\n{entry.summary}\n\n{table(entry.options)}".rstrip() + "\n"
                )
    return "\n".join(parts)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    (folder / "study-reference.md").write_text(page(), encoding="utf-8")
    (folder / "api.md").write_text(api_reference.page(), encoding="utf-8")
