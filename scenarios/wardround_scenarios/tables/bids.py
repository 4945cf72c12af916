"""A BIDS data set as a table with a row for each session."""

from pathlib import Path
from typing import Any

import pandas as pd

from wardround.errors import InputError, explained

IDS = ["participant_id", "session_id"]


def read_bids(folder: Path) -> pd.DataFrame:
    """Reads a BIDS data set as a table, with a row for each session.

    It has the columns of participants.tsv and the sessions files; a column of paths for each kind
    of scan, such as `T2w`; and its metadata, inherited or its own, as in `T2w.EchoTime`. Of several
    runs of one kind, the first by name is taken.
    """
    if not (folder / "dataset_description.json").exists():
        raise InputError(f"{folder} is a folder, but not BIDS: it has no dataset_description.json.")
    from bids import BIDSLayout

    with explained(f"Cannot read the BIDS data set {folder}", "", ValueError, KeyError, OSError):
        layout, scans = BIDSLayout(folder, validate=False), dict[tuple[str, str], dict[str, Any]]()
        for scan in sorted(layout.get(extension=[".nii", ".nii.gz"]), key=lambda x: str(x.path)):
            names, kind = scan.get_entities(metadata=False), scan.entities.get("suffix")
            session = f"ses-{names['session']}" if "session" in names else ""
            who = f"sub-{names.get('subject')}", session
            if "subject" in names and kind not in (row := scans.setdefault(who, {})):
                facts = (
                    x for x in scan.get_metadata().items() if not isinstance(x[1], list | dict)
                )
                row |= {kind: str(scan.path)} | {f"{kind}.{key}": x for key, x in facts}
        rows = [dict(zip(IDS, key, strict=True)) | row for key, row in scans.items()]
        table = pd.DataFrame(rows, columns=None if scans else IDS)
        sessions = [
            _tsv(Path(x.path)).assign(participant_id=f"sub-{x.entities['subject']}")
            for x in layout.get(suffix="sessions", extension=".tsv")
        ]
        if sessions:
            table = table.merge(pd.concat(sessions), "outer", IDS)
        if (people := folder / "participants.tsv").exists():
            table = table.merge(_tsv(people), "outer", IDS[0], suffixes=("", " of the participant"))

    return table.set_axis(table.index + 1)


def _tsv(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
