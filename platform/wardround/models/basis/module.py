"""A model that is linear in its weights, on a fixed expansion of its inputs.

Its Gauss-Newton curvature does not depend on the weights of a score, so sums of it over sites and
stages lose nothing against pooling the rows. Every term is zero where its inputs are zero, and
terms are listed in the order in which their inputs joined, so growth only ever appends.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wardround.learning.layers import Dense
from wardround.models import Shape, Traits

KNOTS = (-1.5, -0.5, 0.5, 1.5)
STEPS, STEP_RANGE = 32, (-2.0, 3.0)
MOST_CURVED = MOST_MODIFIED = 64
MOST_PAIRED = {"number": 14, "flag": 8}
MOST_LAST_VALUES = 3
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


def curves(shape: Shape) -> list[Term]:
    """Builds the terms for a few smooth steps along each number."""
    numbers = [i for i, role in enumerate(shape.roles) if role not in Shape.FLAGS][:MOST_CURVED]
    return [Term("curve", (Factor(i, 1.5, knot, 1),)) for i in numbers for knot in KNOTS]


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
    for i, role in enumerate(shape.roles[: 4 * MOST_MODIFIED]):
        is_last = role == "last" and len(lasts) < MOST_LAST_VALUES
        if role in ("ahead", "visits") or is_last:
            keys.append(i)
            modified = [(i, j) for j in range(i + 1) if j < MOST_MODIFIED or j in keys]
        else:
            modified = [(key, i) for key in keys if i < MOST_MODIFIED]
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


class BasisModule(nn.Module):
    """A linear path, curves for every output, and interactions for each target's first output."""

    leads: Tensor

    def __init__(self, shape: Shape, curved: bool, interacting: bool) -> None:
        super().__init__()
        self.shape = shape
        self.curve_terms = curves(shape) if curved else []
        self.joint_terms = interactions(shape) if interacting else []
        self.lead_outputs = sorted(map(shape.targets.index, set(shape.targets)))
        self.output = Dense(shape.inputs, shape.outputs, gain=0)
        self.curves = self._layer(self.curve_terms, shape.outputs)
        self.joint = self._layer(self.joint_terms, len(self.lead_outputs))
        most = max(map(shape.targets.count, shape.targets), default=0)
        self.widest = most * (shape.inputs + 1 + len(self.curve_terms)) + len(self.joint_terms)
        self.expansion = Expansion(self.curve_terms + self.joint_terms)
        self.register_buffer("leads", torch.eye(shape.outputs)[self.lead_outputs], False)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.output(inputs)
        if self.curves or self.joint:
            values = self.expansion(inputs)
            if self.curves:
                outputs = outputs + self.curves(values[..., : len(self.curve_terms)])
            if self.joint:
                outputs = outputs + self.joint(values[..., len(self.curve_terms) :]) @ self.leads
        return outputs

    def traits(self) -> Traits:
        return Traits([self.output, self.curves, self.joint], stacks=True, terms=self)

    def meanings(self) -> list[tuple[int, str, tuple[int, ...]]]:
        everyone = range(self.shape.outputs)
        meanings: list[tuple[int, str, tuple[int, ...]]] = []
        meanings += [(o, "linear", (i,)) for o in everyone for i in range(self.shape.inputs)]
        meanings += [(o, "bias", ()) for o in everyone]
        for outputs, terms in (everyone, self.curve_terms), (self.lead_outputs, self.joint_terms):
            own = [(t.family, tuple(factor.input for factor in t.factors)) for t in terms]
            meanings += [(o, *meaning) for o in outputs for meaning in own]
        return meanings

    @staticmethod
    def _layer(terms: list[Term], outputs: int) -> Dense | None:
        return Dense(len(terms), outputs, gain=0, bias=False) if terms else None
