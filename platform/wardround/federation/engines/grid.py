"""The part of Flower's `Grid` that the engines share."""

import itertools
import time
from collections.abc import Iterable

from wardround.federation.privacy.sent_log import Entry
from wardround.federation.records import Grid, Message, Metadata, RecordDict, Run
from wardround.payloads import SiteState

SERVER_NODE = 0
NO_EXPIRY = 365 * 86_400.0


def address(
    content: RecordDict, kind: str, source: int, destination: int, group: str, number: str = ""
) -> Message:
    """Builds a message outside Flower's runtime, where `Message(...)` cannot look up its run."""
    metadata = Metadata(0, number, source, destination, "", group, time.time(), NO_EXPIRY, kind)
    return Message(content=content, metadata=metadata)  # type: ignore[call-overload,no-any-return]


class SiteGrid(Grid):
    """A grid of sites that yields replies lazily. Flower's stock strategies run on it too."""

    def __init__(self, nodes: Iterable[int]) -> None:
        self._nodes, self._run = list(nodes), Run.create_empty(0)
        self._numbers = itertools.count()
        self._replies: dict[str, Message] = {}
        self.sent: list[Entry] = []
        """What has left the simulated sites. Whoever stores it empties it."""

    def site_states(self) -> dict[int, SiteState]:
        """Returns the sites' private states, which only a simulation can gather."""
        return {}

    @property
    def run(self) -> Run:
        return self._run

    def set_run(self, run: Run) -> None:
        self._run = run

    def get_node_ids(self) -> Iterable[int]:
        return self._nodes

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        number = str(next(self._numbers))
        return address(content, message_type, SERVER_NODE, dst_node_id, group_id, number)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        replies = {str(next(self._numbers)): reply for reply in self.send_and_receive(messages)}
        self._replies |= replies
        return list(replies)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(number) for number in message_ids if number in self._replies]
