"""Keeps a real site's stores on disk, with enough history to follow a server that rolls back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wardround.errors import InputError
from wardround.payloads import Payload, SiteState
from wardround.runs.folder import storage

BEGINNING = [1, 0]


@dataclass(frozen=True)
class Journal:
    """A site's stores on disk: a file for each change within the server's last two checkpoints."""

    folder: Path
    life: str
    """Names the server's process."""
    saved: list[int]
    """The stage and round of its last checkpoint."""
    request: list[Any]

    def recall(self) -> SiteState:
        """Loads the stores, undoing changes that the server has forgotten or asks for again."""
        for path in reversed(paths := self._paths()):
            kept = storage.load(path)
            note = kept.facts["note"]
            same = note["life"] == self.life
            if not (note["request"] == self.request if same else note["saved"] >= self.saved):
                return {name: kept["stores"][name] for name in kept["stores"].facts}
            if path == paths[0] and int(path.stem) > 1 and self.saved != BEGINNING:
                raise InputError("The server went back further than this site can. Run anew.")
            path.unlink()
        return {}

    def keep(self, state: SiteState) -> None:
        stores, paths = Payload(), self._paths()
        for name, payload in state.items():
            stores = stores.including(name, payload)
        note = {"life": self.life, "saved": self.saved, "request": self.request}
        number = int(paths[-1].stem) + 1 if paths else 1
        path = self.folder / f"{number:09}.safetensors"
        storage.save(path, Payload({"note": note}).including("stores", stores))
        times = [storage.load(path, facts_only=True).facts["note"]["saved"] for path in paths]
        spare = max((time for time in times if time < self.saved), default=BEGINNING)
        for old in [path for path, time in zip(paths, times, strict=True) if time < spare][:-1]:
            old.unlink()

    def _paths(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.safetensors"))
