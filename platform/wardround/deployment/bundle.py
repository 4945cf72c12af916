"""An exported app's own files: the study, the charter and the plug-ins."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wardround import luggage, seeds
from wardround.results.folder import check_format
from wardround.scenario.charter import Charter
from wardround.study import Study, load_study

STUDY, CHARTER = "study.toml", "charter.json"
HELLO = "query.hello"
"""The message to which a node answers with its site's name."""
RUN = "run"
"""The parcel in each message that names the run, so that a site keeps each run's state apart."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    name: str
    charter: Charter
    digest: str
    """Of the study and the charter."""

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        texts = [(folder / name).read_text(encoding="utf-8") for name in (CHARTER, STUDY)]
        facts = json.loads(texts[0])
        check_format(facts["format"], folder / CHARTER)
        luggage.adopt(folder, facts["entry_points"])
        digest = f"{seeds.key(texts[0], tomllib.loads(texts[1])):016x}"
        return cls(folder, facts["name"], Charter.restore(facts["charter"]), digest)

    def study(self, keys: Mapping[str, Any] | None = None) -> Study:
        return load_study(self.folder / STUDY, keys)
