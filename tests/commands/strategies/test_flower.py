"""Our rounds beside Flower's own."""

import importlib
import io

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.task_identity import TaskIdentity

from helpers import FLAT, ROOT, flat, standardised, visits, weights
from wardround.federation.engines.grid import SiteGrid
from wardround.federation.engines.local import LocalGrid


def test_fedavg_equals_flowers_own_on_plain_torch_clients(run, monkeypatch):
    table, training = flat(), {"local_steps": 4, "batch_size": 1000, "learning_rate": 0.1}
    model = {"name": "mlp", "hidden": [5], "activation": "tanh"}
    first, last = (
        weights(run(table, FLAT, model=model, strategies=[], training=training | changes))
        for changes in ({"rounds": 1, "learning_rate": 0}, {"rounds": 6})
    )
    x, y = (
        torch.tensor(standardised(table, c)).float() for c in ([f"x{i}" for i in range(8)], ["y"])
    )
    clinic, app = table.loc[table["split"] == "train", "clinic"].to_numpy(), ClientApp()

    @app.train()
    def train(message, context):
        own = clinic == f"c{context.node_id}"
        w = {
            k: v.requires_grad_()
            for k, v in message.content["arrays"].to_torch_state_dict().items()
        }
        optimiser = torch.optim.SGD(w.values(), 0.1)
        for _ in range(4):
            hidden = (x[own] @ w["hidden.0.weight"].T + w["hidden.0.bias"]).tanh()
            optimiser.zero_grad()
            (
                (hidden @ w["output.weight"].T + w["output.bias"] - y[own]).square().mean() / 2
            ).backward()
            optimiser.step()
        count = MetricRecord({"num-examples": int(own.sum())})
        return Message(RecordDict({"arrays": ArrayRecord(w), "metrics": count}), reply_to=message)

    class Clients(SiteGrid):
        site_states = dict

        def send_and_receive(self, messages, *, timeout=None):
            return [
                app(m, Context(0, m.metadata.dst_node_id, {}, RecordDict(), {})) for m in messages
            ]

    for name in "_task_id", "_run_id", "_node_id":
        monkeypatch.setattr(TaskIdentity, name, 9)
    start = ArrayRecord({name: torch.tensor(value) for name, value in first.items()})
    flowers = FedAvg(fraction_evaluate=0).start(Clients(range(3)), start, num_rounds=6).arrays
    for name, value in last.items():
        assert value == pytest.approx(flowers[name].numpy(), abs=1e-5)
        assert not np.allclose(value, first[name], atol=1e-4)


def test_each_client_app_alone_with_replies_in_reverse_gives_the_stacked_result(run, monkeypatch):
    """As at real sites: one message at a time, through bytes, with nothing resident."""
    stacked = run(visits())

    def through_bytes(content):
        copy = RecordDict(dict(content))
        for name, arrays in content.array_records.items():
            copy[name] = ArrayRecord(
                {k: Array(np.load(io.BytesIO(a.data))) for k, a in arrays.items()}
            )
        return copy

    def one_by_one(grid, messages, *, timeout=None):
        for message in reversed(list(messages)):
            grid.host._space, message.content = None, through_bytes(message.content)
            yield grid.host.app(message, grid.host.contexts[message.metadata.dst_node_id])

    monkeypatch.setattr(LocalGrid, "send_and_receive", one_by_one)
    alone = run(visits())
    assert alone.metrics["value"].to_numpy() == pytest.approx(stacked.metrics["value"], abs=1e-4)


def test_the_example_app_consolidates_and_prunes_under_flowers_own_loop(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/flower-app")
    app = importlib.import_module("digits_app")

    class Clients(SiteGrid):
        site_states = dict

        def send_and_receive(self, messages, *, timeout=None):
            own = ({"partition-id": m.metadata.dst_node_id, "num-partitions": 3} for m in messages)
            return [
                app.client(m, Context(0, 0, x, RecordDict(), {}))
                for m, x in zip(messages, own, strict=True)
            ]

    for name in "_task_id", "_run_id", "_node_id":
        monkeypatch.setattr(TaskIdentity, name, 9)
    plain, held = (Context(0, 0, {}, RecordDict(), {"strength": x, "share": 0.2}) for x in (0, 30))
    for context in plain, held:
        app.server(Clients(range(3)), context)
    assert held.state["found"]["stage 1"] > plain.state["found"]["stage 1"] + 0.1
    assert held.state["found"]["zeros"] == pytest.approx(1 - 0.8**3, abs=0.01)
