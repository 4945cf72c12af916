"""The links that a reply passes as it leaves a site, on Flower's own ClientApp."""

import numpy as np
import pytest
import torch

import wardround
from helpers import COLUMNS
from wardround.federation import records
from wardround.federation.engines.grid import address
from wardround.federation.messages import Summary, Validate
from wardround.federation.privacy.chain import Draft, Drafted, chain
from wardround.federation.privacy.screening import Exposure
from wardround.federation.records import BODY, ClientApp, Context, RecordDict
from wardround.payloads import pack

RULE = {"min_patients": 5}
FINE = Summary({"fine": torch.ones(4, 3)})
WHEN = "site 7", 2, 3, "validate"


def leaving(draft, privacy=RULE):
    """What the server gets for this draft, and the log."""
    study, sent = wardround.Study(data=COLUMNS | {"table": "visits.csv"}, privacy=privacy), []
    app = ClientApp(mods=chain(study, "site {}".format, sent))
    app.evaluate("validate")(lambda message, _: Drafted(draft, message))
    content = records.put(RecordDict(), BODY, pack(Validate(stage=2, round=3)))
    reply = app(address(content, Validate.route, 0, 7, ""), Context(0, 7, {}, RecordDict(), {}))
    assert list(reply.content) == [BODY, f"{BODY}.tensors"]
    return records.get(reply.content, BODY), sent


def test_a_reply_on_just_enough_patients_leaves_whole():
    body, sent = leaving(Draft(FINE, lambda: [np.arange(5), np.arange(9)]))
    assert body.facts == {} and body.tensors["fine"].equal(torch.ones(4, 3))
    assert sent == [(*WHEN, "fine", "4 x 3", 48)]


def test_one_small_group_withholds_the_reply_however_many_its_rows():
    body, sent = leaving(Draft(FINE, lambda: [np.arange(9), np.arange(4).repeat(10)]))
    assert (body.facts, body.tensors) == ({"withheld": "an update from too few patients"}, {})
    assert sent == [(*WHEN, "withheld", "", len('"an update from too few patients"'))]


@pytest.mark.parametrize(
    "examples, widest, reason",
    [(50, 2, "a matrix that may give rows away"), (4, 3, "an entry for each example"), (50, 3, "")],
)
def test_a_strategys_tensors_stay_if_they_could_give_rows_away(examples, widest, reason):
    body, sent = leaving(Draft(FINE, exposure=lambda: Exposure(FINE.tensors, examples, 99, widest)))
    assert reason in body.facts.get("withheld", "")
    assert list(body.tensors) == ([] if reason else ["fine"])
    assert [entry[4] for entry in sent] == ["withheld" if reason else "fine"]


def test_the_coarse_reply_leaves_in_place_of_the_fine_one():
    body, sent = leaving(Draft(FINE, coarse=lambda n: Summary({"coarse": torch.full((2,), n)})))
    assert {name: x.tolist() for name, x in body.tensors.items()} == {"coarse": [5, 5]}
    assert sent == [(*WHEN, "coarse", "2", 16)]


def test_without_the_rule_nothing_is_judged_or_logged():
    body, sent = leaving(Draft(FINE, pytest.fail, "", pytest.fail, pytest.fail), None)
    assert list(body.tensors) == ["fine"] and sent == []
