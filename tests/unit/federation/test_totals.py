"""The server's totals, from sites whose replies are given."""

import pytest
import torch

from wardround.examples.arrays import Columns
from wardround.federation import records
from wardround.federation.engines.grid import SiteGrid
from wardround.federation.messages import Losses, Validate, Withheld
from wardround.federation.server.federation import AllWithheldError, Federation, NoQuorumError
from wardround.federation.server.state import State
from wardround.payloads import pack
from wardround.study.site_keys import Quorum

KEPT = Withheld("a secret")


class Scripted(SiteGrid):
    """A site whose reply is None does not answer."""

    def __init__(self, replies):
        super().__init__(range(1, len(replies) + 1))
        self.replies = replies

    def send_and_receive(self, messages, *, timeout=None):
        for message in messages:
            reply = self.replies[message.metadata.dst_node_id - 1]
            yield records.answer(message, pack(reply)) if reply else records.absence(message)


def federation(*replies):
    state = State.blank(Columns((), (), ("y",), "score", False, ()), 0)
    return Federation(Scripted(replies), state, "abc", Quorum(share=1))


def losses(*sums):
    return Losses(torch.tensor(sums))


def test_a_site_that_withholds_is_left_out_of_the_total_and_the_quorum():
    sites = federation(losses(1.0, 2), KEPT, losses(10.0, 20))
    assert sites.total(Validate()).sums.tolist() == [11, 22]
    assert sites.state.incidents == [(1, 0, "validate", "b", "withheld a secret")]


def test_there_is_no_total_if_every_site_that_is_asked_withholds():
    sites = federation(KEPT, losses(1.0), KEPT)
    with pytest.raises(AllWithheldError, match="'validate'"):
        sites.total(Validate(), [0, 2])
    assert [site for *_, site, _ in sites.state.incidents] == ["a", "c"]


def test_a_silent_site_is_not_taken_for_one_that_withholds():
    with pytest.raises(NoQuorumError, match=r"0 of 1 sites.*'c' did not answer"):
        federation(KEPT, KEPT, None).total(Validate())
