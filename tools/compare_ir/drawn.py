"""Products, attention, recurrences and kernels over rows, as the fuzzer's first seeds draw them."""

import importlib
import itertools
from functools import partial

import pooldnn as dnn

_SEEDS = 48

# kind: the fuzzer's module, its function, and that function's options
_CASES = {
    "matmul": ("matmul", "case", {}),
    "matmul_fast": ("matmul", "case", {"precision": "fast"}),
    "matmul_blocks": ("matmul", "block_case", {}),
    "attention": ("attention", "case", {}),
    "attention_fast": ("attention", "case", {"precision": "fast"}),
    "recurrent": ("recurrent", "case", {}),
    "recurrent_fast": ("recurrent", "case", {"precision": "fast"}),
    "normalization": ("normalization", "case", {}),
    "reduction": ("reduction", "case", {}),
    "gather": ("reduction", "gather_case", {}),
}


def _describe(kind, seed):
    module, function, options = _CASES[kind]
    case = getattr(importlib.import_module(f"tools.fuzz.{module}"), function)
    problem, _ = case(seed, **options)
    return problem.desc


def _long_attention():
    """Integers repay only more tokens than the fuzzer draws."""
    tokens = dnn.MemoryDesc((1, 2, 300, 64), "f32", "nchw")
    return dnn.AttentionDesc(tokens, tokens, tokens, attr=dnn.Attributes(precision="fast"))


def drawn(targets):
    """By name: a function that makes the descriptor, and the target. The targets take turns."""
    return {f"attention_fast-long-{target}": (_long_attention, target) for target in targets} | {
        f"{kind}-seed{seed}-{target}": (partial(_describe, kind, seed), target)
        for kind in _CASES
        for seed, target in zip(range(_SEEDS), itertools.cycle(targets))
    }
