"""Wraps Flower's grid to address sites in place of nodes, and to wait for those that restart."""

import math
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from logging import INFO, WARNING
from typing import Any

from wardround.deployment.bundle import RUN
from wardround.federation import records
from wardround.federation.engines.grid import SERVER_NODE, SiteGrid, address
from wardround.federation.messages import Hello, request_in
from wardround.federation.records import BODY, ErrorCode, Grid, Message, RecordDict, log
from wardround.payloads import Payload, pack

POLL, RETRY = 0.2, 20.0
Life = tuple[int, str]
"""A node's id, and when it last came up."""


class NodeGrid(SiteGrid):
    """A grid of real sites, whose node ids count the sites from 1.

    A site that is down is waited for once. After that it is passed over until it is back, unless
    the quorum depends on it.
    """

    def __init__(self, grid: Grid, sites: Sequence[str], token: str) -> None:
        super().__init__(range(1, len(sites) + 1))
        self._grid, self._names = grid, list(sites)
        self.run_facts: dict[str, Any] = {"token": token, "life": secrets.token_hex(4)}
        """They go with each message."""
        self._lives: dict[int, Life] = {}
        """Of the sites that are up."""
        self._again: dict[Life, float] = {}
        """When to ask a node its site once more."""
        self._hellos: dict[str, Life] = {}
        self._known: dict[int, int] = {}
        """The site of each of Flower's nodes that has named one."""
        self._overdue: dict[str, int] = {}
        self._gone: set[int] = set()

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        due = {message.metadata.dst_node_id: message for message in messages}
        insists = any(request_in(x).attempt for x in due.values())
        began, sent = time.monotonic(), dict[str, tuple[int, Life]]()
        yield from self._stale()
        while due and time.monotonic() - began < (timeout or float("inf")):
            self._roll_call()
            sent = {key: x for key, x in sent.items() if self._lives.get(x[0]) == x[1]}
            for site in sorted(due.keys() - {site for site, _ in sent.values()}):
                if life := self._lives.get(site):
                    sent[self._push(due[site], life[0])] = site, life
                elif site in self._gone and not insists:
                    yield records.absence(due.pop(site))
            for reply in self._pull(sent):
                site, _ = sent.pop(reply.metadata.reply_to_message_id)
                if not reply.has_error() or reply.error.code != ErrorCode.NODE_UNAVAILABLE:
                    self._gone.discard(site)
                    yield _passed_on(reply, due.pop(site))
            time.sleep(POLL * bool(due))
        self._overdue |= {key: site for key, (site, _) in sent.items()}
        self._gone |= due.keys()
        for site, message in due.items():
            log(WARNING, "The site '%s' did not answer in %.0f s.", self._names[site - 1], timeout)
            yield records.absence(message)

    def _stale(self) -> Iterator[Message]:
        for reply in self._pull(self._overdue):
            site = self._overdue.pop(reply.metadata.reply_to_message_id)
            if not reply.has_error():
                yield _passed_on(reply, address(RecordDict(), Hello.route, SERVER_NODE, site, ""))

    def _roll_call(self) -> None:
        """Learns which sites are up, and asks each new node which it is."""
        up = {x.node_id: (x.node_id, x.last_activated_at) for x in self._grid.get_nodes()}
        for node, life in up.items():
            if node in self._known or time.monotonic() < self._again.get(life, -math.inf):
                continue
            request = records.put(RecordDict(), BODY, pack(Hello()))
            self._hellos[self._push(address(request, Hello.route, SERVER_NODE, 0, ""), node)] = life
            self._again[life] = math.inf
        for reply in self._pull(self._hellos):
            node, _ = life = self._hellos.pop(reply.metadata.reply_to_message_id)
            self._again[life] = time.monotonic() + RETRY
            name = None if reply.has_error() else records.get(reply.content, BODY).facts.get("site")
            site = self._names.index(name) + 1 if name in self._names else None
            if site is None:
                problem = _problem(reply) if reply.has_error() else "is no site"
                log(WARNING, "Node %d %s.", node, problem)
            elif any(self._known.get(other) == site for other in up.keys() - {node}):
                log(WARNING, "Node %d is ignored: another node is the site '%s'.", node, name)
            else:
                log(INFO, "Node %d is the site '%s'.", node, name)
                self._known = {n: s for n, s in self._known.items() if s != site} | {node: site}
        self._lives = {site: up[node] for node, site in self._known.items() if node in up}

    def _push(self, message: Message, node: int) -> str:
        meta, content = message.metadata, RecordDict({**message.content})
        records.put(content, RUN, Payload(self.run_facts))
        own = Message(content, node, str(meta.message_type), group_id=meta.group_id)
        return next(iter(self._grid.push_messages([own])), None) or own.metadata.message_id

    def _pull(self, numbers: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(wanted) if (wanted := list(numbers)) else ()


def _passed_on(reply: Message, request: Message) -> Message:
    if reply.has_error():
        return records.absence(request, _problem(reply))
    return Message(reply.content, reply_to=request)


def _problem(reply: Message) -> str:
    ours = reply.error.reason if (reply.error.reason or "").startswith("failed with") else None
    return ours or f"failed with Flower's error code {reply.error.code}"
