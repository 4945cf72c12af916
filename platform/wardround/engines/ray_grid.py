"""The Ray engine: a bounded pool of resident actors, each the host of many sites.

The grid keeps what the sites had stored after the last request. A dead actor is replaced, gets
that back, and answers the whole request again, so its replies are those that it would have given.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from wardround import protocol
from wardround.engines import ray_workers
from wardround.engines.grid import SiteGrid
from wardround.engines.placement import place_sites, pool_shape, workers_within
from wardround.engines.ray_runtime import Runtime, WorkerLostError, ray_runtime
from wardround.engines.ray_workers import LIVES, Plain, SiteWorker, to_parcel, to_plain
from wardround.luggage import Luggage
from wardround.parcels import Parcel, SiteState
from wardround.protocol import BODY, BRIEFING, Message, RecordDict
from wardround.site.workspace import Holding


class Seat:
    """Some sites, and whichever actor hosts them now."""

    def __init__(
        self,
        runtime: Runtime,
        holding: Holding,
        states: Mapping[int, SiteState],
        luggage: Luggage | None,
        resources: tuple[float, float],
    ) -> None:
        self.states = {node: dict(states[node]) for node in holding.sites if node in states}
        self._runtime, self._holding, self._luggage = runtime, holding, luggage
        self._threads, self._gpus = max(int(resources[0]), 1), resources[1]
        self._actor, self._loaded = runtime.start_actor(SiteWorker, *resources), False
        self._briefing: Parcel | None = None
        self._unbriefed: set[int] = set()

    def ask(self, messages: Sequence[Message]) -> Iterator[Parcel]:
        """The work begins now, unless the actor must first be replaced."""
        try:
            pending = self._send(messages)
        except WorkerLostError:
            pending = None
        return self._receive(messages, pending)

    def _receive(self, messages: Sequence[Message], pending: Any) -> Iterator[Parcel]:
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

    def _replies(self, messages: Sequence[Message], pending: Any) -> Iterator[Parcel]:
        left = len(messages)
        while left:
            found, changes = self._runtime.get(pending)
            replies, left = deque(found), left - len(found)
            del found
            pending = self._actor.more.remote() if left else None
            for node, own in ray_workers.site_states(changes).items():
                self.states.setdefault(node, {}).update(own)
            while replies:
                yield to_parcel(replies.popleft())

    def _replace(self) -> None:
        """It asks for no CPU, since the nodes that are left may have none free."""
        self._runtime.dismiss(self._actor)
        self._actor, self._loaded = self._runtime.start_actor(SiteWorker, 0, self._gpus), False
        self._unbriefed = set(self._holding.sites)

    def _send(self, messages: Sequence[Message]) -> Any:
        """Sends each distinct parcel once, however many of the actor's sites it is for."""
        if not self._loaded:
            given = self._luggage, self._holding, ray_workers.plain_states(self.states)
            self._runtime.get(self._runtime.placed(self._actor).load.remote(self._threads, *given))
            self._loaded = True
        places: dict[int, int] = {}
        parcels: list[tuple[str, Plain]] = []
        envelopes = []
        last = protocol.put(RecordDict(), BRIEFING, self._briefing or Parcel())
        for message in messages:
            content, meta, held = message.content, message.metadata, []
            if meta.dst_node_id in self._unbriefed and self._briefing:
                content = RecordDict({**last, **content})
            self._unbriefed.discard(meta.dst_node_id)
            for name in protocol.names(content):
                if id(content[name]) not in places:
                    places[id(content[name])], parcel = len(parcels), protocol.get(content, name)
                    parcels.append((name, to_plain(parcel)))
                    self._briefing = parcel if name == BRIEFING else self._briefing
                held.append(places[id(content[name])])
            envelopes.append((tuple(held), str(meta.message_type), meta.dst_node_id, meta.group_id))
        return self._actor.deliver.remote(parcels, envelopes)


class RayGrid(SiteGrid):
    def __init__(self, runtime: Runtime, holding: Holding, states: Mapping[int, SiteState]) -> None:
        super().__init__(holding.sites)
        study, sites = holding.study, holding.sites
        inputs = sum(
            x.numbers.nbytes for s in sites.values() for own in s.streams.values() for x in own
        )
        most = min(workers_within(study.engine, 0, inputs) or len(sites), len(sites))
        count, cpus, gpus = pool_shape(study.engine, most, runtime.nodes())
        self._place, luggage = place_sites(holding, count), None
        # A DataFrame's rows must not reach a worker by way of the study.
        holding = replace(holding, study=study.without_tables())
        if not runtime.private:
            galleries = [replace(x, source=x.pixels) for x in holding.galleries]
            holding, luggage = replace(holding, galleries=galleries), Luggage.of([study])
        self._seats = [
            Seat(runtime, replace(holding, sites=own), states, luggage, (cpus, gpus))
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
            Message(protocol.put(RecordDict(), BODY, next(streams[seat])), reply_to=message)
            for message, seat in placed
        )

    def site_states(self) -> dict[int, SiteState]:
        return dict(sorted(pair for seat in self._seats for pair in seat.states.items()))


@contextmanager
def start_ray_grid(holding: Holding, states: Mapping[int, SiteState]) -> Iterator[RayGrid]:
    with ray_runtime(holding.study.engine.address) as runtime:
        yield RayGrid(runtime, holding, states)
