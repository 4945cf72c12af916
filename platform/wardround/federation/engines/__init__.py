"""The engines: Flower `Grid`s that host simulated sites."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from wardround.federation.engines.grid import SiteGrid
from wardround.federation.engines.local import LocalGrid
from wardround.federation.site.workspace import HostedSites
from wardround.payloads import SiteState


@contextmanager
def start_engine(hosted: HostedSites, states: Mapping[int, SiteState]) -> Iterator[SiteGrid]:
    """Starts the study's engine with the sites in these states. It leaves no process behind."""
    if hosted.study.engine.name == "local":
        yield LocalGrid(hosted, states)
    else:
        from wardround.federation.engines.ray_grid import RayGrid
        from wardround.federation.engines.ray_runtime import ray_runtime

        with ray_runtime(hosted.study.engine.address) as runtime:
            yield RayGrid(runtime, hosted, states)
