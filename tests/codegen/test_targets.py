"""Code for an ISA uses only the instructions that the host was asked about."""

import re

import pytest

from pooldnn.codegen import llvm
from pooldnn.codegen.isa import ISAS

# What LLVM would give each of the features that come with x86-64-v3 and v4.
TEMPTING = """
define <16 x i32> @f(ptr %p, i32 %x, <16 x i32> %v) {
  %zeros = call i32 @llvm.ctlz.i32(i32 %x, i1 false)
  %ones = call i32 @llvm.ctpop.i32(i32 %zeros)
  %swapped = call i32 @llvm.bswap.i32(i32 %ones)
  store i32 %swapped, ptr %p
  %lanes = call <16 x i32> @llvm.ctlz.v16i32(<16 x i32> %v, i1 false)
  ret <16 x i32> %lanes
}
"""
FEATURES = {"lzcnt": "lzcnt", "popcnt": "popcnt", "movbe": "movbe", "vplzcnt": "avx512cd"}


@pytest.mark.parametrize("name", [name for name, isa in ISAS.items() if isa.arch == "x86_64"])
def test_the_tuning_enables_nothing_that_the_host_check_omits(name):
    used = re.findall(rf"\t({'|'.join(FEATURES)})", llvm.assembly(TEMPTING, ISAS[name]))
    assert {FEATURES[each] for each in used} == {*FEATURES.values()} & {*ISAS[name].features}
