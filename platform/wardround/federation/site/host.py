"""The Flower ClientApp of a site, and the process that hosts one site or many."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import torch

from wardround.errors import InputError, SolveError
from wardround.examples.arrays import PAIRS
from wardround.examples.survey import Survey
from wardround.federation import records
from wardround.federation.privacy import screening
from wardround.federation.records import (
    BODY,
    BRIEFING,
    WITHHELD,
    Ask,
    ClientApp,
    Context,
    Message,
    RecordDict,
)
from wardround.federation.site.handlers import (
    comparisons,
    curricula,
    evaluation,
    pretraining,
    training,
)
from wardround.federation.site.hooks import personalised
from wardround.federation.site.memory import memory_advice
from wardround.federation.site.workspace import HostedSites, Workspace
from wardround.payloads import Payload, SiteState, within

Handler = Callable[[Workspace, Sequence[Context], Payload], Iterator[Payload]]
HANDLERS: dict[str, Handler] = {
    Ask.PRETRAIN: pretraining.pretrain,
    Ask.INSPECT: pretraining.inspect,
    Ask.VALIDATE: evaluation.validate,
    Ask.RANK: curricula.rank,
    Ask.PROBE: training.probe,
    Ask.TRAIN: training.train,
    Ask.ERRORS: evaluation.errors,
    Ask.SUMMARISE: training.summarise,
    Ask.HEADS: comparisons.head_sums,
    Ask.ORDER: comparisons.order_pairs,
    Ask.CALIBRATE: evaluation.calibrate,
    Ask.SCORE: evaluation.score,
}


def choose_device(wish: str) -> torch.device:
    """The GPU when there is one, unless the study says otherwise."""
    if wish == "cpu" or (wish == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError('engine.device is "cuda", but torch finds no GPU. Set it to "auto".')
    return torch.device("cuda", torch.cuda.current_device())


class Host:
    """Runs `app` for each message. Told of several at once, it computes their replies together."""

    def __init__(self, hosted: HostedSites, states: Mapping[int, SiteState]) -> None:
        self.hosted, self.device = hosted.screened(), choose_device(hosted.study.engine.device)
        self.contexts = {node: Context(0, node, {}, RecordDict(), {}) for node in hosted.sites}
        for node, state in states.items():
            for name, payload in state.items():
                records.put(self.contexts[node].state, name, payload)
        self._reported: dict[tuple[int, str], object] = {}
        self.app = ClientApp()
        for ask in Ask:
            category, _, action = ask.partition(".")
            getattr(self.app, category)(action or "default")(self._reply)
        self._space: Workspace | None = None
        self._announced: Iterator[Payload] | None = None

    def deliver(self, messages: Sequence[Message]) -> Iterator[Message]:
        """The replies, in order, each computed no sooner than its stack."""
        for _, alike in itertools.groupby(messages, key=_request):
            group = list(alike)
            contexts = [self.contexts[message.metadata.dst_node_id] for message in group]
            self._announced = itertools.chain.from_iterable(map(self._answer, [group], [contexts]))
            try:
                yield from map(self.app, group, contexts)
            finally:
                self._announced = None

    def states(self) -> dict[int, SiteState]:
        """What a simulation must checkpoint. The briefing is left out: the server has it."""
        return {
            node: {name: records.get(c.state, name) for name in kept}
            for node, c in self.contexts.items()
            if (kept := [name for name in records.names(c.state) if name != BRIEFING])
        }

    def changes(self) -> dict[int, SiteState]:
        """The part of `states` that is new since the last call."""
        found: dict[int, SiteState] = {}
        for node, context in self.contexts.items():
            for name in records.names(context.state):
                if name != BRIEFING and self._reported.get((node, name)) is not context.state[name]:
                    self._reported[node, name] = context.state[name]
                    found.setdefault(node, {})[name] = records.get(context.state, name)
        return found

    def _reply(self, message: Message, context: Context) -> Message:
        name, meta = self.hosted.sites[context.node_id].name, message.metadata
        try:
            with memory_advice(self.hosted.study):
                answer = next(self._announced or self._answer([message], [context]))
        except SolveError as error:
            if not self._announced:
                raise SolveError(f"At site '{name}' in {meta.group_id}, {error}") from None
            self._announced = None  # One by one, to find which site of the stack it was.
            return self._reply(message, context)
        except Exception as error:
            if not any("at site" in note for note in getattr(error, "__notes__", ())):
                error.add_note(
                    f"At site '{name}' or its stack, {meta.group_id}: {meta.message_type}."
                )
            raise
        if self.hosted.study.fewest and (
            why := self._objection(meta.message_type, context, answer)
        ):
            answer = Payload({WITHHELD: why})
        return Message(records.put(RecordDict(), BODY, answer), reply_to=message)

    def _objection(self, ask: str, context: Context, answer: Payload) -> str | None:
        """Why the privacy rule stops a reply, if it does."""
        tensors = within("reports", answer.tensors) if ask == Ask.TRAIN else answer.tensors
        space, node = self._space, context.node_id
        if WITHHELD in answer.facts or ask not in (Ask.TRAIN, Ask.SUMMARISE):
            return answer.facts.get(WITHHELD)
        assert space
        examples, weights = len(space.pack("train").rows[node]), space.network.layout.size
        return screening.objection(tensors, examples, weights, space.widest(node))

    def _answer(
        self, messages: Sequence[Message], contexts: Sequence[Context]
    ) -> Iterator[Payload]:
        for message, context in zip(messages, contexts, strict=True):
            if BRIEFING in message.content:
                for name in BRIEFING, f"{BRIEFING}.tensors":
                    context.state[name] = message.content[name]
        ask, request = messages[0].metadata.message_type, records.get(messages[0].content, BODY)
        if ask == Ask.SURVEY:
            return (self._survey(context.node_id, request.facts["stage"]) for context in contexts)
        space = self._workspace(contexts[0], request)
        if not space.having("own"):
            return HANDLERS[ask](space, contexts, request)
        scored = ask in (Ask.HEADS, Ask.ORDER, Ask.CALIBRATE, Ask.SCORE)
        return (
            next(HANDLERS[ask](space, [context], personalised(space, context, request, scored)))
            for context in contexts
        )

    def _survey(self, node: int, stage: int) -> Payload:
        hosted = self.hosted
        streams = hosted.sites[node].streams
        survey = Survey.at(hosted.sites[node], stage, hosted.columns, hosted.codebook)
        pairs = len(streams[PAIRS][stage - 1]) if PAIRS in streams else 0
        worth = hosted.judged(node, stage).labels if hosted.columns.compared else survey.examples
        return Payload.of(vars(survey) | {"pairs": pairs, "count": round(worth)})

    def _workspace(self, context: Context, request: Payload) -> Workspace:
        if self._space is None or self._space.stage != request.facts["stage"]:
            self._space = None  # Frees the last stage's examples before the next are encoded.
            self._space = Workspace(self.hosted, records.get(context.state, BRIEFING), self.device)
        elif self._space.version != request.facts["briefing"]:
            self._space.update(records.get(context.state, BRIEFING))
        return self._space


def _request(message: Message) -> tuple[str, int]:
    """The server puts the very same record into every message of one request."""
    return message.metadata.message_type, id(message.content[BODY])
