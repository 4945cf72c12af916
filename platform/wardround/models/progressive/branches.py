"""The layers of a progressive model: a branch for each form, merge layers, and the output."""

from collections.abc import Sequence

from wardround.models import Progressive, Shape
from wardround.models.progressive.blueprint import Layer

MERGE = (32,)
BOTTLENECK = 4
Branch = tuple[list[Layer], list[str]]
"""Its layers, and those that the rest of the model reads."""


def plan_layers(options: Progressive, shape: Shape) -> list[Layer]:
    """Plans the model's layers for the forms that are available now."""
    layers, ends, skipping = list[Layer](), list[str](), list[str]()
    for form, inputs in shape.forms.items():
        if inputs is None:
            continue
        if form in shape.pictures:
            own, last = (_convnet if options.encoder == "convnet" else _densenet)(form, options)
        else:
            first = Layer(f"{form}-inputs", form, "columns", inputs=inputs)
            own, last = _dense(form, options.hidden, [first.name])
            own, skipping = [first, *own], skipping + [first.name] * options.skip
        layers, ends = layers + own, ends + last
    widths = MERGE * (len(shape.forms) > 1) if options.merge is None else options.merge
    merging, ends = _dense("merge", widths, ends)
    read = list(dict.fromkeys(ends + skipping))
    return [*layers, *merging, Layer("output", "output", "output", reads=read)]


def _dense(branch: str, widths: Sequence[int], below: list[str]) -> Branch:
    layers = []
    for number, width in enumerate(widths, 1):
        layers.append(Layer(f"{branch}-dense{number}", branch, "dense", width, below))
        below = [layers[-1].name]
    return layers, below


def _convnet(form: str, options: Progressive) -> Branch:
    """Plans Table 1's ConvNet: convolutions, of which every second pools, then a flat layer."""
    layers, below = [], list[str]()
    for number, width in enumerate(options.channels, 1):
        kind = "conv" if number % 2 else "pool"
        layers.append(Layer(f"{form}-conv{number}", form, kind, width, below))
        below = [layers[-1].name]
    return [*layers, Layer(f"{form}-flat", form, "flat", options.flat, below)], [f"{form}-flat"]


def _densenet(form: str, options: Progressive) -> Branch:
    """Plans Table 2's DenseNet: a stem, dense blocks and transitions, and a last normalisation."""
    rate, width = options.growth_rate, 2 * options.growth_rate
    layers, below, made = [Layer(f"{form}-stem", form, "stem", width)], "", list[str]()
    for number, count in enumerate(options.depths, 1):
        if number > 1:
            width //= 2
            layers.append(Layer(f"{form}-down{number}", form, "down", width, [below], made))
        below, made = layers[-1].name, []
        for step in range(1, count + 1):
            neck, fresh = f"{form}-neck{number}_{step}", f"{form}-conv{number}_{step}"
            layers.append(Layer(neck, form, "neck", BOTTLENECK * rate, [below], made))
            layers.append(Layer(fresh, form, "fresh", rate, (), [neck]))
            made, width = [*made, fresh], width + rate
    return [*layers, Layer(f"{form}-norm", form, "norm", 0, (), [below, *made])], [below, *made]
