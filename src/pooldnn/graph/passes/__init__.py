"""The rewrites of a graph, one rule a file, and the order in which they run."""

from __future__ import annotations

from pooldnn.graph.nodes import Draft
from pooldnn.graph.passes.dequantize_late import dequantize_late
from pooldnn.graph.passes.drop_dead import drop_dead
from pooldnn.graph.passes.drop_requantization import drop_requantization
from pooldnn.graph.passes.drop_saturated import drop_saturated
from pooldnn.graph.passes.fold_borders import fold_borders
from pooldnn.graph.passes.fold_constants import fold_constants
from pooldnn.graph.passes.fold_dst_scale import fold_dst_scale
from pooldnn.graph.passes.fold_padding import fold_padding
from pooldnn.graph.passes.fold_scales import fold_scales
from pooldnn.graph.passes.forbid_winograd import forbid_winograd
from pooldnn.graph.passes.fuse_eltwise import fuse_eltwise
from pooldnn.graph.passes.fuse_through_bytes import fuse_through_bytes
from pooldnn.graph.passes.join_slices import join_slices
from pooldnn.graph.passes.mark_own_operands import mark_own_operands
from pooldnn.graph.passes.merge_views import merge_views
from pooldnn.graph.passes.multiply_bytes import multiply_bytes
from pooldnn.graph.passes.pool_first import pool_first
from pooldnn.graph.passes.quantize_early import quantize_early
from pooldnn.graph.passes.read_bytes import read_bytes
from pooldnn.graph.passes.recognise_activations import recognise_activations
from pooldnn.graph.passes.run_in_bands import run_in_bands
from pooldnn.graph.passes.split_chains import split_chains
from pooldnn.graph.passes.write_bytes import write_bytes

PASSES = (
    drop_dead,
    join_slices,
    merge_views,
    fold_padding,  # before a layer looks for the bytes of its input
    fold_borders,
    dequantize_late,
    quantize_early,
    fold_constants,  # after a constant part of a concatenation is quantized
    multiply_bytes,  # before a rule changes the float weights
    split_chains,
    recognise_activations,  # before their first factor goes into a layer's weights
    fold_scales,
    pool_first,
    fuse_eltwise,
    read_bytes,
    write_bytes,
    drop_requantization,
    fold_padding,  # of bytes
    fuse_through_bytes,
    drop_saturated,
    fold_dst_scale,
    mark_own_operands,
)


def optimize(draft: Draft, *, direct: bool = False, bands: bool = True) -> Draft:
    for run_pass in (forbid_winograd, *PASSES) if direct else PASSES:
        draft = run_pass(draft)
    return run_in_bands(draft) if bands else draft
