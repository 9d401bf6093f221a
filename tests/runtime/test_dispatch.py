import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import pooldnn as dnn
from pooldnn.codegen import llvm
from pooldnn.runtime.cache import kernels

FAMILIES = ["vec_nchw", "jit_blocked", "jit_planar"]


class Filler:
    """A user's implementation: it fills its share of dst with a constant."""

    def __init__(self, name="mine:any", value=7, reason=None):
        self.name, self.value, self.reason = name, value, reason

    def declines(self, desc):
        return self.reason

    def build(self, desc):
        def kernel(tensors, thread_id, num_threads):
            tensors["dst"][thread_id::num_threads] = self.value
            return "ignored"

        return kernel


@pytest.mark.parametrize(
    ("isa", "isas"),
    [
        ("avx512", ["avx512", "avx2", "sse41"]),
        ("avx2", ["avx2", "sse41"]),
        ("sse41", ["sse41"]),
        ("neon", ["neon"]),
        ("rv64gcv", ["rv64gcv", "rv64gc"]),
        ("any", []),
    ],
)
def test_the_ranking_is_by_isa_then_family_with_the_reference_last(desc, isa, isas):
    names = [candidate.name for candidate in dnn.candidates(desc, dnn.Engine(isa=isa))]
    assert names == [*(f"{family}:{each}" for each in isas for family in FAMILIES), "ref:any"]


def test_each_refusal_is_a_sentence(desc):
    answers = dnn.candidates(desc.model_copy(update={"alg": "sum"}), dnn.Engine(isa="sse41"))
    assert [answer.status for answer in answers] == ["unimplemented"] * 2 + ["success"] * 2
    assert all(a.reason[0].isupper() and a.reason.endswith(".") for a in answers[:2])
    assert [answer.reason for answer in answers[2:]] == [None, None]


def test_explain_is_the_candidates_as_a_table(desc):
    engine = dnn.Engine(isa="neon")
    _, *rows = dnn.PrimitiveDesc(desc, engine).explain().splitlines()
    assert [row.split(maxsplit=2) for row in rows if not row.startswith(" ")] == [
        ["vec_nchw:neon", "chosen"],
        ["jit_blocked:neon", "declines", dnn.candidates(desc, engine)[1].reason],
        ["jit_planar:neon", "accepts"],
        ["ref:any", "accepts"],
    ]


def test_explain_shows_each_strategy_and_any_can_be_forced():
    src = dnn.MemoryDesc((1, 8, 20, 20), "f32", "nchw")
    desc, engine = dnn.ConvolutionDesc(src=src, out_channels=8, kernel=1), dnn.Engine(isa="neon")

    def statuses(**options):
        rows = dnn.PrimitiveDesc(desc, engine, **options).explain().splitlines()
        strategies = (row.split()[:2] for row in rows if row.startswith(" "))
        return {name: status for name, status in strategies if status != "declines"}

    assert sorted(statuses().values()) == ["cheapest", "possible"]
    for name in statuses():
        assert statuses(strategy=name)[name] == "forced"
        assert f"_{name}_neon" in dnn.PrimitiveDesc(desc, engine, strategy=name).source()
    with pytest.raises(dnn.Unimplemented, match="Its strategies are direct, planar"):
        dnn.PrimitiveDesc(desc, engine, strategy="magic")


@pytest.mark.parametrize(
    ("impl", "names"),
    [
        (None, "vec_nchw:avx2 jit_planar:avx2 vec_nchw:sse41 jit_planar:sse41 ref:any"),
        ("jit_planar", "jit_planar:avx2 jit_planar:sse41"),
        ("sse41", "vec_nchw:sse41 jit_planar:sse41"),
    ],
)
def test_next_impl_walks_the_acceptors_that_impl_allows(desc, impl, names):
    pd = dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx2"), impl=impl)
    for name in names.split():
        assert pd.impl_name == name
        if name != "ref:any":
            assert ("ymm" in pd.source("asm")) == name.endswith("avx2")
        pd = pd.next_impl()
    assert pd is None


