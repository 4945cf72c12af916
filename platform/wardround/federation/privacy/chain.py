"""The chain of Flower mods that every reply passes before it leaves a site."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, cast

import numpy as np

from wardround.federation import records
from wardround.federation.messages import R, Withheld, request_in
from wardround.federation.privacy import screening, sent_log
from wardround.federation.records import BODY, ClientAppCallable, Context, Message, Mod, RecordDict
from wardround.payloads import pack
from wardround.study import Study


@dataclass(frozen=True)
class Draft(Generic[R]):
    """A handler's reply, with the patients behind it. Only the chain calls its functions."""

    reply: R
    groups: Callable[[], Iterable[np.ndarray]] = tuple
    """The patients behind each part of it, unless that is all of a split and stage."""
    subject: str = "an update from"
    """The words before "too few patients", if a group is too small."""
    exposure: Callable[[], screening.Exposure] | None = None
    """The tensors in it that a strategy made."""
    coarse: Callable[[int], R] | None = None
    """The reply without any detail that could describe fewer than so many patients."""


class Drafted(Message):
    """A reply message that still has its draft."""

    def __init__(self, draft: Draft[Any], message: Message) -> None:
        super().__init__(records.put(RecordDict(), BODY, pack(draft.reply)), reply_to=message)
        self.draft = draft


def chain(study: Study, names: Callable[[int], str], sent: list[sent_log.Entry]) -> list[Mod]:
    """Returns the study's privacy mods, outermost first, so a reply passes them in reverse."""
    links = [threshold(study.fewest), log(names, sent)] if study.privacy else []
    return links[::-1]


def threshold(fewest: int) -> Mod:
    """A mod that withholds or coarsens a reply that describes fewer than `fewest` patients."""

    def link(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        draft = cast(Drafted, call_next(message, context)).draft
        if any(screening.patients(people) < fewest for people in draft.groups()):
            reply: Any = Withheld(f"{draft.subject} too few patients")
        elif why := draft.exposure and draft.exposure().objection():
            reply = Withheld(why)
        else:
            reply = draft.coarse(fewest) if draft.coarse else draft.reply
        return records.answer(message, pack(reply))

    return link


def log(names: Callable[[int], str], sent: list[sent_log.Entry]) -> Mod:
    """A mod that logs each reply to `sent`. `names` gives a node's site."""

    def link(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        reply = call_next(message, context)
        body = records.get(reply.content, BODY)
        sent.extend(sent_log.entries(names(context.node_id), request_in(message), body))
        return reply

    return link
