"""The Ray engine: a bounded pool of resident actors, each the host of many sites."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from wardround import protocol
from wardround.engines.grid import SERVER_NODE, SiteGrid, address
from wardround.engines.ray_runtime import Runtime, ray_runtime
from wardround.errors import InputError
from wardround.parcels import Parcel, SiteState
from wardround.protocol import BODY, Message, RecordDict
from wardround.site.host import Host
from wardround.site.workspace import Holding
from wardround.study.run_keys import Engine

MOST_WORKERS = 8
REPLY_BYTES = 2**27
"""An actor hands over its replies once they reach this size, so that memory stays bounded."""

Plain = tuple[dict[str, Any], dict[str, Any]]
"""A parcel's facts and NumPy arrays, which Ray moves without pickling their contents."""


def _plain(parcel: Parcel) -> Plain:
    return parcel.facts, {name: x.numpy() for name, x in parcel.tensors.items()}


def _parcel(plain: Plain) -> Parcel:
    return Parcel(plain[0], {name: torch.tensor(x) for name, x in plain[1].items()})


class Worker:
    """The actor. It keeps its sites' rows and model for the whole run."""

    def load(
        self, holding: Holding, states: Mapping[int, Mapping[str, Plain]], threads: int
    ) -> None:
        torch.set_num_threads(threads)
        restored = {n: {k: _parcel(p) for k, p in own.items()} for n, own in states.items()}
        self._host = Host(holding, restored)

    def deliver(
        self, parcels: Sequence[tuple[str, Plain]], envelopes: Sequence[tuple[Any, ...]]
    ) -> list[Plain]:
        """Starts on messages that share `parcels`, and returns the first replies."""
        records = [protocol.put(RecordDict(), name, _parcel(plain)) for name, plain in parcels]
        contents = {
            held: RecordDict({k: v for place in held for k, v in records[place].items()})
            for held in {envelope[0] for envelope in envelopes}
        }
        messages = [
            address(contents[held], kind, SERVER_NODE, node, group)
            for held, kind, node, group in envelopes
        ]
        self._replies = self._host.deliver(messages)
        return self.more()

    def more(self) -> list[Plain]:
        replies, size = [], 0
        for reply in self._replies:
            parcel = protocol.get(reply.content, BODY)
            replies.append(_plain(parcel))
            size += sum(tensor.nbytes for tensor in parcel.tensors.values())
            if size >= REPLY_BYTES:
                break
        return replies

    def states(self) -> dict[int, dict[str, Plain]]:
        return _plain_states(self._host.states())


def _plain_states(states: Mapping[int, SiteState]) -> dict[int, dict[str, Plain]]:
    return {node: {name: _plain(p) for name, p in own.items()} for node, own in states.items()}


class RayGrid(SiteGrid):
    def __init__(self, runtime: Runtime, holding: Holding, states: Mapping[int, SiteState]) -> None:
        super().__init__(holding.sites)
        resources = runtime.resources()
        count, cpus, gpus = pool_shape(holding.study.engine, len(holding.sites), resources)
        self._runtime = runtime
        self._workers = [runtime.start_actor(Worker, cpus, gpus) for _ in range(count)]
        self._place = place_sites(holding, count)
        # A DataFrame's rows must not reach a worker by way of the study.
        holding = replace(holding, study=holding.study.without_tables())
        loading = []
        for number, worker in enumerate(self._workers):
            own = {n: site for n, site in holding.sites.items() if self._place[n] == number}
            kept = _plain_states({node: states[node] for node in own if node in states})
            loading.append(worker.load.remote(replace(holding, sites=own), kept, max(int(cpus), 1)))
        runtime.get(loading)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        messages = list(messages)
        by_worker: dict[int, list[Message]] = {}
        for message in messages:
            by_worker.setdefault(self._place[message.metadata.dst_node_id], []).append(message)
        streams = {n: self._send(self._workers[n], own) for n, own in by_worker.items()}
        return (
            Message(
                protocol.put(
                    RecordDict(), BODY, next(streams[self._place[m.metadata.dst_node_id]])
                ),
                reply_to=m,
            )
            for m in messages
        )

    def site_states(self) -> dict[int, SiteState]:
        gathered = self._runtime.get([worker.states.remote() for worker in self._workers])
        return {
            node: {name: _parcel(plain) for name, plain in own.items()}
            for node, own in sorted(itertools.chain.from_iterable(map(dict.items, gathered)))
        }

    def _send(self, worker: Any, messages: Sequence[Message]) -> Iterator[Parcel]:
        """Sends each distinct parcel once, however many of the worker's sites it is for."""
        places: dict[int, int] = {}
        parcels: list[tuple[str, Plain]] = []
        envelopes = []
        for message in messages:
            content, meta, held = message.content, message.metadata, []
            for name in protocol.names(content):
                if id(content[name]) not in places:
                    places[id(content[name])] = len(parcels)
                    parcels.append((name, _plain(protocol.get(content, name))))
                held.append(places[id(content[name])])
            envelopes.append((tuple(held), str(meta.message_type), meta.dst_node_id, meta.group_id))
        return self._receive(worker, worker.deliver.remote(parcels, envelopes), len(messages))

    def _receive(self, worker: Any, pending: Any, count: int) -> Iterator[Parcel]:
        while count:
            replies = deque(self._runtime.get(pending))
            count -= len(replies)
            pending = worker.more.remote() if count else None
            while replies:
                yield _parcel(replies.popleft())


def pool_shape(
    engine: Engine, sites: int, resources: Mapping[str, float]
) -> tuple[int, float, float]:
    """How many actors there are, and the CPUs and the share of a GPU that each gets."""
    cpus, gpus = resources.get("CPU", 1), 0 if engine.device == "cpu" else resources.get("GPU", 0)
    count = min(engine.workers or min(max(int(cpus), 1), MOST_WORKERS), sites)
    share = 0.0
    if gpus and engine.gpu_share:
        share, room = engine.gpu_share, int(gpus) * int(1 / engine.gpu_share + 1e-9)
        if engine.workers and count > room:
            raise InputError(
                f"{count} workers with {share} of a GPU each do not fit on {gpus:g}. "
                "Lower engine.workers or engine.gpu_share."
            )
        count = min(count, room)
    elif gpus:
        share = _floor(1 / math.ceil(count / gpus))  # A share cannot span two GPUs.
    return count, cpus // count or _floor(cpus / count), share


def place_sites(holding: Holding, workers: int) -> dict[int, int]:
    """Each site's worker: the largest sites first, each to the worker with the least so far."""
    cost = {n: 1 + sum(map(len, site.streams["train"])) for n, site in holding.sites.items()}
    load, place = [0] * workers, {}
    for node in sorted(cost, key=cost.__getitem__, reverse=True):
        place[node] = load.index(min(load))
        load[place[node]] += cost[node]
    return place


def _floor(share: float) -> float:
    return math.floor(share * 1000) / 1000


@contextmanager
def start_ray_grid(holding: Holding, states: Mapping[int, SiteState]) -> Iterator[RayGrid]:
    with ray_runtime() as runtime:
        yield RayGrid(runtime, holding, states)
