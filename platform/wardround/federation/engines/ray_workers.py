"""Ray's actors. One hosts sites for a whole run; the other does whole runs of a comparison."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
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


Plain = tuple[dict[str, Any], dict[str, Any]]
"""A payload's facts and NumPy arrays, which Ray moves without pickling their contents."""
PlainStates = dict[int, dict[str, Plain]]
Delivery = tuple[list[tuple[int, Plain, list[Entry]]], PlainStates]
"""Some replies, each with its place and its log; and, with the last, the sites' changed states."""


def to_plain(payload: Payload) -> Plain:
    return payload.facts, {name: x.numpy() for name, x in payload.tensors.items()}


def to_payload(plain: Plain) -> Payload:
    return Payload(plain[0], {name: torch.tensor(x) for name, x in plain[1].items()})


def plain_states(states: Mapping[int, SiteState]) -> PlainStates:
    return {node: {name: to_plain(x) for name, x in own.items()} for node, own in states.items()}


def site_states(states: PlainStates) -> dict[int, SiteState]:
    return {node: {name: to_payload(x) for name, x in own.items()} for node, own in states.items()}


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

    def load(self, hosted: HostedSites, states: PlainStates, briefing: Plain) -> None:
        kept, last = site_states(states), {BRIEFING: to_payload(briefing)}
        self._host = Host(hosted, {node: kept.get(node, {}) | last for node in hosted.sites})

    def deliver(self, payloads: Sequence[tuple[str, Plain]], envelopes: Sequence[Any]) -> Delivery:
        """Starts on messages that share `payloads`."""
        made = [records.put(RecordDict(), name, to_payload(plain)) for name, plain in payloads]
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
            replies.append((place, to_plain(payload), self._host.sent.copy()))
            self._host.sent.clear()
            size += sum(tensor.nbytes for tensor in payload.tensors.values())
            if size >= REPLY_BYTES and place + 1 < self._count:
                return replies, {}
        return replies, plain_states(self._host.states(changed=True))
