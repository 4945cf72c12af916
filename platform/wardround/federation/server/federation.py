"""Asks the sites through a Flower `Grid`, and hands their sound replies over in site order."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor

from wardround.errors import StoppedError
from wardround.federation import records
from wardround.federation.records import BODY, BRIEFING, WITHHELD, Ask, Grid, Message, RecordDict
from wardround.federation.server import vetting
from wardround.federation.server.merging import add
from wardround.federation.server.state import State
from wardround.payloads import Payload, under
from wardround.strategy import Store
from wardround.study.site_keys import Quorum

ATTEMPTS = 10


class NoQuorumError(StoppedError):
    """Too few sites gave a sound reply."""

    diverged: str | None = None
    """If each of the others had no finite loss: the name of the first."""


class Federation:
    """Sites are numbered from 0, in the order of their node ids."""

    def __init__(self, grid: Grid, state: State, names: Sequence[str], quorum: Quorum) -> None:
        self.grid, self.state, self.nodes = grid, state, sorted(grid.get_node_ids())
        self.names, self._quorum = names, quorum
        self._sites = {node: site for site, node in enumerate(self.nodes)}
        self._briefing, self._version = Payload(), 0
        self._marks: object = None
        self._briefed: set[int] = set()

    def ask(
        self, ask: Ask, sites: Sequence[int], facts: dict[str, Any], **tensors: Tensor
    ) -> Iterator[tuple[int, Payload]]:
        """The sites that answer, and their replies. All but a survey carry the model as it stands.

        A site that withholds its reply does not count towards the quorum, nor against it.
        """
        state = self.state
        facts = {"stage": state.stage, "round": state.round} | facts
        if ask != Ask.SURVEY:
            self._refresh_briefing()
            facts["briefing"] = self._version
            tensors |= {"weights": state.weights} | under("buffers", state.buffers)
        vet, waiting, asked, answered = vetting.Vetting(ask, tensors), sites, len(sites), 0
        for attempt in range(ATTEMPTS):
            request, failed = Payload(facts | {"attempt": attempt}, tensors), dict[int, str]()
            for site, reply in self._replies(ask, waiting, request):
                answer = Payload() if reply.has_error() else records.get(reply.content, BODY)
                state.received += answer.size()
                if WITHHELD in answer.facts:
                    self._note(ask, facts, site, f"withheld {answer.facts[WITHHELD]}")
                    asked -= 1
                elif problem := reply.error.reason if reply.has_error() else vet.problem(answer):
                    self._note(ask, facts, site, problem)
                    self._briefed.discard(self.nodes[site])
                    failed[site] = problem
                else:
                    answered += 1
                    yield site, answer
            if answered >= math.ceil(self._quorum.share * asked - 1e-9):
                return
            waiting = list(failed)
            if diverged := set(failed.values()) == {vetting.DIVERGED}:
                break
        error = NoQuorumError(
            f"In stage {state.stage}, round {facts['round']}, only {answered} of {asked} sites "
            f"gave a sound reply; '{self.names[waiting[0]]}' {failed[waiting[0]]}. "
            "Resume the run when they are back, or run anew with a lower quorum.share."
        )
        error.diverged = self.names[waiting[0]] if diverged else None
        raise error

    def total(
        self, ask: Ask, sites: Sequence[int], facts: dict[str, Any], **tensors: Tensor
    ) -> Store:
        """The sum of the replies' tensors. It is empty if all were withheld."""
        total: Store = {}
        for _, reply in self.ask(ask, sites, facts, **tensors):
            add(total, reply.tensors)
        return total

    def _replies(
        self, ask: Ask, sites: Sequence[int], request: Payload
    ) -> Iterator[tuple[int, Message]]:
        """One for each site, in order. Any other that comes is set aside."""
        messages = self._messages(ask, [self.nodes[site] for site in sites], request)
        replies = iter(self.grid.send_and_receive(messages, timeout=self._quorum.seconds))
        due = {message.metadata.message_id: True for message in messages}
        early: dict[str, Message] = {}

        def take(reply: Message) -> None:
            meta = reply.metadata
            if due.get(number := meta.reply_to_message_id):
                due[number], early[number] = False, reply
            else:
                problem = "was repeated" if number in due else "was stale"
                self._note(ask, request.facts, self._sites[meta.src_node_id], problem)

        for site, message in zip(sites, messages, strict=True):
            while due[message.metadata.message_id]:
                take(next(replies, None) or records.absence(message))
            yield site, early.pop(message.metadata.message_id)
        for reply in replies:
            take(reply)

    def _note(self, ask: Ask, facts: dict[str, Any], site: int, problem: str) -> None:
        when = facts["stage"], facts["round"], records.label(ask)
        self.state.incidents.append((*when, self.names[site], problem))

    def _messages(self, ask: Ask, nodes: list[int], request: Payload) -> list[Message]:
        plain, size = records.put(RecordDict(), BODY, request), request.size()
        behind = set() if ask == Ask.SURVEY else set(nodes) - self._briefed
        full = plain
        if behind:
            full = records.put(RecordDict(dict(plain)), BRIEFING, self._briefing)
            self.state.sent += len(behind) * self._briefing.size()
            self._briefed |= behind
        self.state.sent += len(nodes) * size
        create, group = (
            self.grid.create_message,
            "stage {stage}, round {round}".format(**request.facts),
        )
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
            facts: dict[str, Any] = {"stage": state.stage, "examples": sum(state.counts)}
            facts |= {"blueprint": state.blueprint, "trial": state.trial, "undone": state.undone}
            briefing = Payload(facts | {"version": self._version}, shared)
            self._briefing = briefing.including("encoding", Payload.of(vars(state.encoding)))
