"""Each request has a route, a handler and a type of reply."""

import dataclasses
import inspect
from typing import get_args, get_type_hints

import pytest
from flwr.app.message_type import MessageType

from wardround.federation import messages
from wardround.federation.site.handlers import HANDLERS

CLASSES = [x for _, x in inspect.getmembers(messages, inspect.isclass)]
REQUESTS = [x for x in CLASSES if issubclass(x, messages.Request) and not x.__subclasses__()]


def test_requests_and_handlers_pair_up():
    assert sorted(x.route for x in REQUESTS) == sorted(HANDLERS) == sorted(messages.REQUESTS)
    assert all(messages.REQUESTS[x.route] is x for x in REQUESTS)


def test_logs_can_tell_all_requests_apart():
    assert len({x.route.rpartition(".")[2] for x in REQUESTS}) == len(REQUESTS) > 0


@pytest.mark.parametrize("request_type", REQUESTS)
def test_a_handler_takes_its_request_and_drafts_its_reply(request_type):
    *_, taken, returned = get_type_hints(HANDLERS[request_type.route]).values()
    (draft,) = get_args(returned)
    assert taken is request_type
    assert get_args(draft) == (request_type.reply_type(),)
    assert "withheld" not in [x.name for x in dataclasses.fields(request_type.reply_type())]
    category = request_type.route.partition(".")[0]
    assert category in (MessageType.TRAIN, MessageType.EVALUATE, MessageType.QUERY)
