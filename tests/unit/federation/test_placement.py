"""The pool of workers that a machine or a cluster allows."""

import pytest

from wardround import InputError
from wardround.federation.engines.placement import pool_shape, workers_within
from wardround.study.run_keys import Engine


@pytest.mark.parametrize(
    "sites, nodes, expected",
    [
        (3, [{"CPU": 8}, {"CPU": 8}], (3, 4, 0)),
        (99, [{"memory": 1}, {"CPU": 16}, {"CPU": 4}], (12, 1, 0)),
        (4, [{"CPU": 32}, {"CPU": 4, "GPU": 1}, {"CPU": 8, "GPU": 1}], (4, 2, 0.5)),
    ],
)
def test_every_worker_fits_on_some_node(sites, nodes, expected):
    assert pool_shape(Engine(), sites, nodes) == expected


def test_memory_caps_the_workers():
    assert workers_within(Engine(memory_gb=2), 0, 2**30 / 10) == 3
    with pytest.raises(InputError, match="memory_gb"):
        workers_within(Engine(memory_gb=0.1), 0)


@pytest.mark.parametrize(
    "settings, sites, resources, expected",
    [
        ({}, 100, {"CPU": 2}, (2, 1, 0)),
        ({}, 100, {"CPU": 64}, (8, 8, 0)),
        ({}, 3, {"CPU": 16, "GPU": 1}, (3, 5, 0.333)),
        ({}, 3, {"CPU": 16, "GPU": 2}, (3, 5, 0.5)),
        ({"workers": 3}, 9, {"CPU": 2}, (3, 0.666, 0)),
        ({"gpu_share": 0.4}, 9, {"CPU": 8, "GPU": 2}, (4, 2, 0.4)),
        ({"device": "cpu"}, 9, {"CPU": 2, "GPU": 2}, (2, 1, 0)),
    ],
)
def test_the_pool_is_bounded_and_fits_the_machine(settings, sites, resources, expected):
    assert pool_shape(Engine(**settings), sites, [resources]) == expected


def test_a_pool_that_cannot_be_placed_is_refused():
    with pytest.raises(InputError, match="do not fit"):
        pool_shape(Engine(workers=3, gpu_share=0.5), 9, [{"CPU": 8, "GPU": 1}])