def test_when_all_decline_the_error_lists_them(desc):
    with pytest.raises(dnn.Unimplemented) as caught:
        dnn.PrimitiveDesc(desc, dnn.Engine(isa="avx2"), impl="jit_blocked")
    for isa in "avx2", "sse41":
        assert f"jit_blocked:{isa}: It needs a blocked or channels-last" in str(caught.value)
    assert isinstance(caught.value, NotImplementedError)
    assert caught.value.status == dnn.Status.unimplemented


def test_an_impl_that_names_nobody_lists_the_names(desc):
    with pytest.raises(dnn.Unimplemented, match=r"'jit_plnar'.*jit_planar"):
        dnn.PrimitiveDesc(desc, impl="jit_plnar")


def test_dispatch_compiles_nothing(desc):
    before = kernels.compilations
    pd = dnn.PrimitiveDesc(desc.model_copy(update={"kernel": (5, 7)}))
    assert pd.explain() and pd.next_impl() and pd.scratchpad_size(3) >= 0
    assert kernels.compilations == before


def test_registered_implementations_come_first_on_their_engine_alone(desc, x):
    engine = dnn.Engine()
    for filler in Filler("old:any", 1), Filler("new:any", 2), Filler("shy:any", reason="No."):
        assert isinstance(filler, dnn.Implementation)
        engine.register(filler)
    pd = dnn.PrimitiveDesc(desc, engine)
    assert (pd.impl_name, pd.next_impl().impl_name) == ("new:any", "old:any")
    assert dnn.candidates(desc, engine)[0].reason == "No."
    assert np.all(dnn.Primitive(pd)(x) == 2)
    assert "new:any" not in dnn.PrimitiveDesc(desc, dnn.Engine()).explain()


def test_a_registered_kernel_is_told_its_share(desc, x, y):
    engine = dnn.Engine()
    engine.register(Filler())
    dnn.Primitive(dnn.PrimitiveDesc(desc, engine)).bind(src=x, dst=y)(1, 2)
    assert (y[0].any(), np.all(y[1] == 7)) == (False, True)


def test_one_line_calls_see_a_later_registration(x, expected):
    engine = dnn.Engine()
    assert np.array_equal(dnn.max_pool(x, 2, engine=engine), expected)
    engine.register(Filler())
    assert np.all(dnn.max_pool(x, 2, engine=engine) == 7)


@pytest.mark.parametrize("junk", [None, object(), Filler, Filler(name=3)])
def test_register_refuses_what_is_no_implementation(junk):
    with pytest.raises(dnn.InvalidArguments, match="implementation="):
        dnn.Engine().register(junk)


def test_an_isa_that_the_host_lacks_dispatches_but_does_not_run(desc, x, expected):
    foreign = "neon" if llvm.host_arch() != "aarch64" else "avx2"
    pd = dnn.PrimitiveDesc(desc, dnn.Engine(isa=foreign))
    assert "define" in pd.source("ir")
    with pytest.raises(dnn.Unimplemented, match=f"lacks {foreign}"):
        dnn.Primitive(pd)
    assert np.array_equal(
        dnn.Primitive(dnn.PrimitiveDesc(desc, pd.engine, impl="ref"))(x), expected
    )


def test_source_is_for_generated_kernels(desc):
    with pytest.raises(dnn.InvalidArguments, match="kind='c'"):
        dnn.PrimitiveDesc(desc).source("c")
    with pytest.raises(dnn.Unimplemented, match="ref:any"):
        dnn.PrimitiveDesc(desc, impl="ref").source("ir")


def test_a_refusal_must_be_a_sentence(desc):
    engine = dnn.Engine()
    engine.register(SimpleNamespace(name="mine:any", declines=lambda desc: False, build=print))
    with pytest.raises(dnn.InvalidArguments, match=r"mine:any.declines\(\)=False"):
        dnn.PrimitiveDesc(desc, engine)


def test_a_job_imports_only_its_own_primitives_kernels():
    code = "import sys, pooldnn; pooldnn.max_pool([1.0, 2.0], 2); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in modules if name.endswith(".registry")] == ["pooldnn.pooling.registry"]
    assert not {"numba", "ml_dtypes", "rich"} & set(modules)
