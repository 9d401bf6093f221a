"""Emulated times mean nothing, so exported code is held to counts of instructions."""

import numpy as np
import pytest
from linked import target_for

import pooldnn as dnn
from tools.count_instructions import networks, pooling
from tools.count_instructions.trace import MACHINES, MARK, executed

# Three instructions a pass.
LOOPS = {
    "neon": "1: nop; subs %0, %0, 1; b.ne 1b",
    "rvv128": "1: vsetvli t0, %0, e32, m1, ta, ma; addi %0, %0, -1; bnez %0, 1b",
}


@pytest.mark.parametrize("machine", LOOPS)
def test_the_count_of_a_known_loop(machine, tmp_path):
    source = f"""{MARK}
    void __attribute__((noipa)) spin(long n) {{ __asm__ volatile("{LOOPS[machine]}" : "+r"(n)); }}
    int main(void) {{ mark(); spin(1); mark(); spin(1001); mark(); }}"""
    (tmp_path / "main.c").write_text(source)
    flags = "-O2", *networks.compiler_flags(machine), tmp_path / "main.c"
    target_for(MACHINES[machine][0]).build(tmp_path / "main", *flags)
    _, once, often, _ = executed(machine, tmp_path / "main")
    assert often - once == 3000


@pytest.mark.parametrize("machine", pooling.COUNTED_ON)
def test_pooling_executes_a_fraction_of_a_plain_loops_instructions(machine):
    target_for(MACHINES[machine][0])
    for case in pooling.cut_down(["vgg16.pool4", "efficientnet.se"]):
        plain, ours = pooling.count(case, machine)
        assert 0 < ours <= plain / pooling.LEAST_RATIO


@pytest.mark.parametrize(("machine", "least"), [("neon", 2.5), ("rvv128", 4), ("rvv512", 12)])
def test_multiply_adds_an_instruction_in_a_dense_layer(machine, least):
    target_for(isa := MACHINES[machine][0])
    graph = dnn.Graph()
    x = graph.input("x", dnn.MemoryDesc((1, 64, 14, 14), "f32", "nhwc"))
    dst = dnn.MemoryDesc(x.shape, "f32", "nhwc")
    desc = dnn.ConvolutionDesc(src=x.desc, dst=dst, out_channels=64, kernel=3, padding=1)
    graph.output("y", graph.add(desc, x, weights=np.ones((64, 64, 3, 3), np.float32)))
    network = dnn.Network(graph, dnn.Engine(isa=isa), alg="direct")
    ours, plain = networks.ratios(networks.count(network, machine))
    assert ours >= least and 0.05 < plain < ours / 2
