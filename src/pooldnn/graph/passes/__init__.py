"""The rewrites of a program, one rule a file, and the order in which they run.

They run once for all sizes, so they compare no open size: `==` then asks for the same expression,
and `typical` gives the numbers by which a rule may judge a cost.
"""

from __future__ import annotations

from dataclasses import replace

from pooldnn.graph.ir.control import Control
from pooldnn.graph.ir.program import Node, Program
from pooldnn.graph.passes.allow_integers import allow_integers
from pooldnn.graph.passes.dequantize_late import dequantize_late
from pooldnn.graph.passes.drop_dead import drop_dead
from pooldnn.graph.passes.drop_flat_axes import drop_flat_axes
from pooldnn.graph.passes.drop_requantization import drop_requantization
from pooldnn.graph.passes.drop_saturated import drop_saturated
from pooldnn.graph.passes.fold_constants import fold_constants
from pooldnn.graph.passes.fold_dst_scale import fold_dst_scale
from pooldnn.graph.passes.fold_padding import fold_padding
from pooldnn.graph.passes.fold_scales import fold_scales
from pooldnn.graph.passes.forbid_winograd import forbid_winograd
from pooldnn.graph.passes.fuse_maps import fuse_maps
from pooldnn.graph.passes.fuse_prologues import fuse_prologues
from pooldnn.graph.passes.fuse_through_bytes import fuse_through_bytes
from pooldnn.graph.passes.join_projections import join_projections
from pooldnn.graph.passes.join_slices import join_slices
from pooldnn.graph.passes.keep_sums_real import keep_sums_real
from pooldnn.graph.passes.merge_equal import merge_equal
from pooldnn.graph.passes.merge_views import merge_views
from pooldnn.graph.passes.multiply_bytes import multiply_bytes
from pooldnn.graph.passes.narrow_weights import narrow_weights
from pooldnn.graph.passes.pool_first import pool_first
from pooldnn.graph.passes.quantize_early import quantize_early
from pooldnn.graph.passes.read_bytes import read_bytes
from pooldnn.graph.passes.recognise_activations import recognise_activations
from pooldnn.graph.passes.recognise_attention import recognise_attention
from pooldnn.graph.passes.recognise_norms import recognise_norms
from pooldnn.graph.passes.rewriting import Pass, Settings
from pooldnn.graph.passes.run_in_bands import run_in_bands
from pooldnn.graph.passes.share_heads import share_heads
from pooldnn.graph.passes.share_tables import share_tables
from pooldnn.graph.passes.spell_padding import spell_padding
from pooldnn.graph.passes.unflatten_softmax import unflatten_softmax
from pooldnn.graph.passes.widen_halves import widen_halves

PASSES: tuple[Pass, ...] = (
    forbid_winograd,
    drop_dead,
    join_slices,
    drop_flat_axes,
    share_tables,
    widen_halves,  # once a table that a layer shares is known
    unflatten_softmax,
    merge_views,
    merge_equal,
    recognise_norms,  # while each map is one function
    recognise_attention,
    merge_views,
    share_heads,
    fold_padding,  # before a layer looks for the bytes of its input
    dequantize_late,
    keep_sums_real,
    quantize_early,
    fold_constants,  # after a constant part of a concatenation is quantized
    multiply_bytes,  # before a rule changes the float weights
    fold_scales,  # before a sum takes the scales of both its sides into one formula
    pool_first,
    read_bytes,
    drop_requantization,
    fuse_maps,
    recognise_activations,
    join_projections,  # once it shows which of them keep a formula
    fold_padding,  # of bytes
    fuse_through_bytes,
    drop_saturated,
    fold_dst_scale,
    fuse_prologues,
    narrow_weights,  # once nothing changes them
    allow_integers,  # once no rule makes new products
    run_in_bands,
)


def optimize(program: Program, settings: Settings) -> Program:
    """The program after every pass, in the ops that lowering takes."""
    program = program._replace(nodes=[_within(node, settings) for node in program.nodes])
    for run_pass in *PASSES, spell_padding:
        program = run_pass(program, settings)
    return program


def _within(node: Node, settings: Settings) -> Node:
    if not isinstance(node.op, Control):
        return node
    bodies = tuple(optimize(body, settings) for body in node.op.bodies)
    return replace(node, op=replace(node.op, bodies=bodies))
