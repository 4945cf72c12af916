"""A DMoPWC step and a Fisher at 120,000 inputs, beside the usual ways to compute them."""

import numpy as np
import torch

import clock
from wardround.learning.curvature.fisher import diagonal_fisher
from wardround.learning.inputs.batch import Batch
from wardround.learning.network import Network
from wardround.learning.training import batches, loop
from wardround.learning.training.optimisers import Optimiser, Settings
from wardround.learning.training.proximal import Regulariser
from wardround.models import MLP, Shape
from wardround.outcomes.score import Squared
from wardround.strategy import Pull, Shrink

INPUTS, RATE, STEPS = 120_000, 1e-5, 12
L1, L21, ORDER = 1e-4, 1e-3, 0.2


def problem(rows):
    torch.manual_seed(0)
    network = Network(
        MLP((100, 100)), Shape(("number",) * INPUTS, (0,)), Squared(1), 0, torch.device("cpu")
    )
    weights = network.first_weights.clone()
    network.layout.split(weights)["output.weight"].normal_(std=0.1)
    x = torch.randn(rows, INPUTS)
    return network, weights, Batch(x, x[:, :1].clone(), torch.ones(rows, 1), torch.zeros(rows, 0))


def step(repeats):
    """Batches of 256. Ours includes what a round does once, shared among its twelve steps."""
    network, start, data = problem(512)
    fisher, ends = torch.rand_like(start), {}
    rows = batches.draw(range(len(data)), 256, np.random.default_rng(0), None, STEPS)
    timetable = batches.Timetable.of([rows], torch.device("cpu"))
    terms = [Pull(fisher, start), Pull(ORDER, start), Shrink(L1, L21)]

    def ours(terms):
        regulariser = Regulariser(terms, network.layout)
        optimiser = Optimiser(Settings("sgd", RATE), regulariser)
        ends[len(terms)] = loop.train(
            network, start, data, timetable, optimiser, regulariser
        ).losses[-1, 0]

    def autograd():
        leaves = network.bind(start.clone())
        optimiser = torch.optim.SGD(leaves, RATE)
        known = list(
            zip(leaves, *(network.layout.split(x).values() for x in (start, fisher)), strict=True)
        )
        for batch in (data[own] for own in torch.from_numpy(rows)):
            optimiser.zero_grad()
            loss = network.objective.loss(network(batch), batch).mean()
            pull = sum(((f + ORDER) * (w - anchor) ** 2).sum() for w, anchor, f in known) / 2
            sparse = sum(
                L1 * w.abs().sum() + L21 * w.norm(dim=0).sum() for w in leaves if w.dim() > 1
            )
            (loss + pull + sparse).backward()
            optimiser.step()
        ends["autograd"] = loss.detach()

    work = lambda: ours(terms), lambda: ours([]), autograd
    with_it, without, usual = clock.in_turn(
        repeats, *(lambda w=w: clock.seconds(w) / STEPS for w in work)
    )
    clock.require_same(ends[len(terms)], ends["autograd"], 0.01)
    yield f"DMoPWC {with_it:.3f} s, no penalty {without:.3f} s, autograd {usual:.3f} s"
    yield f"{usual / with_it:.2f} x autograd; {with_it / without - 1:.0%} over a step without it"


def fisher(repeats):
    """Of 200 examples."""
    (network, weights, data), found = problem(200), {}

    def loop():
        leaves = network.bind(weights)
        totals = [torch.zeros_like(leaf) for leaf in leaves]
        for row in range(len(data)):
            slopes = torch.autograd.grad(network(data[row : row + 1]).sum(), leaves)
            for total, slope in zip(totals, slopes, strict=True):
                total.addcmul_(slope, slope)
        found["loop"] = torch.cat([total.flatten() for total in totals])

    work = lambda: found.update(ours=diagonal_fisher(network, weights, data)), loop
    ours, theirs = clock.in_turn(repeats, *(lambda w=w: clock.seconds(w) for w in work))
    clock.require_same(found["ours"], found["loop"], 1e-3)
    yield f"{1000 * ours:.0f} ms, a loop {1000 * theirs:.0f} ms: {theirs / ours:.1f} x"
