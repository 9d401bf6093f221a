"""`pooldnn model`: run an ONNX file on random inputs, and time it."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pooldnn.cli.model_inputs import opened
from pooldnn.cli.timing import durations, repeats
from pooldnn.convolution.desc import BaseConvolutionDesc, DeconvolutionDesc, weights_shape
from pooldnn.core.dtypes import Array
from pooldnn.core.errors import Unimplemented, printable
from pooldnn.core.precision import Precision
from pooldnn.dot_attention.desc import AttentionDesc
from pooldnn.graph.network import Network, steps_of
from pooldnn.graph.options import Options
from pooldnn.graph.report import operation_of
from pooldnn.inner_product.desc import InnerProductDesc
from pooldnn.matrix_product.desc import MatMulDesc

if TYPE_CHECKING:
    from pooldnn.integrations.onnx.model import Model


def run_model(
    path: Path,
    shapes: Sequence[str],
    given: Sequence[str],
    options: Options,
    seconds: float,
    *,
    explain: bool,
    profile: bool,
) -> Iterator[str]:
    """The lines of the report, each as soon as it is known."""
    started = time.perf_counter()
    source, inputs = opened(path, shapes, given)
    runner, run = _runner(source, options, inputs, must_be_whole=profile)
    if not hasattr(runner, "profile"):
        yield "Some nodes run on ONNX's evaluator, which is slow. --explain lists them."
    outputs = listed(run())
    ready = time.perf_counter() - started
    yield from map(partial(described, "input"), source.required, inputs)
    yield from map(partial(described, "output"), source.outputs, outputs)
    if explain:
        yield f"\n{runner.explain()}\n"
    if profile:
        yield from ("", *_profile(runner, inputs, seconds), "")
    yield f"first result after {ready:.2f} s"
    if hasattr(runner, "profile"):
        yield f"activations and scratch {runner.memory_bytes / 1e6:.1f} MB"
    times = list(durations(run, seconds))
    yield (
        f"median {1e3 * statistics.median(times):.3f} ms, best {1e3 * min(times):.3f} ms "
        f"({len(times)} runs, --threads {options.engine.threads})"
    )
    if options.precision != Precision.full:
        _, in_full = _runner(source, replace(options, precision=Precision.full), inputs)
        for name, y, exact in zip(source.outputs, outputs, listed(in_full()), strict=True):
            yield f"{printable(name)}: {_distance(y, exact)} --precision full"


def _runner(
    source: Model, options: Options, inputs: list[Array], *, must_be_whole: bool = False
) -> tuple[Any, Callable[[], Any]]:
    """A network or else a prepared model, and what runs it on these inputs."""
    from pooldnn.integrations.onnx import backend
    from pooldnn.integrations.onnx.origin import Origin

    try:
        network = Origin(source, options, {}).loaded()
    except Unimplemented as refusal:
        if must_be_whole:
            raise Unimplemented(f"--profile needs the model to be one network: {refusal}") from None
        prepared = backend.Prepared(source, options)
        return prepared, partial(prepared.run, inputs)
    return network, partial(network, *inputs)


def listed(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple) else [results]


@np.errstate(all="ignore")
def _distance(y: Any, exact: Any) -> str:
    """How far `y` is from `exact`, in words that the name of `exact` completes."""
    if not (isinstance(y, np.ndarray) and y.dtype.kind in "biufV" and y.shape == exact.shape):
        return "cannot be compared with"
    differs = (y != exact) & ((y == y) | (exact == exact))
    if not differs.any():
        return "the same as with"
    if y.dtype.kind in "biu":
        return f"{differs.sum()} of {y.size} elements differ from"
    errors = y[differs].astype(float) - exact[differs].astype(float)
    share = np.linalg.norm(errors) / np.linalg.norm(exact[np.isfinite(exact)].astype(float))
    return f"{share:.1e} of its norm, and at most {abs(errors).max():.1e}, from"


def described(role: str, name: str, x: Any) -> str:
    kind = f"{x.dtype} {x.shape}" if isinstance(x, np.ndarray) else type(x).__name__
    return f"{role:7}{printable(name)}: {kind}"


def _profile(network: Any, inputs: Sequence[Array], seconds: float) -> Iterator[str]:
    profiles = [network.profile(*inputs) for _ in repeats(seconds)]
    runs = [[step.seconds for step in each] for each in profiles if len(each) == len(profiles[0])]
    medians = np.median(runs, axis=0)
    if not isinstance(network, Network):  # it runs in stages
        yield f"step {'ms':>9} {'share':>6}  nodes"
        for index, (step, taken) in enumerate(zip(profiles[0], medians, strict=True)):
            share, name = taken / medians.sum(), printable(step.name)
            yield f"{index:4} {1e3 * taken:9.3f} {share:6.1%}  {name}"
        return
    yield f"step {'ms':>9} {'GFLOP/s':>8} {'share':>6}  {'dst':16} {'operation':28} nodes"
    for index, (step, taken) in enumerate(zip(steps_of(network), medians, strict=True)):
        flops = 2 * products(step.descriptor())
        rate = f"{flops / taken / 1e9:.1f}" if flops and taken else "-"
        dst = "x".join(map(str, step.dst.shape))
        yield (
            f"{index:4} {1e3 * taken:9.3f} {rate:>8} {taken / medians.sum():6.1%}  {dst:16} "
            f"{operation_of(step):28} {printable(step.name)}"
        )


def products(desc: object) -> int:
    """A step's multiplications by its definition. Winograd does fewer, so may seem too fast."""
    if isinstance(desc, InnerProductDesc):
        return math.prod(desc.src.dims) * desc.out_channels
    if isinstance(desc, MatMulDesc):
        return math.prod(desc.dst_desc.dims) * desc.src.dims[-1]
    if isinstance(desc, AttentionDesc):
        *queries, features = desc.dst_desc.dims
        return math.prod(queries) * desc.key.dims[-2] * (desc.src.dims[-1] + features)
    if not isinstance(desc, BaseConvolutionDesc):
        return 0
    batch, _, *pixels = (desc.src if isinstance(desc, DeconvolutionDesc) else desc.dst_desc).dims
    return batch * math.prod(pixels) * math.prod(weights_shape(desc))
