"""The module that runs a blueprint."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wardround.learning.devices import mixed_precision, sent
from wardround.learning.inputs.batch import Batch
from wardround.learning.model import Blocks
from wardround.models import Progressive, Shape, Traits
from wardround.models.progressive.blocks import NORMALISE_FIRST, SHRINKS, Plain, Spatial
from wardround.models.progressive.blueprint import Block, Blueprint
from wardround.models.progressive.branches import plan_layers


class BlockNetwork(nn.Module):
    """A network of blocks, connected as its blueprint says. A missing image gives zeros."""

    def __init__(self, options: Progressive, shape: Shape) -> None:
        super().__init__()
        self.plan, self.pictures = Blueprint.restore(shape.blueprint), list(shape.pictures)
        self.layers = {layer.name: layer for layer in plan_layers(options, shape)}
        self.units = self.plan.units
        self.axes: dict[str, list[Sequence[str]]] = {}
        self.frozen: set[str] = set()
        self.blocks, self._precision = nn.ModuleDict(), options.precision
        sides: dict[str, int] = {}
        for name, block in self.plan.blocks.items():
            inputs = sum(len(self.units[below]) for below in block.reads)
            outputs = len(self.units.get(name, ()))
            if block.kind == "columns":
                self.register_buffer(name, -1 - torch.tensor(self.units[name]), persistent=False)
            elif block.branch in shape.pictures:
                channels, *size = shape.pictures[block.branch]
                side = sides[block.reads[0]] if block.reads else size[0]
                sides[name] = -(-side // SHRINKS.get(block.kind, 1))
                self._add(name, Spatial(block.kind, inputs or channels, outputs, len(size), side))
            elif block.kind == "output":
                self._add(name, Plain(inputs, shape.outputs, None, options.output == "regenerated"))
            else:
                self._add(name, Plain(inputs, outputs, options.activation, False))
        by_branch = itertools.groupby(self.plan.blocks.items(), lambda named: named[1].branch)
        self._branches = {branch: dict(blocks) for branch, blocks in by_branch}

    def _add(self, name: str, module: nn.Module) -> None:
        block, self.blocks[name] = self.plan.blocks[name], module
        own, frozen = [name] * (name in self.units), block.born < self.plan.frozen
        for key, tensor in module.state_dict().items():
            early = key.startswith("norm") and block.kind in NORMALISE_FIRST
            axes = [block.reads] if early else [own, block.reads][: tensor.dim()]
            self.axes[f"blocks.{name}.{key}"] = axes
            self.frozen |= {f"blocks.{name}.{key}"} if frozen else set()
        if isinstance(module, Spatial):
            module.norm.frozen = frozen

    def traits(self) -> Traits:
        homes = {k: {"layer": x.layer, "branch": x.branch} for k, x in self.plan.blocks.items()}
        widths = {name: layer.width for name, layer in self.layers.items()}
        blocks = Blocks(self.axes, self.units, self.frozen, homes, widths)
        head = [block.get_submodule("linear") for block in [*self.blocks.values()][-1:]]
        return Traits(head, not self.pictures, examples_apart=True, blocks=blocks)

    def forward(self, batch: Batch | Tensor) -> Tensor:
        inputs = batch.inputs if isinstance(batch, Batch) else batch
        values: dict[str, Tensor] = {}
        for branch, blocks in self._branches.items():
            if isinstance(batch, Batch) and branch in self.pictures:
                values |= self._see(batch, self.pictures.index(branch), blocks)
                continue
            for name, block in blocks.items():
                if block.kind == "columns":
                    values[name] = inputs.index_select(-1, self.get_buffer(name))
                else:
                    read = _joined(values, block, -1) if block.reads else inputs[..., :0]
                    values[name] = self.blocks[name](read)
        return values[name]

    def _see(self, batch: Batch, form: int, blocks: dict[str, Block]) -> dict[str, Tensor]:
        """Runs a branch on its images, and returns the outputs that the rest of the model reads."""
        assert batch.pictures is not None
        numbers, device = batch.pictures[:, form], batch.inputs.device
        rows = (numbers >= 0).nonzero()[:, 0]
        image = batch.galleries[form].load(numbers[rows], self.training)
        values, ends = dict[str, Tensor](), dict[str, Tensor]()
        with mixed_precision(self._precision, device, self.training):
            for name, block in blocks.items():
                x = self.blocks[name](_joined(values, block, 1) if block.reads else image)
                if block.kind == "norm":
                    widths = [len(self.units[below]) for below in block.reads]
                    ends |= dict(zip(block.reads, x.split(widths, 1), strict=True))
                else:
                    (ends if block.kind == "flat" else values)[name] = x
        rows = sent(rows, device)
        return {
            name: batch.inputs.new_zeros(len(numbers), x.shape[1]).index_copy(0, rows, x.float())
            for name, x in ends.items()
        }


def _joined(values: dict[str, Tensor], block: Block, axis: int) -> Tensor:
    parts = [values[below] for below in block.reads]
    return parts[0] if len(parts) == 1 else torch.cat(parts, axis)
