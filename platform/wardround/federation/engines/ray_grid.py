"""The Ray engine: a bounded pool of resident actors, each the host of many sites.

The grid keeps what the sites had stored after the last request. A dead actor is replaced, gets
that back, and answers the whole request again, so its replies are those that it would have given.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from wardround.federation import records
from wardround.federation.engines import ray_workers
from wardround.federation.engines.grid import SiteGrid
from wardround.federation.engines.placement import place_sites, pool_shape, workers_within
from wardround.federation.engines.ray_runtime import Runtime, WorkerLostError, ray_runtime
from wardround.federation.engines.ray_workers import LIVES, Plain, SiteWorker, to_payload, to_plain
from wardround.federation.records import BODY, BRIEFING, Message, RecordDict
from wardround.federation.site.workspace import HostedSites
from wardround.payloads import Payload, SiteState
from wardround.study.plugin_files import PluginFiles


class Seat:
    """Some sites, and whichever actor hosts them now."""

    def __init__(
        self,
        runtime: Runtime,
        hosted: HostedSites,
        states: Mapping[int, SiteState],
        plugin_files: PluginFiles | None,
        resources: tuple[float, float],
    ) -> None:
        self.states = {node: dict(states[node]) for node in hosted.sites if node in states}
        self._runtime, self._hosted, self._plugin_files = runtime, hosted, plugin_files
        self._threads, self._gpus = max(int(resources[0]), 1), resources[1]
        self._actor, self._loaded = runtime.start_actor(SiteWorker, *resources), False
        self._briefing: Payload | None = None
        self._unbriefed: set[int] = set()

    def ask(self, messages: Sequence[Message]) -> Iterator[Payload]:
        """The work begins now, unless the actor must first be replaced."""
        try:
            pending = self._send(messages)
        except WorkerLostError:
            pending = None
        return self._receive(messages, pending)

    def _receive(self, messages: Sequence[Message], pending: Any) -> Iterator[Payload]:
        given = 0
        for life in range(LIVES + 1):
            try:
                if pending is None:
                    self._replace()
                    pending = self._send(messages)
                for place, reply in enumerate(self._replies(messages, pending)):
                    if place == given:
                        given += 1
                        yield reply
                return
            except WorkerLostError:
                if life == LIVES:
                    raise
                pending = None

    def _replies(self, messages: Sequence[Message], pending: Any) -> Iterator[Payload]:
        left = len(messages)
        while left:
            found, changes = self._runtime.get(pending)
            replies, left = deque(found), left - len(found)
            del found
            pending = self._actor.more.remote() if left else None
            for node, own in ray_workers.site_states(changes).items():
                self.states.setdefault(node, {}).update(own)
            while replies:
                yield to_payload(replies.popleft())

    def _replace(self) -> None:
        """It asks for no CPU, since the nodes that are left may have none free."""
        self._runtime.dismiss(self._actor)
        self._actor, self._loaded = self._runtime.start_actor(SiteWorker, 0, self._gpus), False
        self._unbriefed = set(self._hosted.sites)

    def _send(self, messages: Sequence[Message]) -> Any:
        """Sends each distinct payload once, however many of the actor's sites it is for."""
        if not self._loaded:
            given = self._plugin_files, self._hosted, ray_workers.plain_states(self.states)
            self._runtime.get(self._runtime.placed(self._actor).load.remote(self._threads, *given))
            self._loaded = True
        places: dict[int, int] = {}
        payloads: list[tuple[str, Plain]] = []
        envelopes = []
        last = records.put(RecordDict(), BRIEFING, self._briefing or Payload())
        for message in messages:
            content, meta, held = message.content, message.metadata, []
            if meta.dst_node_id in self._unbriefed and self._briefing:
                content = RecordDict({**last, **content})
            self._unbriefed.discard(meta.dst_node_id)
            for name in records.names(content):
                if id(content[name]) not in places:
                    places[id(content[name])], payload = len(payloads), records.get(content, name)
                    payloads.append((name, to_plain(payload)))
                    self._briefing = payload if name == BRIEFING else self._briefing
                held.append(places[id(content[name])])
            envelopes.append((tuple(held), str(meta.message_type), meta.dst_node_id, meta.group_id))
        return self._actor.deliver.remote(payloads, envelopes)


class RayGrid(SiteGrid):
    def __init__(
        self, runtime: Runtime, hosted: HostedSites, states: Mapping[int, SiteState]
    ) -> None:
        super().__init__(hosted.sites)
        study, sites = hosted.study, hosted.sites
        inputs = sum(
            x.numbers.nbytes for s in sites.values() for own in s.streams.values() for x in own
        )
        most = min(workers_within(study.engine, 0, inputs) or len(sites), len(sites))
        count, cpus, gpus = pool_shape(study.engine, most, runtime.nodes())
        self._place, plugin_files = place_sites(hosted, count), None
        # A DataFrame's rows must not reach a worker by way of the study.
        hosted = replace(hosted, study=study.without_tables())
        if not runtime.private:
            galleries = [replace(x, source=x.pixels) for x in hosted.galleries]
            hosted, plugin_files = replace(hosted, galleries=galleries), PluginFiles.of([study])
        self._seats = [
            Seat(runtime, replace(hosted, sites=own), states, plugin_files, (cpus, gpus))
            for number in range(count)
            for own in [{n: site for n, site in sites.items() if self._place[n] == number}]
        ]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        placed = [(message, self._place[message.metadata.dst_node_id]) for message in messages]
        by_seat: dict[int, list[Message]] = {}
        for message, seat in placed:
            by_seat.setdefault(seat, []).append(message)
        streams = {seat: self._seats[seat].ask(own) for seat, own in by_seat.items()}
        return (
            Message(records.put(RecordDict(), BODY, next(streams[seat])), reply_to=message)
            for message, seat in placed
        )

    def site_states(self) -> dict[int, SiteState]:
        return dict(sorted(pair for seat in self._seats for pair in seat.states.items()))


@contextmanager
def start_ray_grid(hosted: HostedSites, states: Mapping[int, SiteState]) -> Iterator[RayGrid]:
    with ray_runtime(hosted.study.engine.address) as runtime:
        yield RayGrid(runtime, hosted, states)
