"""A peer trains a workload, and prints its seconds a round after the third, and its test score.

python benchmarks/peers.py pfl|flower WORKLOAD
"""

import functools
import os
import sys
import time

import torch

from wardround.federation import records  # noqa: F401  Switches Flower's telemetry off before it loads.
from wardround.federation.engines.ray_runtime import ray_runtime
from workload import BATCH, WORKLOADS, loss

ENDS, WARM_UP = [], 3


def pfl(work):
    """Without evaluation, apart from the first round's, which is not timed."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.aggregate.weighting import WeightByDatapoints
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data.dataset import Dataset
    from pfl.data.federated_dataset import FederatedDataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            ENDS.append(time.perf_counter())
            return False, Metrics()

    network = work.network()
    network.loss = functools.partial(loss, network)
    network.metrics = lambda x, y: {"loss": Weighted(0, len(y))}
    data = [Dataset([*own]) for own in work.prepared()[1]]
    sites = FederatedDataset(
        data.__getitem__, get_user_sampler("minimize_reuse", range(work.cohort.sites))
    )
    FederatedAveraging().run(
        NNAlgorithmParams(work.rounds, work.rounds + 1, work.cohort.sites, None),
        SimulatedBackend(sites, None, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=work.rate, local_batch_size=BATCH
        ),
        NNEvalHyperParams(local_batch_size=None),
        [Clock()],
        send_metrics_to_platform=False,
    )
    return ENDS, work.score(network)


def flower(work):
    """Flower's simulation with its stock FedAvg: an actor per core, and no evaluation."""
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    client, server, final = ClientApp(), ServerApp(), work.network()

    @client.train()
    def train(message, context):
        network, sites = work.resident()
        x, y = sites[context.node_config["partition-id"]]
        network.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimiser = torch.optim.SGD(network.parameters(), lr=work.rate)
        for rows in torch.randperm(len(y)).split(BATCH):
            optimiser.zero_grad()
            loss(network, x[rows], y[rows]).backward()
            optimiser.step()
        count = MetricRecord({"num-examples": len(y)})
        content = RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": count})
        return Message(content, reply_to=message)

    @server.main()
    def main(grid, context):
        strategy = FedAvg(
            fraction_evaluate=0,
            min_available_nodes=work.cohort.sites,
            min_train_nodes=work.cohort.sites,
        )
        result = strategy.start(
            grid,
            ArrayRecord(final.state_dict()),
            work.rounds,
            evaluate_fn=lambda number, _: ENDS.append(time.perf_counter()) if number else None,
        )
        final.load_state_dict(result.arrays.to_torch_state_dict())

    os.environ["PYTHONPATH"] = os.path.dirname(__file__)  # noqa: PTH120
    with ray_runtime():  # Flower joins this private Ray instead of starting an open one.
        resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}}
        run_simulation(server, client, work.cohort.sites, backend_config=resources)
    return ENDS, work.score(final)


if __name__ == "__main__":
    ends, score = {"pfl": pfl, "flower": flower}[sys.argv[1]](WORKLOADS[sys.argv[2]])
    print((ends[-1] - ends[WARM_UP - 1]) / (len(ends) - WARM_UP), score)
