"""An exported app's own files: the study, the manifest and the plug-ins."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wardround import seeds
from wardround.data.manifest import Manifest
from wardround.runs.folder import check_format
from wardround.study import Study, load_study, plugin_files

STUDY, MANIFEST = "study.toml", "charter.json"

RUN = "run"
"""The payload in each message that names the run, so that a site keeps each run's state apart."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    name: str
    manifest: Manifest
    digest: str
    """Of the study and the manifest."""

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        texts = [(folder / name).read_text(encoding="utf-8") for name in (MANIFEST, STUDY)]
        facts = json.loads(texts[0])
        check_format(facts["format"], folder / MANIFEST)
        plugin_files.adopt(folder, facts["entry_points"])
        digest = f"{seeds.key(texts[0], tomllib.loads(texts[1])):016x}"
        return cls(folder, facts["name"], Manifest.restore(facts["charter"]), digest)

    def study(self, keys: Mapping[str, Any] | None = None) -> Study:
        return load_study(self.folder / STUDY, keys)
