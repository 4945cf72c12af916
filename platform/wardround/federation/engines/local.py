"""The local engine: every site in this process, with no server and no socket."""

from collections.abc import Iterable, Mapping

from wardround.federation.engines.grid import SiteGrid
from wardround.federation.records import Message
from wardround.federation.site.host import Host
from wardround.federation.site.workspace import HostedSites
from wardround.payloads import SiteState


class LocalGrid(SiteGrid):
    def __init__(self, hosted: HostedSites, states: Mapping[int, SiteState]) -> None:
        super().__init__(hosted.sites)
        self.host = Host(hosted, states)
        self.sent = self.host.sent

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.host.deliver(list(messages))

    def site_states(self) -> dict[int, SiteState]:
        return self.host.states()
