"""Asks the sites through a Flower `Grid`, and hands their replies over in site order."""

from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from wardround import protocol
from wardround.parcels import Parcel, under
from wardround.protocol import BODY, BRIEFING, Ask, Grid, Message, RecordDict
from wardround.server.merging import add
from wardround.server.state import State
from wardround.strategy import Store


class Federation:
    """Sites are numbered from 0, in the order of their node ids."""

    def __init__(self, grid: Grid, state: State, model: dict[str, Any]) -> None:
        self.grid, self.state, self.nodes = grid, state, sorted(grid.get_node_ids())
        self._model = model
        self._briefing, self._version = Parcel(), 0
        self._marks: object = None
        self._briefed: set[int] = set()

    def ask(
        self, ask: Ask, sites: Sequence[int], facts: dict[str, Any], **tensors: Tensor
    ) -> Iterator[Parcel]:
        """One reply per site. Each request but the survey carries the model as it stands."""
        state = self.state
        facts = {"stage": state.stage, "round": state.round} | facts
        if ask != Ask.SURVEY:
            self._refresh_briefing()
            facts["briefing"] = self._version
            tensors |= {"weights": state.weights} | under("buffers", state.buffers)
        nodes = [self.nodes[site] for site in sites]
        group = f"stage {state.stage}, round {facts['round']}"
        messages = self._messages(ask, nodes, Parcel(facts, tensors), group)
        replies, early = iter(self.grid.send_and_receive(messages)), dict[int, Message]()
        for node in nodes:
            while node not in early:
                reply = next(replies, None)
                if reply is None or reply.has_error():
                    reason = reply.error.reason if reply else "it did not answer"
                    raise RuntimeError(f"A site failed in {group}: {reason}")
                early[reply.metadata.src_node_id] = reply
            answer = protocol.get(early.pop(node).content, BODY)
            state.received += answer.size()
            yield answer
        next(replies, None)  # Lets a lazy grid finish the request.

    def total(
        self, ask: Ask, sites: Sequence[int], facts: dict[str, Any], **tensors: Tensor
    ) -> Store:
        """The sum of the replies' tensors."""
        total: Store = {}
        for reply in self.ask(ask, sites, facts, **tensors):
            add(total, reply.tensors)
        return total

    def _messages(self, ask: Ask, nodes: list[int], request: Parcel, group: str) -> list[Message]:
        plain, size = protocol.put(RecordDict(), BODY, request), request.size()
        behind = set() if ask == Ask.SURVEY else set(nodes) - self._briefed
        full = plain
        if behind:
            full = protocol.put(RecordDict(dict(plain)), BRIEFING, self._briefing)
            self.state.sent += len(behind) * self._briefing.size()
            self._briefed |= behind
        self.state.sent += len(nodes) * size
        create = self.grid.create_message
        return [create(full if node in behind else plain, ask, node, group) for node in nodes]

    def _refresh_briefing(self) -> None:
        """Makes a new briefing if the stage, the model or a shared store has changed."""
        state, shared = self.state, dict[str, Tensor]()
        for part, store in enumerate(state.shared):
            shared |= under(f"shared/{part}", store)
        if state.pruned is not None:
            shared["pruned"] = state.pruned
        touched = [(name, id(x), x._version) for name, x in shared.items()]
        marks = state.stage, id(state.blueprint), state.trial, touched
        if marks != self._marks:
            self._marks, self._version, self._briefed = marks, self._version + 1, set()
            facts = {"stage": state.stage, "examples": sum(state.counts), "model": self._model}
            facts |= {"blueprint": state.blueprint, "trial": state.trial, "undone": state.undone}
            briefing = Parcel(facts | {"version": self._version}, shared)
            self._briefing = briefing.including("encoding", Parcel.of(vars(state.encoding)))
