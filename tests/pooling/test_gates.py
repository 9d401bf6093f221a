"""Which implementation takes which problem, and that each ISA's kernels compile."""

import itertools

import pytest
from pooling_checks import BEST_ISA, LAYOUTS, check_on_random_data, tensor

import pooldnn as dnn
from pooldnn.codegen import isa as isa_table, llvm
from pooldnn.core.dtypes import DType
from pooldnn.pooling.desc import Algorithm

DIMS = (2, 24, 20, 40)
ALGORITHMS = [alg for alg in Algorithm if alg not in ("median", "mode")]
TUNED_DTYPES = [dtype for dtype in DType if dtype != "bool"]
WINDOWS = [
    {"kernel": 2},
    {"kernel": 3, "stride": 2, "padding": 1, "ceil_mode": True},
    {"kernel": 3, "stride": 1, "dilation": 2, "padding": "same"},
    {"kernel": (15, 35), "stride": 1},
    {"output_size": 1},
    {"output_size": 7},
]
ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "riscv64": 243}


@pytest.mark.parametrize(("width", "family"), [(31, "vec_nchw"), (32, "jit_planar")])
def test_vec_nchw_takes_kernel_widths_below_32(width, family):
    desc = dnn.PoolingDesc(alg="max", src=tensor((1, 2, 40, 90)), kernel=(33, width), stride=1)
    check_on_random_data(desc, BEST_ISA, family)
    reason = dnn.candidates(desc)[0].reason
    assert reason == (
        None if width < 32 else "It needs a kernel width below 32, and this one is 32."
    )


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"prop": "forward_training"}, "forward_inference only"),
        ({"alg": "min"}, "max only"),
        ({"alg": "avg_include_padding"}, "max only"),
        ({"src": tensor(DIMS, layout="channels_last")}, "dense nchw"),
        ({"src": dnn.MemoryDesc(DIMS, "f32", strides=(24000, 1000, 50, 1))}, "dense nchw"),
        ({"dst": tensor((2, 24, 10, 20), layout="channels_last")}, "dense nchw"),
        ({"dst": tensor((2, 24, 10, 20), "f16")}, "one dtype"),
        ({"dilation": 2}, "no dilation"),
        ({"attr": dnn.Attributes(post_ops=[dnn.post_op.relu()])}, "no attributes"),
        ({"src": tensor((0, 24, 20, 40))}, "no zero dimension"),
    ],
)
def test_vec_nchw_declines_what_its_gate_does(fields, reason):
    desc = dnn.PoolingDesc(**{"alg": "max", "src": tensor(DIMS), "kernel": 2} | fields)
    first = dnn.candidates(desc)[0]
    assert first.name.startswith("vec_nchw") and reason in first.reason
    assert dnn.PrimitiveDesc(desc).impl_name.startswith("jit_")


@pytest.mark.parametrize("isa", ["avx512", "avx2", "sse41", "neon"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_ordinary_problem_falls_to_the_reference(isa, layout):
    engine = dnn.Engine(isa=isa)
    families = ["vec_nchw", "jit_planar"] if layout == "planar" else ["jit_blocked"]
    for dtype, alg, window in itertools.product(TUNED_DTYPES, ALGORITHMS, WINDOWS):
        props = ["forward_inference", "forward_training"]
        props += ["backward_data"] * (dtype in ("f32", "bf16") and alg not in ("lp", "var", "std"))
        for prop in props:
            desc = dnn.PoolingDesc(alg=alg, src=tensor(DIMS, dtype, layout), prop=prop, **window)
            pd = dnn.PrimitiveDesc(desc, engine)
            assert pd.impl_name in [f"{family}:{isa}" for family in families], pd.explain()


@pytest.mark.parametrize(
    "isa",
    [isa for isa in isa_table.ISAS.values() if not isa.is_extension],
    ids=lambda isa: isa.name,
)
def test_every_isa_compiles_to_object_code(isa):
    engine, compiled = dnn.Engine(isa=isa.name), set()
    problems = [
        ("max", "f32", "planar", "forward_inference", WINDOWS[1]),
        ("max", "u8", "planar", "forward_inference", WINDOWS[3]),
        ("avg_exclude_padding", "f16", "planar", "forward_inference", WINDOWS[2]),
        ("min", "bf16", "channels_last", "forward_training", WINDOWS[0]),
        ("avg_include_padding", "s8", "channels_last", "forward_inference", WINDOWS[4]),
        ("max", "f32", "blocked", "backward_data", WINDOWS[1]),
    ]
    for alg, dtype, layout, prop, window in problems:
        desc = dnn.PoolingDesc(alg=alg, src=tensor(DIMS, dtype, layout), prop=prop, **window)
        pd = dnn.PrimitiveDesc(desc, engine)
        if pd.impl_name.endswith(isa.name):
            code = llvm.object_code(pd.source("ir"), isa)
            assert (code[:4], code[18]) == (b"\x7fELF", ELF_MACHINES[isa.arch])
            compiled.add(pd.impl_name.split(":")[0])
    assert compiled >= ({"vec_nchw"} if isa.scalable else {"vec_nchw", "jit_planar", "jit_blocked"})
