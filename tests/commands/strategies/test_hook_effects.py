"""What a plug-in's hooks do to stores, privacy, recipes and the split."""

import pytest

import wardround
from helpers import FLAT, flat, weights
from helpers.hooks import TABLE, made
from wardround.models import MLP
from wardround.strategy import Strategy, expanded


def test_a_fresh_start_empties_the_sites_stores(run):
    def start(self, site):
        assert ("seen" in site.local) == (site.round > 1)
        site.local["seen"] = site.weights

    run(
        TABLE,
        FLAT,
        strategies=[made(start=start), "cumulative"],
        stream={"by": "batch", "stages": 2},
    )


def test_compressing_lets_no_rows_past_the_privacy_rule(run):
    leak = made(
        compress_update=lambda self, site, change: {"change": change, "rows": site.data.inputs},
        decompress_update=lambda self, server, sent: pytest.fail("The rows arrived."),
    )
    result = run(TABLE, FLAT, model="linear", strategies=[leak], privacy={"min_patients": 5})
    assert not weights(result)["output.weight"].any()


def test_a_recipe_may_be_made_of_recipes(train):
    from wardround_strategies.continual.dmopwc import DMoPWC

    nested = type("Mine", (Strategy,), {"parts": lambda self, model: [DMoPWC()]})()
    assert expanded(nested, MLP()) == DMoPWC().parts(MLP())


@pytest.mark.parametrize(
    ("stop", "drawn"),
    [
        (lambda self, server: server.round > 3, False),
        (lambda self, server: server.history[-1]["validation_loss"] < 0.1, True),
    ],
)
def test_only_a_strategy_that_reads_validation_figures_takes_patients_for_them(stop, drawn):
    table = flat().query("split != 'validation'").assign(y=lambda t: t["y"] > 0)
    data = FLAT | {"table": table, "kind": "class"}
    study = wardround.Study(data=data, strategies=[made(stop=stop)])
    assert bool(wardround.check(study).total("validation")) == drawn
