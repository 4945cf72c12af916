"""The ClientApp of a real site. Each message starts a new process, so its state is on its disk."""

import os
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from wardround.data.scenario import Scenario
from wardround.data.source import build_scenario, data_source
from wardround.deployment.bundle import RUN, Bundle
from wardround.deployment.journal import Journal
from wardround.disk import write_text
from wardround.errors import InputError, suggest
from wardround.federation import records
from wardround.federation.engines.grid import SERVER_NODE, address
from wardround.federation.messages import Briefing, Hello, ModelRequest, Score, request_in
from wardround.federation.privacy import sent_log
from wardround.federation.records import (
    BODY,
    BRIEFING,
    ClientApp,
    Context,
    Message,
)
from wardround.federation.site import host
from wardround.federation.site.workspace import HostedSites
from wardround.payloads import Payload, unpack
from wardround.runs.folder import File, storage
from wardround.runs.results.forecasts import Forecasts, public_columns
from wardround.runs.results.tables import write_table
from wardround.runs.simulation.run import arranged
from wardround.study import Study
from wardround.study.files import FILE_KEYS
from wardround.text import word_key

ERRORS = "errors.log"
READING = ("data.sheet", "data.decimal", "data.date_format", "engine.device")
LABEL_FILES = {"grades": ["item", "grader", "grade"], "comparisons": ["first", "second", "winner"]}


def client_app(folder: Path) -> ClientApp:
    """The ClientApp of the study that was exported to this folder."""
    return host.client_app(lambda message, context: _reply(folder, message, context))


def _reply(folder: Path, message: Message, context: Context) -> Message:
    """Answers a message. Only an error's kind leaves the site, as its text may quote a row."""
    settings = _settings(context)
    home = Path(os.path.expanduser(settings["out"]))  # noqa: PTH111
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(home / ".lock"):
            answer = Node(Bundle.open(folder), settings, home, message).answer()
        return records.answer(message, answer)
    except Exception as error:
        with (home / ERRORS).open("a", encoding="utf-8") as log:
            log.write(f"{error}\n" if isinstance(error, InputError) else traceback.format_exc())
        reason = f"failed with {type(error).__name__}; its own {ERRORS} says why"
        failure = records.Error(records.ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
        return Message(failure, reply_to=message)


def _settings(context: Context) -> dict[str, Any]:
    """Returns the node's settings. In Flower's simulation most come from the run's config."""
    own, run = dict[str, Any](context.node_config), context.run_config
    if "site" in own or "partition-id" not in own:
        return {"out": "wardround-site"} | own
    out = Path(str(run["out"]), "sites", str(int(own["partition-id"]) + 1))
    return {"number": int(own["partition-id"]), "out": out, "table": run["table"]}


class Node:
    """A real site while it answers one message."""

    def __init__(
        self, bundle: Bundle, settings: Mapping[str, Any], home: Path, message: Message
    ) -> None:
        self._bundle, self._settings, self._message = bundle, settings, message
        self._name = self._site_name()
        self._home = home / f"{int(records.get(message.content, RUN).facts['token'], 16):08x}"
        self._scenario = self._read().portable()
        self._node = list(self._scenario.site_keys).index(self._name) + 1

    def answer(self) -> Payload:
        self._home.mkdir(exist_ok=True)
        if not (known := self._home / "fingerprint").exists():
            write_text(known, self._scenario.fingerprint)
        if known.read_text(encoding="utf-8") != self._scenario.fingerprint:
            raise InputError("The site's table has changed since the run began. Restore it.")
        scenario, node, content = self._scenario, self._node, self._message.content
        request, run = request_in(self._message), records.get(content, RUN).facts
        kept = self._home / f"{BRIEFING}.safetensors"
        if BRIEFING in content:
            storage.save(kept, records.get(content, BRIEFING))
        briefing = storage.load(kept) if isinstance(request, ModelRequest) else Payload()
        name = [request.route, *map(vars(request).get, ("stage", "round", "part"))]
        journal = Journal(self._home, run["life"], run["saved"], name)
        before = {} if isinstance(request, Hello) else journal.recall()
        site = arranged(scenario.sites, scenario.study.arrangement())[node - 1]
        agreed = scenario.study, scenario.columns, scenario.codebook
        hosted = HostedSites(*agreed, {node: site}, scenario.galleries)
        own = host.Host(hosted, {node: before | {BRIEFING: briefing}})
        group = self._message.metadata.group_id
        (reply,) = own.deliver([address(content, request.route, SERVER_NODE, node, group)])
        if own.states(changed=True):
            journal.keep(own.states()[node])
        if isinstance(request, Score):
            encoding = unpack(Briefing, briefing).encoding
            forecasts = Forecasts.gather(scenario, encoding, own.states())
            write_table(self._home / File.PREDICTIONS, public_columns(forecasts.table()))
        sent_log.append(self._home / File.SENT, own.sent)
        return records.get(reply.content, BODY)

    def _site_name(self) -> str:
        sites, settings = self._bundle.manifest.sites, self._settings
        if "number" in settings:
            return str(list(sites)[settings["number"]])
        wanted = str(settings.get("site", ""))
        for name in (name for name, key in sites.items() if key == word_key(wanted)):
            return name
        raise InputError(
            f"--node-config: the study has no site '{wanted}'. {suggest(wanted, sites)}"
        )

    def _read(self) -> Scenario:
        table = str(self._settings.get("table", ""))
        if "number" in self._settings and "{site}" not in table:
            return build_scenario(self._bundle.study({"data.table": table} if table else {}))
        study = self._own_study(table.replace("{site}", self._name))
        return data_source().site_scenario(study, self._bundle.manifest, self._name)

    def _own_study(self, table: str) -> Study:
        """Returns the study with the node's files in place of the exporting machine's."""
        study, settings = self._bundle.study(), self._settings
        keys: dict[str, Any] = {"data.table": table or None, "data.store": None}
        keys |= {"data.image_file": None, "data.source": None, "data.synthetic": None}
        keys |= {f"forms.{x}.{key}": None for x in study.forms for key in ("table", "image_file")}
        for key, columns in LABEL_FILES.items():
            if getattr(study.data, key) is not None:
                keys[f"data.{key}"] = pd.DataFrame(columns=columns)
        for key in settings.keys() - {"site", "table", "out", "number", "min-patients"}:
            if key not in (*keys, *FILE_KEYS, *READING):
                hint = suggest(key, ["site", "table", "out", "min-patients", *keys])
                raise InputError(f"--node-config: unknown key '{key}'. {hint}")
            keys[key] = settings[key]
        if not (keys["data.table"] or keys["data.store"]):
            raise InputError("--node-config needs table='FILE', the site's own.")
        keys["privacy.min_patients"] = max(study.fewest, int(settings.get("min-patients", 0)))
        return self._bundle.study(keys)
