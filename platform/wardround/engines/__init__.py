"""An engine is a Flower `Grid` that hosts simulated sites."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from wardround.engines.grid import SiteGrid
from wardround.engines.local import LocalGrid
from wardround.parcels import SiteState
from wardround.site.workspace import Holding


@contextmanager
def start_engine(holding: Holding, states: Mapping[int, SiteState]) -> Iterator[SiteGrid]:
    """The study's engine, with the sites in these states. It leaves no process behind."""
    if holding.study.engine.name == "local":
        yield LocalGrid(holding, states)
    else:
        from wardround.engines.ray_grid import start_ray_grid

        with start_ray_grid(holding, states) as grid:
            yield grid
