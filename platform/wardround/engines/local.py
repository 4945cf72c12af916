"""The local engine: every site in this process, with no server and no socket."""

from collections.abc import Iterable, Mapping

from wardround.engines.grid import SiteGrid
from wardround.parcels import SiteState
from wardround.protocol import Message
from wardround.site.host import Host
from wardround.site.workspace import Holding


class LocalGrid(SiteGrid):
    def __init__(self, holding: Holding, states: Mapping[int, SiteState]) -> None:
        super().__init__(holding.sites)
        self.host = Host(holding, states)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self.host.deliver(list(messages))

    def site_states(self) -> dict[int, SiteState]:
        return self.host.states()
