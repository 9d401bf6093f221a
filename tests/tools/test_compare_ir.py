"""The tool that proves refactorings must see real changes, and only those."""

import pytest

import pooldnn as dnn
from pooldnn.codegen.isa import ISAS
from pooldnn.filtering.separable import Separable
from pooldnn.filtering.stencil import Stencil
from pooldnn.runtime.dispatch import implementation_of, ranking_of
from pooldnn.runtime.tuned import Tuned
from tools.compare_ir.__main__ import compare, main
from tools.compare_ir.filters import filters
from tools.compare_ir.problems import problems

KERNEL = """; jit_planar:avx2, 0 bytes of scratch
define void @pool(ptr %p0, i64 %p1, i64 %p2) nounwind {
entry:
  %src = load ptr, ptr %p0, align 8
  %row = mul i64 %p1, 12
  %last = call i64 @llvm.smin.i64(i64 %p2, i64 %row)
  %at = add i64 %row, %last
  %from = getelementptr float, ptr %src, i64 %at
  %x = load <4 x float>, ptr %from, align 4
  %y = fadd <4 x float> %x, %x
  store <4 x float> %y, ptr %src, align 4
  ret void
}
declare i64 @llvm.smin.i64(i64, i64)
"""
IN_TWO_STEPS = """%bytes = mul i64 %p1, 48
  %again = load ptr, ptr %p0, align 8
  %half = getelementptr float, ptr %again, i64 %last
  %from = getelementptr i8, ptr %half, i64 %bytes"""


@pytest.fixture
def verdict(tmp_path):
    def after_replacing(old, new):
        assert old in KERNEL
        files = tmp_path / "old.ll", tmp_path / "new.ll"
        for file, text in zip(files, (KERNEL, KERNEL.replace(old, new)), strict=True):
            file.write_text(text)
        return compare(*files, output=tmp_path)

    (tmp_path / "before").mkdir()
    (tmp_path / "after").mkdir()
    return after_replacing


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%row", "%v7"),
        ("i64 %p2, i64 %row", "i64 %row, i64 %p2"),
        ("%from = getelementptr float, ptr %src, i64 %at", IN_TWO_STEPS),
        ("  ret", "  %unused = fmul <4 x float> %x, %y\n  ret"),
    ],
)
def test_what_does_not_count(verdict, old, new):
    assert verdict(old, new) == "equivalent"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%p1, 12", "%p1, 13"),
        ("getelementptr float", "getelementptr half"),
        ("add i64", "sub i64"),
        ("smin", "smax"),
        ("fadd", "fmul"),
        ("<4 x", "<8 x"),
        ("%y, ptr %src", "%y, ptr %from"),
        ("load <", "load volatile <"),
        ("0 bytes", "64 bytes"),
    ],
)
def test_what_counts(verdict, old, new, tmp_path):
    assert "->" in verdict(old, new)
    before, after = (tmp_path / side / "old.ll" for side in ("before", "after"))
    assert before.read_text() != after.read_text()


def test_the_problems_reach_every_strategy_and_isa():
    strategies, reached = set(), set()
    for describe, target in problems().values():
        pd = dnn.PrimitiveDesc(describe(), dnn.Engine(isa=target, threads=1))
        for impl in ranking_of(pd):
            strategies.update(impl.family.strategies if isinstance(impl, Tuned) else ())
        if isinstance(impl := implementation_of(pd), Tuned):
            reached |= {type(impl.plan(pd.desc)), impl.isa.name}
    assert {*strategies, *ISAS} - reached == set()


def test_the_filters_reach_both_kernels():
    plans = {type(program(dnn.Engine(isa=isa)).plan) for program, isa in filters().values()}
    assert plans == {Separable, Stencil}


def test_a_commit_equals_itself(tmp_path, capsys):
    assert (
        main(["HEAD", "HEAD", "--match", "^pool-2x2-planar-max-f32", f"--output={tmp_path}"]) == 0
    )
    assert " 0 changed" in capsys.readouterr().out
    assert len(list(tmp_path.glob("*/*-rv64gcv.ll"))) == 1
