"""The inner loop of a matrix tile never touches the stack, on any target."""

import re

import pytest

import pooldnn as dnn
from pooldnn.codegen.isa import ISAS

# A block that jumps back to its own label.
INNER_LOOP = re.compile(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\t[bjct]\S*\t(?:.*, )?\1$", re.MULTILINE)
PRODUCT = re.compile(
    r"^\t(v?fmadd|mulps|v?pmadd|(\{vex\}\t)?vpdp|fmla|[su]dot|[su]mlal|vfmacc|vw?macc|mulw?\t)",
    re.M,
)
STACK = re.compile(r"^.*(?:\b(?:r?sp)\b|\bv[sl]\dr).*$", re.MULTILINE)
LAYERS = {
    "direct": {"kernel": 3, "padding": 1, "alg": "direct"},
    "pointwise": {"kernel": 1, "out_channels": 24},
    "winograd": {"kernel": 3, "padding": 1, "alg": "winograd"},
}
CASES = [(isa, "f32", layer) for isa in ISAS if not ISAS[isa].is_extension for layer in LAYERS]
CASES += [(isa, "f16", "pointwise") for isa in ("avx512", "avx2", "neon")]
CASES += [(isa, "u8", layer) for isa in ISAS for layer in ("direct", "pointwise")]


@pytest.mark.parametrize(("isa", "dtype", "layer"), CASES)
def test_the_loop_stays_in_registers(isa, dtype, layer):
    src = dnn.MemoryDesc((1, 128, 28, 28), dtype, "nhwc")
    desc = dnn.ConvolutionDesc(src=src, **{"out_channels": 128} | LAYERS[layer])
    assert_no_spills(dnn.PrimitiveDesc(desc, dnn.Engine(isa=isa)))


@pytest.mark.parametrize("isa", ["avx512_vnni", "avx2_vnni", "avx2", "rv64gcv"])
@pytest.mark.parametrize("layer", LAYERS)
def test_so_does_a_loop_over_scaled_integers(isa, layer):
    src, attr = dnn.MemoryDesc((1, 128, 28, 28), "f32", "nhwc"), dnn.Attributes(precision="fast")
    desc = dnn.ConvolutionDesc(src=src, attr=attr, **{"out_channels": 128} | LAYERS[layer])
    strategy = f"integer_{layer.replace('pointwise', 'tiles')}"
    assert_no_spills(dnn.PrimitiveDesc(desc, dnn.Engine(isa=isa), strategy=strategy))


def assert_no_spills(pd):
    asm = pd.source("asm")
    loops = [body for _, body in INNER_LOOP.findall(asm)]
    # Transforms and the output stage multiply too, but they store what they make.
    tiles = [body for body in loops if len(PRODUCT.findall(body)) >= 6 and not stores(body)]
    tiles = [body for body in tiles if "cvtps2pd" not in body]  # the norm of an extreme row
    assert tiles
    assert [line for body in tiles for line in STACK.findall(body)] == []


def stores(body):
    """To anywhere but the stack."""
    store = r"^\t(st[rpu1]\w*|f?s[bhwd]|vs+e\d+\.v)\t|^\t\w*mov\w*\t%\w+, .*\)"
    return re.search(store, STACK.sub("", body), re.MULTILINE)
