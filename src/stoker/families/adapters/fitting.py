"""From an adapter's factors to changes of a model's own matrices, if it is for that model."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stoker.errors import InputError, ModelFileError, UnsupportedError, warn
from stoker.families import DECODERS, restated
from stoker.families.adapters.lineage import Kinship, kinship
from stoker.families.adapters.stored import HEAD, Factors, StoredAdapter, read_rows, unsupported
from stoker.files.gguf import open_gguf
from stoker.files.metadata import Metadata
from stoker.files.tensors import TensorInfo
from stoker.models.decoder import DecoderSpec
from stoker.models.lora import LowRank, Site

# A model and its adapter need not agree on which of these are stored as one.
_FUSED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ffn_gate_up": ("ffn_gate", "ffn_up"),
    "ffn_gate_up_shexp": ("ffn_gate_shexp", "ffn_up_shexp"),
    "ffn_up": ("ffn_gate", "ffn_up"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
}
_LAYER = re.compile(r"^blk\.\d+\.")
_COMPARED_VALUES = 1 << 22
# How far storing may move a row of a table, as a share of its length, by the bits of a weight.
_ROUNDING = ((8, 0.02), (4, 0.25), (0, 0.75))


class Base:
    """A model as adapters see it."""

    def __init__(self, path: Path, metadata: Metadata, spec: DecoderSpec) -> None:
        self.architecture = metadata.text("general.architecture")
        self.family = DECODERS[self.architecture]
        self._path, self._spec = path, spec
        stated = metadata.get("general.name")
        self._names = [stated, path.stem] if isinstance(stated, str) else [path.stem]

    def another_base(self, adapter: StoredAdapter, evidence: str) -> InputError:
        trained_on = adapter.base[:200] or "another model"
        return InputError(
            f"The adapter {adapter.name} is for {trained_on}, not for {self._names[0][:200]}: {evidence}."
        )

    def check_name(self, adapter: StoredAdapter) -> None:
        found = kinship(adapter.base, self._names)
        way_out = "To use it all the same, give lora_any_base (--lora-any-base)"
        if found is Kinship.OTHER:
            raise self.another_base(adapter, f"only their shapes agree. {way_out}")
        if found is Kinship.DOUBTFUL:
            warn(
                f"The adapter {adapter.name} is for {adapter.base[:200]}, which may not be "
                f"{self._names[0][:200]}. If it is meant for it, give lora_any_base (--lora-any-base)."
            )

    def fitted(self, adapter: StoredAdapter) -> list[tuple[Factors, list[Site]]]:
        """The sites that each one's rows go to, in order. Nothing is read but headers."""
        sites, spare = self._sites(), self._spec.spare_tensors
        used = [each for each in adapter.factors if not spare & {f"{name}.weight" for name in each.names}]
        fitted = [(each, self._stack(adapter, each, sites)) for each in used]
        changed = [site for _, stack in fitted for site in stack]
        if not changed:
            raise ModelFileError(f"The adapter {adapter.name} changes nothing that writing text uses.")
        if len(set(changed)) < len(changed):
            raise ModelFileError(f"The adapter {adapter.name} is damaged: it changes a matrix twice.")
        if adapter.in_every_layer:
            self._check_layers(adapter, changed)
        return fitted

    def check_tables(self, adapter: StoredAdapter) -> None:
        """PEFT would load its copies over the base's, so they must be the base's."""
        for name, copy in adapter.tables:
            tensors = restated(open_gguf(self._path)).tensors
            own = tensors[(self._spec.head if name == HEAD else self._spec.embedding).tensor]
            if copy.shape != own.shape:
                raise self.another_base(adapter, f"{copy.name} has the shape {copy.shape}, not {own.shape}")
            if (token := _first_other_row(copy, own)) is not None:
                raise unsupported(
                    adapter.name, f"replaces {copy.name}, whose row {token} is not this model's"
                )

    def changes(
        self, adapter: StoredAdapter, fitted: Sequence[tuple[Factors, list[Site]]], scale: float
    ) -> Iterator[LowRank]:
        mechanisms = [block.mechanism for block in self._spec.blocks if adapter.in_checkpoint_order]
        orders = {order.linear: order for each in mechanisms for order in self.family.reordered(each)}
        for factors, stack in fitted:
            down, ups = read_rows(factors.down), read_rows(factors.up)
            down = down.T if factors.transposed else down
            starts = list(itertools.accumulate(site.outputs for site in stack[:-1]))
            for site, up in zip(stack, np.split(ups, starts), strict=True):
                order = orders.get(site.linear)
                own = (down[:, order.columns], up[order.rows]) if order else (down, up)
                yield LowRank(site, *own, factors.scale * scale)

    def _sites(self) -> dict[str, list[Site]]:
        """Those of each stored tensor, and of each part that another file might store alone."""
        spec = self._spec
        sites: dict[str, list[Site]] = {}
        for linear in sorted(spec.linears, key=lambda linear: linear.first):
            if not linear.experts:
                sites.setdefault(linear.name, []).append(Site(linear))
        for name, stack in list(sites.items()):
            if len(stack) == len(_parts(name)):
                sites |= {part: [site] for part, site in zip(_parts(name), stack, strict=True)}
        tables = [spec.embedding, *([spec.layer_inputs.table] if spec.layer_inputs else [])]
        sites |= {table.name: [Site(table, looked_up=True)] for table in tables}
        return sites | {HEAD: [Site(spec.head)]}

    def _stack(self, adapter: StoredAdapter, factors: Factors, sites: dict[str, list[Site]]) -> list[Site]:
        if not factors.names:
            raise UnsupportedError(
                f"The adapter {adapter.name} changes {factors.label}, which Stoker does not know in "
                f"{self.architecture} models. It was made for {adapter.base[:200] or 'an unnamed model'}."
            )
        ways = [names for name in factors.names for names in ([name], _parts(name)) if names]
        stacks = [
            [site for name in names for site in sites[name]] for names in ways if sites.keys() >= {*names}
        ]
        if not stacks:
            raise self.another_base(adapter, f"it changes {factors.label}, which this model lacks")
        shapes = [(sum(site.outputs for site in stack), stack[0].inputs) for stack in stacks]
        if (shape := (factors.up.shape[0], factors.down.shape[not factors.transposed])) not in shapes:
            raise self.another_base(adapter, f"its {factors.label} has the shape {shape}, not {shapes[0]}")
        return stacks[shapes.index(shape)]

    def _check_layers(self, adapter: StoredAdapter, changed: Sequence[Site]) -> None:
        """That of a model with fewer layers, but the same widths, would fit all that it has."""
        names = {site.linear.name for site in changed if _LAYER.match(site.linear.name)}
        kinds, last = {_LAYER.sub("", name) for name in names}, max(map(_layer, names), default=0)
        for name in (linear.name for linear in self._spec.linears if _LAYER.match(linear.name)):
            if _layer(name) > last and _LAYER.sub("", name) in kinds:
                raise self.another_base(adapter, f"it ends after {last + 1} layers, and this model has more")


def _layer(name: str) -> int:
    return int(name.split(".")[1])


def _parts(name: str) -> list[str]:
    layer, _, kind = name.rpartition(".")
    return [f"{layer}.{part}" for part in _FUSED.get(kind, ())]


def _first_other_row(copy: TensorInfo, own: TensorInfo) -> int | None:
    bits = 8 * own.type.block_bytes / own.type.block_values
    allowed = next(share for least, share in _ROUNDING if bits >= least)
    (count, width), step = own.shape, max(_COMPARED_VALUES // own.shape[1], 1)
    for start in range(0, count, step):
        theirs, ours = (read_rows(tensor, range(start, min(start + step, count))) for tensor in (copy, own))
        # Rows of tokens that were never trained are nearly zero, and a block's scale may round to that.
        limits = allowed * np.linalg.norm(theirs, axis=1) + 1e-4 * width**0.5
        if len(other := np.flatnonzero(np.linalg.norm(theirs - ours, axis=1) > limits)):
            return start + int(other[0])
    return None
