"""A model that is linear in its weights, on a fixed expansion of its inputs.

Its Gauss-Newton curvature does not depend on the weights of a score, so sums of it over sites and
stages lose nothing against pooling the rows. Every term is zero where its inputs are zero, and
terms are listed in the order in which their inputs joined, so growth only ever appends.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from wardround.learning.layers import Dense
from wardround.learning.model import Meaning
from wardround.models import Shape, Traits

KNOTS = (-1.5, -0.5, 0.5, 1.5)
STEPS, STEP_RANGE = 32, (-2.0, 3.0)
MOST_CURVED = MOST_MODIFIED = 64
MOST_PAIRED = {"number": 14, "flag": 8}
MOST_LAST_VALUES = 3
MOST_UNITS, UNITS_EACH = 2048, 12
"""Random features of intensities: in all, and for each of them."""
FARTHEST = 300.0
"""The scales up to which a number may count in full."""
GAIN = 0.3
"""Scales the nonlinear terms, so that plain gradient steps fit the linear ones first."""


@dataclass(frozen=True)
class Factor:
    """`height * (tanh(slope * (x - knot)) + tanh(slope * knot))` of one input."""

    input: int
    slope: float = 0.5
    knot: float = 0.0
    height: float = 2.0


@dataclass(frozen=True)
class Term:
    """The product of one or two factors."""

    family: str
    factors: tuple[Factor, ...]


def _numbers(shape: Shape) -> list[int]:
    plain = (*Shape.FLAGS, "intensity")
    return [i for i, role in enumerate(shape.roles) if role not in plain][:MOST_CURVED]


def curves(shape: Shape) -> list[Term]:
    """Builds the terms for a few smooth steps along each number."""
    return [Term("curve", (Factor(i, 1.5, knot, 1),)) for i in _numbers(shape) for knot in KNOTS]


def tails(shape: Shape) -> list[Term]:
    """Builds the terms that go on where the others level off.

    They are a slope at each end of a number's range, and the last value in full times each input.
    """
    numbers, terms, lasts = _numbers(shape), [], list[int]()
    for i, role in enumerate(shape.roles[:MOST_MODIFIED]):
        terms += [Term("tail", (Factor(i, 0.6, knot),)) for knot in (-3, 3) if i in numbers]
        pairs = [(last, i) for last in lasts if role != "intensity"]
        if role == "last" and len(lasts) < MOST_LAST_VALUES:
            lasts.append(i)
            pairs += [(i, j) for j in range(i + 1) if shape.roles[j] != "intensity"]
        terms += [Term("product", (Factor(last, 0.1, 0, 10), Factor(j))) for last, j in pairs]
    return terms


def interactions(shape: Shape) -> list[Term]:
    """Builds the interaction terms.

    They are each input's products with the time ahead, the visit's number and the last value;
    products of the first inputs; and sharp steps in the time ahead, since a visit off the schedule
    often has a cause.
    """
    low, high = STEP_RANGE
    knots = torch.linspace(low, high, STEPS).tolist()
    terms, keys, lasts, paired, ahead = [], list[int](), list[int](), list[int](), None
    room = dict(MOST_PAIRED)
    plain = [i for i, role in enumerate(shape.roles) if role != "intensity"][: 4 * MOST_MODIFIED]
    early = set(plain[:MOST_MODIFIED])
    for i, role in ((i, shape.roles[i]) for i in plain):
        is_last = role == "last" and len(lasts) < MOST_LAST_VALUES
        if role in ("ahead", "visits") or is_last:
            keys.append(i)
            modified = [(i, j) for j in range(i + 1) if j in early or j in keys]
        else:
            modified = [(key, i) for key in keys if i in early]
            kind = "flag" if role in Shape.FLAGS else "number"
            if role != "absence" and room[kind]:
                terms += [Term("pair", (Factor(i), Factor(j))) for j in paired]
                room[kind] -= 1
                paired.append(i)
        terms += [Term("modifier", (Factor(key), Factor(j))) for key, j in modified]
        ahead, lasts = i if role == "ahead" else ahead, lasts + [i] * is_last
        if ahead is not None and (role == "ahead" or is_last):
            steps = [Factor(ahead, 2 * STEPS / (high - low), knot, 1) for knot in knots]
            terms += [Term("step", (step,)) for step in steps if role == "ahead"]
            with_last = [i] if is_last else lasts
            terms += [Term("last step", (step, Factor(j))) for j in with_last for step in steps]
    return terms


class Expansion(nn.Module):
    """Evaluates terms. It has no weights."""

    slopes: Tensor
    shifts: Tensor
    heights: Tensor
    offsets: Tensor
    columns: Tensor
    left: Tensor
    right: Tensor

    def __init__(self, terms: list[Term]) -> None:
        super().__init__()
        factors = list(dict.fromkeys(factor for term in terms for factor in term.factors))
        place = {factor: i for i, factor in enumerate(factors)}
        rows = [(f.slope, -f.slope * f.knot, f.height) for f in factors] + [(0, 0, 0)]
        slopes, shifts, heights = torch.tensor(rows, dtype=torch.float32).T * 1
        offsets = -heights * shifts.tanh()
        offsets[-1] = 1  # The last factor is the constant that stands in for a missing second one.
        sides = [[*map(place.__getitem__, term.factors), len(factors)][:2] for term in terms]
        left, right = torch.tensor(sides, dtype=torch.long).view(-1, 2).T.contiguous()
        columns = torch.tensor([factor.input for factor in factors] + [0])
        buffers = {"slopes": slopes, "shifts": shifts, "heights": heights, "offsets": offsets}
        for name, buffer in (buffers | {"columns": columns, "left": left, "right": right}).items():
            self.register_buffer(name, buffer[:, None] if name in buffers else buffer, False)

    def forward(self, inputs: Tensor) -> Tensor:
        # With the examples along the last axis, each gather copies whole rows.
        x = inputs.flatten(0, -2).T.index_select(0, self.columns)
        factors = torch.addcmul(self.shifts, x, self.slopes).tanh()
        factors = torch.addcmul(self.offsets, factors, self.heights)
        values = (GAIN * factors).index_select(0, self.left) * factors.index_select(0, self.right)
        return torch.unflatten(values.T, 0, inputs.shape[:-1])


class Excess(nn.Module):
    """What the encoding's knee took off each of these inputs. It has no weights.

    With it the evidence decides whether a long tail counts in full, or only by its logarithm.
    """

    columns: Tensor

    def __init__(self, columns: list[int]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(columns, dtype=torch.long), False)

    def forward(self, inputs: Tensor) -> Tensor:
        x = inputs.index_select(-1, self.columns)
        beyond = (x.abs() - Shape.KNEE).clamp(0, math.log(FARTHEST))
        return x.sign() * (beyond.expm1() - beyond)


class RandomUnits(nn.Module):
    """The sizes of random contrasts of the intensities. It has no weights, and no data shapes it.

    Each contrast sums to zero, so a shift of all intensities leaves it alone. With the linear path,
    these span the same functions as ReLU units.
    """

    columns: Tensor
    contrasts: Tensor

    def __init__(self, columns: list[int]) -> None:
        super().__init__()
        self.width = min(UNITS_EACH * len(columns), MOST_UNITS)
        # Stored models rest on these numbers, and NumPy keeps only this generator's the same.
        random = np.random.RandomState(0).standard_normal((len(columns), self.width))
        contrasts = (random - random.mean(0)) / len(columns) ** 0.5
        self.register_buffer("columns", torch.tensor(columns), False)
        self.register_buffer("contrasts", torch.tensor(contrasts, dtype=torch.float32), False)

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs.index_select(-1, self.columns) @ self.contrasts).abs()


class BasisModule(nn.Module):
    """A linear path, curves and interactions; and, if it is solved, tails, excesses and units.

    In rounds, only each target's first output has interactions.
    """

    leads: Tensor

    def __init__(self, shape: Shape, curved: bool, interacting: bool) -> None:
        super().__init__()
        self.shape, extended = shape, shape.solved and curved and interacting
        self.terms = [
            curves(shape) if curved else [],
            interactions(shape) if interacting else [],
            tails(shape) if extended else [],
        ]
        alike = [i for i, role in enumerate(shape.roles) if role == "intensity"]
        self.random = RandomUnits(alike) if alike and interacting else None
        firsts = sorted(map(shape.targets.index, set(shape.targets)))
        leads = torch.eye(shape.outputs)[slice(None) if shape.solved else firsts]
        self.output = Dense(shape.inputs, shape.outputs, gain=0)
        self.curves = head_layer(len(self.terms[0]), shape.outputs)
        self.joint = head_layer(len(self.terms[1]), len(leads))
        self.tails = head_layer(len(self.terms[2]), shape.outputs)
        self.units = head_layer(self.random.width if self.random else 0, shape.outputs)
        numbers = [i for i in _numbers(shape) if shape.roles[i] == "number"]
        self.excess = Excess(numbers if extended else [])
        self.far = head_layer(len(self.excess.columns), shape.outputs)
        self.expansion = Expansion([term for own in self.terms for term in own])
        self.register_buffer("leads", leads, False)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.output(inputs)
        if any(self.terms):
            curved, joint, ends = self.expansion(inputs).split([*map(len, self.terms)], -1)
            outputs = outputs + self.curves(curved) if self.curves else outputs
            outputs = outputs + self.joint(joint) @ self.leads if self.joint else outputs
            outputs = outputs + self.tails(ends) if self.tails else outputs
        outputs = outputs + self.far(self.excess(inputs)) if self.far else outputs
        return outputs + self.units(self.random(inputs)) if self.random and self.units else outputs

    def traits(self) -> Traits:
        head = [self.output, self.curves, self.joint, self.tails, self.far, self.units]
        return Traits(head, stacks=True, terms=self)

    def meanings(self) -> list[Meaning]:
        meanings: list[Meaning] = [("linear", (i,)) for i in range(self.shape.inputs)]
        for own in self.terms:
            meanings += [(x.family, tuple(factor.input for factor in x.factors)) for x in own]
        meanings += [("excess", (i,)) for i in self.excess.columns.tolist()]
        return meanings + [("unit", ())] * (self.random.width if self.random else 0)


def head_layer(features: int, outputs: int) -> Dense | None:
    """A part of the head that starts at zero; None if it has nothing to read."""
    return Dense(features, outputs, gain=0, bias=False) if features else None
