"""A site's answer to each request. Every module here is loaded, and registers its handlers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from wardround.federation.messages import R, Request
from wardround.federation.privacy.chain import Draft
from wardround.federation.records import Context
from wardround.plugins import import_modules

Contexts = Sequence[Context]
Drafts = Iterator[Draft[R]]
Handler = Callable[[Any, Contexts, Any], Drafts[R]]
"""Gives a draft for each of the sites that got a request, in order. Its first argument is the
`Workspace` or, for a request without the model, the `HostedSites`."""
HANDLERS: dict[str, Handler[Any]] = {}


def handles(request: type[Request[R]]) -> Callable[[Handler[R]], Handler[R]]:
    """Registers a function as the handler of a request."""
    return lambda handler: HANDLERS.setdefault(request.route, handler)


import_modules(__name__)
