"""The Ray engine: a bounded pool of resident actors, each the host of many sites.

The grid keeps what the sites had stored after the last request. A dead actor is replaced, gets
that back, and answers the whole request again, so its replies are those that it would have given.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from wardround.federation import records
from wardround.federation.engines.grid import SiteGrid
from wardround.federation.engines.placement import place_sites, pool_shape, workers_within
from wardround.federation.engines.ray_runtime import Runtime
from wardround.federation.engines.ray_seats import Seat
from wardround.federation.engines.ray_workers import SiteWorker
from wardround.federation.privacy.sent_log import Entry
from wardround.federation.records import BRIEFING, Message
from wardround.federation.site.workspace import HostedSites
from wardround.payloads import Payload, SiteState
from wardround.study.plugin_files import PluginFiles


class SiteGroup:
    """The sites that one actor hosts, and all that a new actor needs to take them over."""

    def __init__(self, hosted: HostedSites, states: Mapping[int, SiteState]) -> None:
        self.states = {node: dict(states[node]) for node in hosted.sites if node in states}
        self._hosted, self._briefing = hosted, Payload()

    def load(self, actor: Any) -> Any:
        return actor.load.remote(self._hosted, self.states, self._briefing)

    def ask(self, seat: Seat, messages: Sequence[Message], log: list[Entry]) -> Iterator[Payload]:
        """Sends messages to the actor now, each distinct payload once, and returns the replies."""
        places: dict[int, int] = {}
        payloads: list[tuple[str, Payload]] = []
        envelopes = []
        for message in messages:
            content, meta = message.content, message.metadata
            for name in records.names(content):
                if id(content[name]) not in places:
                    places[id(content[name])], payload = len(payloads), records.get(content, name)
                    payloads.append((name, payload))
                    self._briefing = payload if name == BRIEFING else self._briefing
            held = tuple(places[id(content[name])] for name in records.names(content))
            envelopes.append((held, str(meta.message_type), meta.dst_node_id, meta.group_id))
        seat.begin(lambda actor: actor.deliver.remote(payloads, envelopes))
        return self._replies(seat, len(messages), log)

    def _replies(self, seat: Seat, count: int, log: list[Entry]) -> Iterator[Payload]:
        given = 0
        while given < count:
            replies, changes = Seat.first_finished([seat])[1]
            if replies[-1][0] + 1 < count:
                seat.follow(lambda actor: actor.more.remote())
            for node, own in changes.items():
                self.states.setdefault(node, {}).update(own)
            for place, reply, entries in replies:
                if place == given:  # A new actor begins again with the first.
                    given += 1
                    log += entries
                    yield reply


class RayGrid(SiteGrid):
    def __init__(
        self, runtime: Runtime, hosted: HostedSites, states: Mapping[int, SiteState]
    ) -> None:
        super().__init__(hosted.sites)
        study, sites = hosted.study, hosted.sites
        streams = (stream for site in sites.values() for stream in site.streams.values())
        inputs = sum(x.numbers.nbytes for stream in streams for x in stream)
        most = min(workers_within(study.engine, 0, inputs) or len(sites), len(sites))
        count, cpus, gpus = pool_shape(study.engine, most, runtime.nodes())
        self._place, plugin_files = place_sites(hosted, count), None
        # A DataFrame's rows must not reach a worker by way of the study.
        hosted = replace(hosted, study=study.without_tables())
        if not runtime.private:
            galleries = [replace(x, source=x.pixels) for x in hosted.galleries]
            hosted, plugin_files = replace(hosted, galleries=galleries), PluginFiles.of([study])
        own = ({n: x for n, x in sites.items() if self._place[n] == i} for i in range(count))
        self._groups = [SiteGroup(replace(hosted, sites=x), states) for x in own]
        seating = runtime, SiteWorker, (cpus, gpus), plugin_files
        self._seats = [Seat(*seating, group.load) for group in self._groups]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        placed = [(message, self._place[message.metadata.dst_node_id]) for message in messages]
        by_seat: dict[int, list[Message]] = {}
        for message, seat in placed:
            by_seat.setdefault(seat, []).append(message)
        streams = {i: self._groups[i].ask(self._seats[i], x, self.sent) for i, x in by_seat.items()}
        return (records.answer(message, next(streams[seat])) for message, seat in placed)

    def site_states(self) -> dict[int, SiteState]:
        return dict(sorted(pair for group in self._groups for pair in group.states.items()))
