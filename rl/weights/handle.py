"""Loading one version, into new tensors or in place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from rl.errors import suggest
from rl.runtime import LocalRef
from rl.weights.flat import flat_state
from rl.weights.layout import Chunk, Index, box, is_sharded
from rl.weights.packing import FlatBucket, Packed, require_tensors


@dataclass(frozen=True, eq=False)
class WeightsHandle:
    """One version of one key. It can be pickled and loaded anywhere, with no call to the store."""

    key: str
    version: int
    packed: Packed = field(repr=False)

    def load(self, into: nn.Module | Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
        """The state dict: new CPU tensors, or those of `into`, overwritten in place in their own dtypes.

        A DTensor in `into` reads only its own shard. If this raises, `into` is unchanged.
        """
        specs = self.packed.layout.specs
        if into is None:
            targets = {n: torch.empty(s.shape, dtype=s.dtype, device="cpu") for n, s in specs.items() if s.source == n}
            self._fill(targets)
            return {name: targets[spec.source] for name, spec in specs.items()}
        if isinstance(into, nn.Module):
            return self._load_module(into)
        self._check(into)
        self._fill(into)
        return dict(into)

    def _load_module(self, module: nn.Module) -> dict[str, Tensor]:
        refs = self.packed.buckets
        flat = flat_state(module) if len(refs) == 1 else None
        if flat is None or not flat.has_layout(self.packed.layout):
            return self.load(module.state_dict())
        bucket = refs[0].get()
        if not isinstance(bucket, FlatBucket):  # It is here now, and need not be fetched again.
            return replace(self, packed=Packed(self.packed.layout, [LocalRef(bucket)])).load(flat.state_dict)
        flat.write(bucket.data)
        return dict(flat.state_dict)

    def _check(self, state: Mapping[str, Tensor]) -> None:
        require_tensors("into", state)
        specs = self.packed.layout.specs
        faults = []
        for name, spec in specs.items():
            if name not in state:
                faults.append(f"It lacks {name!r}.")
            elif state[name].shape != spec.shape:
                faults.append(f"Its {name!r} has shape {tuple(state[name].shape)}, not {spec.shape}.")
        extra = [name for name in state if name not in specs]
        faults += [f"Its {name!r} is not stored.{suggest(name, specs.keys() - state.keys())}" for name in extra[:5]]
        if faults:
            raise ValueError(
                f"into does not fit version {self.version} of {self.key!r}. {' '.join(faults[:10])} "
                "Load into a module built like the one that was stored."
            )

    def _fill(self, targets: Mapping[str, Tensor]) -> None:
        layout = self.packed.layout
        stored = defaultdict(list)
        for chunk in layout.chunks:
            stored[chunk.name].append(chunk)
        with torch.inference_mode():  # Unlike no_grad, this may also write tensors made for inference.
            reads = [
                read for name, target in targets.items() for read in _reads(target, stored[layout.specs[name].source])
            ]
            # Everything is opened before the first write, so that a lost bucket cannot leave a mixture.
            # That costs no memory of our own: a bucket is a memory map, or was here already.
            buckets = {n: self.packed.buckets[n].get() for n in {chunk.bucket for _, chunk, _ in reads}}
            for view, chunk, start in reads:
                view.copy_(box(buckets[chunk.bucket].tensors[chunk.label], start, tuple(view.shape)))


def _reads(target: Tensor, chunks: list[Chunk]) -> Iterator[tuple[Tensor, Chunk, Index]]:
    """Each view of `target` to fill, the chunk that holds its data, and where in that chunk it starts."""
    if is_sharded(target):
        from rl.weights.sharding import shard_reads

        yield from shard_reads(target, chunks)
    else:
        for chunk in chunks:
            yield box(target, chunk.offsets, chunk.sizes), chunk, (0,) * target.ndim
