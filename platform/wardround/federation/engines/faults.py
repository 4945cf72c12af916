"""A grid on which sites fail as a study's `[faults]` says."""

from collections.abc import Iterable, Iterator, Mapping

import torch

from wardround import seeds
from wardround.examples.arrays import SiteData
from wardround.federation import records
from wardround.federation.engines.grid import SERVER_NODE, SiteGrid, address
from wardround.federation.records import BODY, Ask, Message, RecordDict
from wardround.payloads import Payload
from wardround.study.site_keys import Faults


class FaultyGrid(SiteGrid):
    """It remembers nothing, so a resumed run meets the same faults."""

    def __init__(
        self, inner: SiteGrid, sites: Mapping[int, SiteData], faults: Faults, seed: int
    ) -> None:
        super().__init__(sites)
        self._inner, self._faults, self._seed = inner, faults, seed
        self._keys = {node: site.key for node, site in sites.items()}

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        messages = list(messages)
        facts = records.get(messages[0].content, BODY).facts if messages else {}
        reached = [self._reaches(message, facts) for message in messages]
        sent = [message for message, own in zip(messages, reached, strict=True) if own]
        replies = iter(self._inner.send_and_receive(sent))
        for message, own in zip(messages, reached, strict=True):
            if own:
                yield from self._spoiled(message, next(replies), facts)
            else:
                yield records.absence(message)
        yield from replies

    def _reaches(self, message: Message, facts: Mapping[str, int]) -> bool:
        present = self._faults.present(self._keys[message.metadata.dst_node_id], facts["stage"])
        return present and not self._strikes("drop_out", message, facts)

    def _spoiled(
        self, message: Message, reply: Message, facts: Mapping[str, int]
    ) -> Iterator[Message]:
        meta, before = message.metadata, {**facts, "round": facts["round"] - 1}
        was_late = self._strikes("late", message, before) and self._reaches(message, before)
        if was_late and before["round"] and not facts["attempt"]:
            old = address(RecordDict(), meta.message_type, SERVER_NODE, meta.dst_node_id, "")
            yield Message(reply.content, reply_to=old)
        if self._strikes("late", message, facts):
            yield records.absence(message, "did not answer in time")
            return
        short, nan = (self._strikes(x, message, facts) for x in ("wrong_shape", "non_finite"))
        if (short or nan) and "weights" in (body := records.get(reply.content, BODY)).tensors:
            weights = body.tensors["weights"]
            weights = weights[1:] if short else torch.cat([weights[:1] * torch.nan, weights[1:]])
            body = Payload(body.facts, body.tensors | {"weights": weights})
            reply = Message(records.put(RecordDict(), BODY, body), reply_to=message)
        yield from [reply] * (1 + self._strikes("repeated", message, facts))

    def _strikes(self, fault: str, message: Message, facts: Mapping[str, int]) -> bool:
        chance, meta = getattr(self._faults, fault), message.metadata
        if not chance or meta.message_type not in (Ask.TRAIN, Ask.PRETRAIN):
            return False
        when = facts["stage"], facts["round"], facts["attempt"]
        return bool(
            seeds.key(self._seed, self._keys[meta.dst_node_id], fault, *when) < chance * 2**64
        )
