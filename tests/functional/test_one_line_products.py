"""`dnn.matmul` against NumPy, and `dnn.attention` against PyTorch."""

import numpy as np
import pytest

import pooldnn as dnn

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


A = normal(3, 9, 20)
FACTORS = {
    "two vectors": (A[0, 0], A[0, 1]),
    "a vector first": (A[0, :, 0], A),
    "a vector last": (A, A[0, 0]),
    "transposed, reversed and with gaps": (A[::-1, :, ::-2], A[:, ::-1, :10].swapaxes(1, 2)),
    "many batch axes": (normal(2, 1, 2, 1, 2, 3, 4), normal(3, 1, 2, 1, 4, 5)),
    "repeats": (np.broadcast_to(A[0, 0], (7, 20)), np.broadcast_to(A[0, 1, :, None], (20, 3))),
    "two dtypes": (A.astype("f2"), A[0].T.astype("f8")),
    "no depth": (A[..., :0], A[0, :0]),
    "no rows": (A[:, :0], A[0].T),
}


@pytest.mark.parametrize("case", FACTORS)
def test_matmul_is_numpys(case):
    a, b = FACTORS[case]
    np.testing.assert_allclose(dnn.matmul(a, b), a @ b, 1e-5, 1e-5, strict=True)


def test_repeated_calls_follow_their_arguments():
    for a in [normal(5, 5) for _ in range(3)]:
        for b in a, a.T, a.astype("f8"), a.tolist():
            np.testing.assert_allclose(dnn.matmul(a, b), a @ b, 1e-5, 1e-5, strict=True)
        for scale in 1.0, float(a[0, 0]):
            weights = np.exp(a @ a.T * scale)
            expected = weights / weights.sum(1, keepdims=True) @ a
            np.testing.assert_allclose(dnn.attention(a, a, a, scale=scale), expected, 1e-4, 1e-5)


def test_matmul_writes_only_its_out():
    whole = np.zeros((9, 18), "f4")
    out = whole[:, ::2]
    assert dnn.matmul(A[0], A[1].T, out=out) is out
    np.testing.assert_allclose(out, A[0] @ A[1].T, 1e-5, 1e-5)
    assert not whole[:, 1::2].any()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: dnn.matmul(A, A), "do not multiply"),
        (lambda: dnn.matmul(A, normal(2, 20, 1)), "broadcast"),
        (lambda: dnn.matmul(A > 0, A[0].T), "float"),
        (lambda: dnn.matmul(A, A[0].T, out=normal(3, 9, 8)), "out"),
        (lambda: dnn.matmul(A, A[0].T, precision="half"), "precision"),
        (lambda: dnn.attention(A, A[..., :5], A), "features"),
        (lambda: dnn.attention(A, A, A[:, :5]), "keys"),
        (lambda: dnn.attention(A, A, A, mask=A), "broadcast"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(dnn.InvalidArguments, match=cause):
        call()


Q, K = normal(2, 6, 7, 16), normal(2, 40, 2, 16).swapaxes(1, 2)
SEEN = normal(7, 40) > 0
SEEN[3] = False


@pytest.mark.parametrize(
    "options", [{}, {"causal": True, "scale": 0.1}, {"mask": SEEN}, {"mask": normal(2, 1, 1, 40)}]
)
def test_attention_is_pytorchs(options):
    torch = pytest.importorskip("torch")
    mask = options.get("mask")
    expected = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.tensor, (Q, K, -K)),
        None if mask is None else torch.tensor(mask),
        is_causal=options.get("causal", False),
        scale=options.get("scale"),
        enable_gqa=True,
    )
    np.testing.assert_allclose(dnn.attention(Q, K, -K, **options), expected, 1e-5, 1e-5)


def test_attentions_memory_is_in_proportion_to_its_length():
    def scratch(length):
        md = dnn.MemoryDesc((1, 4, length, 64), "f32", "nchw")
        return dnn.PrimitiveDesc(dnn.AttentionDesc(md, md, md)).scratchpad_size(1)

    assert scratch(16_000) <= min(17 * scratch(1000), 16_000 * 64 * 4 * 3)
