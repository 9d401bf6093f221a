"""Transformers under `torch.compile`, beside eager PyTorch."""

import pytest
import torch
import torch_compiling
from torch import nn
from torch.nn import functional as F
from torch_compiling import Model, assert_same, compiled

networks, left = torch_compiling.networks, torch_compiling.left


def decoder(x, norm, project):
    batch, length, _ = x.shape
    heads = project(norm(x)).view(batch, length, 8, 8).transpose(1, 2)
    q, k, v = heads.split([4, 2, 2], 1)
    q = q * q.cos() + torch.cat([-q[..., 4:], q[..., :4]], -1) * q.sin()
    y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    return x + y.transpose(1, 2).reshape(batch, length, -1)


def spelt_out(x):
    scores = (x @ x.mT / 3).masked_fill(x[..., :1].mT > 1, -1e9)
    return (scores.softmax(-1) @ x).cumsum(1), x.logsumexp(-1)


def padded(x, layer):
    return layer(x, src_key_padding_mask=x[..., 0] > 1)


def self_attention(x, heads):
    return heads(x, x, x, need_weights=False)[0]


def encoder(**options):
    return nn.TransformerEncoderLayer(32, 4, 48, batch_first=True, **options)


MODELS = {
    "decoder": lambda: Model(decoder, norm=nn.RMSNorm(32), project=nn.Linear(32, 64)),
    "spelt out": lambda: Model(spelt_out),
    "encoder": lambda: encoder(activation="gelu", norm_first=True).eval(),
    "padded encoder": lambda: Model(padded, layer=encoder()),
    "heads": lambda: Model(self_attention, heads=nn.MultiheadAttention(32, 4, batch_first=True)),
}


@pytest.mark.parametrize("name", MODELS)
def test_one_network_serves_every_length(name, networks, left):
    model = MODELS[name]()
    fast = compiled(model, dynamic=True)
    for length in 7, 3, 41:
        assert_same(fast, model, torch.randn(2, length, 32))
    assert (len(networks), left()) == (1, [])
