"""The ClientApp of a real site. Each message starts a new process, so its state is on its disk."""

import os
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from wardround import plugins
from wardround.deployment.bundle import HELLO, RUN, Bundle
from wardround.deployment.journal import Journal
from wardround.errors import InputError, suggest
from wardround.examples.encoding import Encoding
from wardround.examples.scenario import Scenario, build_scenario
from wardround.federation import records
from wardround.federation.engines.grid import SERVER_NODE, address
from wardround.federation.privacy import sent_log
from wardround.federation.records import (
    BODY,
    BRIEFING,
    Ask,
    ClientApp,
    Context,
    Message,
    RecordDict,
)
from wardround.federation.site.host import Host
from wardround.federation.site.workspace import HostedSites
from wardround.payloads import Payload
from wardround.runs.folder import storage, write_text
from wardround.runs.results.forecasts import Forecasts, write_predictions
from wardround.runs.simulation.run import arranged
from wardround.study import Study
from wardround.study.files import FILE_KEYS
from wardround.text import word_key

ERRORS = "errors.log"
READING = ("data.sheet", "data.decimal", "data.date_format", "engine.device")
LABEL_FILES = {"grades": ["item", "grader", "grade"], "comparisons": ["first", "second", "winner"]}


def client_app(folder: Path) -> ClientApp:
    """For the app that was exported to this folder."""
    app = ClientApp()
    for kind in (*Ask, HELLO):
        category, _, action = kind.partition(".")
        register = getattr(app, category)(action or "default")
        register(lambda message, context: _reply(folder, message, context))
    return app


def _reply(folder: Path, message: Message, context: Context) -> Message:
    """An error's text may quote a row, so only its kind leaves the site."""
    settings = _settings(context)
    home = Path(os.path.expanduser(settings["out"]))  # noqa: PTH111
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(home / ".lock"):
            answer = Node(Bundle.open(folder), settings, home, message).answer()
        return Message(records.put(RecordDict(), BODY, answer), reply_to=message)
    except Exception as error:
        with (home / ERRORS).open("a", encoding="utf-8") as log:
            log.write(f"{error}\n" if isinstance(error, InputError) else traceback.format_exc())
        reason = f"failed with {type(error).__name__}; its own {ERRORS} says why"
        failure = records.Error(records.ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason)
        return Message(failure, reply_to=message)


def _settings(context: Context) -> dict[str, Any]:
    """The node's own. In Flower's simulation it has only a number, and the run says the rest."""
    own, run = dict[str, Any](context.node_config), context.run_config
    if "site" in own or "partition-id" not in own:
        return {"out": "wardround-site"} | own
    out = Path(str(run["out"]), "sites", str(int(own["partition-id"]) + 1))
    return {"number": int(own["partition-id"]), "out": out, "table": run["table"]}


class Node:
    """One message's work."""

    def __init__(
        self, bundle: Bundle, settings: Mapping[str, Any], home: Path, message: Message
    ) -> None:
        self._bundle, self._settings, self._message = bundle, settings, message
        self._name = self._site_name()
        self._home = home / f"{int(records.get(message.content, RUN).facts['token'], 16):08x}"
        self._scenario = self._read().portable()
        self._node = list(self._scenario.site_keys).index(self._name) + 1

    def answer(self) -> Payload:
        message, kind = self._message, self._message.metadata.message_type
        self._home.mkdir(exist_ok=True)
        if not (known := self._home / "fingerprint").exists():
            write_text(known, self._scenario.fingerprint)
        if known.read_text(encoding="utf-8") != self._scenario.fingerprint:
            raise InputError("The site's table has changed since the run began. Restore it.")
        answer = Payload({"site": self._name}) if kind == HELLO else self._work(Ask(kind))
        asked = records.get(message.content, BODY)
        sent_log.append(
            self._home / sent_log.FILE, sent_log.entries(self._name, kind, asked, answer)
        )
        return answer

    def _work(self, ask: Ask) -> Payload:
        scenario, node, content = self._scenario, self._node, self._message.content
        if BRIEFING in content:
            storage.save(self._home / f"{BRIEFING}.safetensors", records.get(content, BRIEFING))
        briefing = (
            Payload() if ask == Ask.SURVEY else storage.load(self._home / f"{BRIEFING}.safetensors")
        )
        facts = records.get(content, BODY).facts
        request = [ask, *(facts.get(key) for key in ("stage", "round", "part"))]
        run = records.get(content, RUN).facts
        journal = Journal(self._home, run["life"], run["saved"], request)
        before = journal.recall()
        site = arranged(scenario.sites, scenario.study.arrangement())[node - 1]
        given = scenario.study, scenario.columns, scenario.codebook, {node: site}
        host = Host(HostedSites(*given, scenario.galleries), {node: before | {BRIEFING: briefing}})
        host.changes()
        (reply,) = host.deliver(
            [address(content, ask, SERVER_NODE, node, self._message.metadata.group_id)]
        )
        if host.changes():
            journal.keep(host.states()[node])
        if ask == Ask.SCORE:
            encoding = Encoding.restore(briefing["encoding"].parts())
            table = Forecasts.gather(scenario, encoding, host.states()).table()
            write_predictions(self._home, table)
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
        scenario: Scenario = plugins.find("builders", "site")(
            study, self._bundle.manifest, self._name
        )
        return scenario

    def _own_study(self, table: str) -> Study:
        """With the node's files in place of all that the exporting machine had."""
        study, settings = self._bundle.study(), self._settings
        keys: dict[str, Any] = {"data.table": table or None, "data.store": None}
        keys |= {"data.image_file": None, "data.source": None, "data.synthetic": None}
        keys |= {
            f"forms.{name}.{key}": None for name in study.forms for key in ("table", "image_file")
        }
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
