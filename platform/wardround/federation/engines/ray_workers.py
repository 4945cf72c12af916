"""Ray's actors. One hosts sites for a whole run; the other does whole runs of a comparison."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import threadpoolctl
import torch

from wardround.federation import records
from wardround.federation.engines.grid import SERVER_NODE, address
from wardround.federation.privacy.sent_log import Entry
from wardround.federation.records import BODY, BRIEFING, RecordDict
from wardround.federation.site.host import Host
from wardround.federation.site.workspace import HostedSites
from wardround.payloads import Payload, SiteState
from wardround.study.plugin_files import PluginFiles

REPLY_BYTES = 2**27
"""An actor hands over its replies once they reach this size, so that memory stays bounded."""


States = dict[int, SiteState]
Delivery = tuple[list[tuple[int, Payload, list[Entry]]], States]
"""Some replies, each with its place and its log; and, with the last, the sites' changed states."""


class Worker:
    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def settle(self, threads: int, plugin_files: PluginFiles | None) -> None:
        torch.set_num_threads(threads)
        threadpoolctl.threadpool_limits(threads)
        if plugin_files and plugin_files.files:
            self._folder = tempfile.TemporaryDirectory(prefix="wardround")
            plugin_files.unpack(Path(self._folder.name))

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


class SiteWorker(Worker):
    """Hosts sites, and keeps their rows and model resident."""

    def load(self, hosted: HostedSites, states: States, briefing: Payload) -> None:
        kept = {node: states.get(node, {}) | {BRIEFING: briefing} for node in hosted.sites}
        self._host = Host(hosted, kept)

    def deliver(self, payloads: list[tuple[str, Payload]], envelopes: list[Any]) -> Delivery:
        """Starts answering messages that share `payloads`, and returns the first replies."""
        made = [records.put(RecordDict(), name, payload) for name, payload in payloads]
        contents = {
            held: RecordDict({k: v for place in held for k, v in made[place].items()})
            for held in {envelope[0] for envelope in envelopes}
        }
        messages = [
            address(contents[held], kind, SERVER_NODE, *to) for held, kind, *to in envelopes
        ]
        self._replies, self._count = enumerate(self._host.deliver(messages)), len(messages)
        return self.more()

    def more(self) -> Delivery:
        replies, size = [], 0
        for place, reply in self._replies:
            payload = records.get(reply.content, BODY)
            replies.append((place, payload, self._host.sent.copy()))
            self._host.sent.clear()
            size += sum(tensor.nbytes for tensor in payload.tensors.values())
            if size >= REPLY_BYTES and place + 1 < self._count:
                return replies, {}
        return replies, self._host.states(changed=True)
