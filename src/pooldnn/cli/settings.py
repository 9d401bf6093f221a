"""What `--alg`, `--tag`, `--dt` and `--isa` take: oneDNN's names and ours, in any case."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pooldnn.cli.benchdnn import Problem
from pooldnn.core.dtypes import DType, parse_dtype
from pooldnn.core.errors import invalid
from pooldnn.core.layouts import format_tag
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.pooling.desc import Algorithm, PoolingDesc
from pooldnn.runtime.engine import Engine

_ALGORITHMS = {alg.value: alg for alg in Algorithm} | {
    **dict.fromkeys(("avg_p", "avg", "average", "mean"), Algorithm.avg_include_padding),
    "maximum": Algorithm.max,
    "minimum": Algorithm.min,
    "l2": Algorithm.lp,
    "avg_np": Algorithm.avg_exclude_padding,
    "pooling_max": Algorithm.max,
    "pooling_avg_include_padding": Algorithm.avg_include_padding,
    "pooling_avg_exclude_padding": Algorithm.avg_exclude_padding,
}
_PLANAR_TAGS = ("abx", "abc", "abcd", "abcde", "ncw", "nchw", "ncdhw")
_CHANNELS_LAST_TAGS = ("axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc")
_BLOCKED_TAG = re.compile(
    r"aB(?:x|c|cd|cde)([1-9][0-9]{0,8})b|nC(?:w|hw|dhw)([1-9][0-9]{0,8})c", re.IGNORECASE
)


def engine_for(isa: str | None, threads: int | None = None) -> Engine:
    return Engine(isa=isa and isa.lower().replace("avx512_core", "avx512"), threads=threads)


def parse_algorithm(name: str) -> Algorithm:
    if name.lower() not in _ALGORITHMS:
        raise invalid("--alg", name, f"must be one of {', '.join(Algorithm)}, avg_p, avg_np, mean")
    return _ALGORITHMS[name.lower()]


@dataclass(frozen=True)
class Settings:
    """What a problem string leaves open. A tag names a kind of layout, and serves every rank."""

    alg: Algorithm
    src_dtype: DType
    dst_dtype: DType
    channels_last: bool
    block: int | None

    @classmethod
    def parse(cls, alg: str, tag: str, dt: str) -> Settings:
        blocked = _BLOCKED_TAG.fullmatch(tag)
        if not blocked and tag.lower() not in _PLANAR_TAGS + _CHANNELS_LAST_TAGS:
            raise invalid("--tag", tag, "must be like abx, axb, aBx16b, nchw, nhwc or nChw16c")
        src, colon, dst = dt.lower().partition(":")
        dtypes = parse_dtype(src, "--dt"), parse_dtype(dst if colon else src, "--dt")
        block = int(blocked[1] or blocked[2]) if blocked else None
        return cls(parse_algorithm(alg), *dtypes, tag.lower() in _CHANNELS_LAST_TAGS, block)

    def tag(self, problem: Problem) -> str:
        return format_tag(len(problem.windows), channels_last=self.channels_last, block=self.block)

    def describe(self, problem: Problem) -> PoolingDesc:
        """The problem's descriptor, or `InvalidArguments` if it has no meaning in pooldnn."""
        sizes, kernel, stride, dilation, padding = zip(*problem.windows, strict=True)
        dims = problem.batch, problem.channels, *sizes
        src = MemoryDesc(dims, self.src_dtype, self.tag(problem))
        desc = PoolingDesc(
            alg=self.alg, src=src, kernel=kernel, stride=stride, dilation=dilation, padding=padding
        )
        if self.dst_dtype == self.src_dtype:
            return desc
        dst = MemoryDesc(desc.dst_desc.dims, self.dst_dtype, "any")
        return desc.model_copy(update={"dst": dst})
