"""A block model's architecture as plain data, and how it grows and loses units."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Layer:
    """One layer of the model as it would first be built."""

    name: str
    branch: str
    kind: str
    width: int = 0
    reads: Sequence[str] = ()
    """The layers below, of which a new block reads every block."""
    reads_own: Sequence[str] = ()
    """And those of which it reads only the block that was made with it."""
    inputs: Sequence[int] = ()
    """For a form's columns: their places among the model's inputs."""


@dataclass(frozen=True)
class Block:
    layer: str
    branch: str
    kind: str
    reads: Sequence[str]
    """Blocks, whose outputs it takes end to end."""
    born: int
    """The cycle that made it."""


@dataclass(frozen=True)
class Blueprint:
    """A model's blocks, in the order in which they run, and units. Input i is the unit -1 - i."""

    blocks: dict[str, Block] = field(default_factory=dict)
    units: dict[str, list[int]] = field(default_factory=dict)
    cycle: int = 0
    frozen: int = 0
    """Blocks from before this cycle do not change."""
    branches: list[str] = field(default_factory=list)
    """All that there have been."""
    issued: int = 0
    """The next unit's id."""
    inputs: int = 0
    """How many the model has been offered."""

    def facts(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def restore(cls, facts: dict[str, Any] | None) -> "Blueprint":
        if facts is None:
            return cls()
        blocks = {name: Block(**block) for name, block in facts["blocks"].items()}
        return replace(cls(**facts), blocks=blocks)

    def grown(
        self, layers: Sequence[Layer], share: float, earlier: str, regenerate: bool
    ) -> "Blueprint":
        """Grows each layer by `share` of its first width, or by all of it in a new branch.

        A branch that `layers` no longer has is cut out; nothing is then frozen, so that the rest
        can make up for it. Fused, the new units join their layer's one block.
        """
        cycle, issued = self.cycle + 1, self.issued
        blocks, units = dict[str, Block](), dict[str, list[int]]()
        members: dict[str, list[str]] = {}
        for layer in layers:
            own = [name for name, block in self.blocks.items() if block.layer == layer.name]
            own = members[layer.name] = own * (layer.kind != "output")
            blocks |= {name: self.blocks[name] for name in own}
            units |= {name: self.units[name] for name in own if name in self.units}
            lasting = not regenerate if layer.kind == "output" else earlier == "fused"
            name = layer.name if lasting else f"{layer.name}-{cycle}"
            mates = [x if earlier == "fused" else f"{x}-{cycle}" for x in layer.reads_own]
            reads = [x for below in layer.reads for x in members[below] if x in units]
            reads += [mate for mate in mates if mate in units]
            width = math.ceil(layer.width * (share if layer.branch in self.branches else 1))
            if (layer.reads or layer.reads_own) and not reads and layer.kind != "output":
                continue
            had = {unit for block in own for unit in units.get(block, ())}
            offered = [-1 - i for i in layer.inputs if share or i >= self.inputs]
            new = [unit for unit in offered if unit not in had] + [*range(issued, issued + width)]
            issued += width
            if new:
                units[name] = units.get(name, []) + new
            if name in units or not (layer.width or layer.inputs):
                own += [name] * (name not in own)
                blocks[name] = Block(layer.name, layer.branch, layer.kind, reads, cycle)
        present = {block.branch for block in blocks.values()}
        retiring = any(block.branch not in present for block in self.blocks.values())
        frozen = cycle * (earlier == "frozen" and not retiring)
        branches = sorted(present.union(self.branches))
        inputs = max([self.inputs, *(i + 1 for layer in layers for i in layer.inputs)])
        return Blueprint(blocks, units, cycle, frozen, branches, issued, inputs).without(())

    def without(self, gone: Collection[int]) -> "Blueprint":
        """Removes these units, and the blocks that are left with none or with nothing to read."""
        blocks, units = dict[str, Block](), dict[str, list[int]]()
        for name, block in self.blocks.items():
            reads = [below for below in block.reads if below in units]
            kept = [unit for unit in self.units.get(name, ()) if unit not in gone]
            starved = block.reads and not reads and block.kind != "output"
            if not starved and (kept or name not in self.units):
                blocks[name] = replace(block, reads=reads)
                units |= {name: kept} if kept else {}
        return replace(self, blocks=blocks, units=units)
