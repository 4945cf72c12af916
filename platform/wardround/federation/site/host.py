"""The Flower ClientApp of a site, and the process that hosts one site or many."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from wardround.errors import InputError, SolveError
from wardround.federation import records
from wardround.federation.messages import Briefing, ModelRequest, request_in
from wardround.federation.privacy import sent_log
from wardround.federation.privacy.chain import Draft, Drafted, chain
from wardround.federation.records import BODY, BRIEFING, ClientApp, Context, Message, RecordDict
from wardround.federation.site.handlers import HANDLERS, Contexts
from wardround.federation.site.hooks import personalised
from wardround.federation.site.memory import memory_advice
from wardround.federation.site.workspace import HostedSites, Workspace
from wardround.payloads import SiteState, unpack


def choose_device(wish: str) -> torch.device:
    """The GPU when there is one, unless the study says otherwise."""
    if wish == "cpu" or (wish == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError('engine.device is "cuda", but torch finds no GPU. Set it to "auto".')
    return torch.device("cuda", torch.cuda.current_device())


def client_app(reply: records.ClientAppCallable, mods: Sequence[records.Mod] = ()) -> ClientApp:
    """A ClientApp with a route for each handler."""
    app = ClientApp(mods=list(mods))
    categories = {"train": app.train, "evaluate": app.evaluate, "query": app.query}
    for category, _, action in (route.partition(".") for route in HANDLERS):
        categories[category](action or "default")(reply)
    return app


class Host:
    """Hosts sites, and runs `app` for each message, computing one request's replies together."""

    def __init__(self, hosted: HostedSites, states: Mapping[int, SiteState]) -> None:
        self.hosted, self.device = hosted.screened(), choose_device(hosted.study.engine.device)
        self.contexts = {node: Context(0, node, {}, RecordDict(), {}) for node in hosted.sites}
        for node, state in states.items():
            for name, payload in state.items():
                records.put(self.contexts[node].state, name, payload)
        self.sent: list[sent_log.Entry] = []
        """What has left the sites. Whoever stores it empties it."""
        links = chain(hosted.study, lambda node: hosted.sites[node].name, self.sent)
        self.app = client_app(self._reply, links)
        self._space: Workspace | None = None
        self._announced: Iterator[Draft[Any]] | None = None
        self._seen: dict[tuple[int, str], object] = {}
        self.states()

    def deliver(self, messages: Sequence[Message]) -> Iterator[Message]:
        """Yields the replies in order, computing each stack of sites only when it is reached."""
        # The server puts the very same record into every message of one request.
        for _, alike in itertools.groupby(messages, key=lambda x: id(x.content[BODY])):
            group = list(alike)
            contexts = [self.contexts[message.metadata.dst_node_id] for message in group]
            self._announced = self._answer(group, contexts)
            try:
                yield from map(self.app, group, contexts)
            finally:
                self._announced = None

    def states(self, changed: bool = False) -> dict[int, SiteState]:
        """Returns the sites' states less the briefing, or only what `changed` since last asked."""
        found: dict[int, SiteState] = {}
        for node, context in self.contexts.items():
            for name in records.names(context.state):
                same = self._seen.get((node, name)) is context.state[name]
                if name != BRIEFING and not (changed and same):
                    self._seen[node, name] = context.state[name]
                    found.setdefault(node, {})[name] = records.get(context.state, name)
        return found

    def _reply(self, message: Message, context: Context) -> Message:
        name, meta = self.hosted.sites[context.node_id].name, message.metadata
        try:
            with memory_advice(self.hosted.study):
                return Drafted(next(self._announced or self._answer([message], [context])), message)
        except SolveError as error:
            if not self._announced:
                raise SolveError(f"At site '{name}' in {meta.group_id}, {error}") from None
            self._announced = None  # One by one, to find which site of the stack it was.
            return self._reply(message, context)
        except Exception as error:
            if not any("at site" in note for note in getattr(error, "__notes__", ())):
                where = f"At site '{name}' or its stack"
                error.add_note(f"{where}, {meta.group_id}: {meta.message_type}.")
            raise

    def _answer(self, messages: Sequence[Message], contexts: Contexts) -> Iterator[Draft[Any]]:
        for message, context in zip(messages, contexts, strict=True):
            for name in (BRIEFING, f"{BRIEFING}.tensors") * (BRIEFING in message.content):
                context.state[name] = message.content[name]
        request = request_in(messages[0])
        handler = HANDLERS[request.route]
        if not isinstance(request, ModelRequest):
            yield from handler(self.hosted, contexts, request)
        elif (space := self._workspace(contexts[0], request)).having("own"):
            for context in contexts:
                yield next(handler(space, [context], personalised(space, context, request)))
        else:
            yield from handler(space, contexts, request)

    def _workspace(self, context: Context, request: ModelRequest[Any]) -> Workspace:
        if self._space and self._space.stage != request.stage:
            self._space = None  # Frees the last stage's examples before the next are encoded.
        if not self._space or self._space.briefing.version != request.briefing:
            briefing = unpack(Briefing, records.get(context.state, BRIEFING))
            self._space = self._space or Workspace(self.hosted, briefing, self.device)
            self._space.update(briefing)
        return self._space
