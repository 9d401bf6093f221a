"""Neural-network primitives, compiled at run time for the CPU at hand."""

from pooldnn import post_op
from pooldnn.convolution.desc import ConvolutionDesc, DeconvolutionDesc
from pooldnn.core.attributes import Attributes, Quantization
from pooldnn.core.errors import Error, InvalidArguments, Status, Unimplemented
from pooldnn.core.memory import Memory
from pooldnn.core.memory_desc import MemoryDesc
from pooldnn.dot_attention.desc import AttentionDesc
from pooldnn.eltwise.desc import EltwiseDesc
from pooldnn.eltwise.reorder import reorder
from pooldnn.export.writing import export
from pooldnn.functional.convolution import conv, conv_transpose
from pooldnn.functional.pooling import (
    adaptive_avg_pool,
    adaptive_max_pool,
    avg_pool,
    lp_pool,
    max_pool,
    max_unpool,
    median_pool,
    min_pool,
    mode_pool,
    std_pool,
    sum_pool,
    var_pool,
)
from pooldnn.functional.products import attention, matmul
from pooldnn.graph.graph import Graph
from pooldnn.graph.network import Network
from pooldnn.inner_product.desc import InnerProductDesc
from pooldnn.matrix_product.desc import MatMulDesc
from pooldnn.normalization.desc import NormalizationDesc
from pooldnn.pooling.desc import PoolingDesc
from pooldnn.recurrent.desc import RnnDesc
from pooldnn.resampling.desc import ResamplingDesc
from pooldnn.runtime.dispatch import PrimitiveDesc, candidates
from pooldnn.runtime.engine import Engine, Stream
from pooldnn.runtime.implementation import Implementation
from pooldnn.runtime.primitive import Primitive
from pooldnn.softmax.desc import SoftmaxDesc

__all__ = [
    "AttentionDesc",
    "Attributes",
    "ConvolutionDesc",
    "DeconvolutionDesc",
    "EltwiseDesc",
    "Engine",
    "Error",
    "Graph",
    "Implementation",
    "InnerProductDesc",
    "InvalidArguments",
    "MatMulDesc",
    "Memory",
    "MemoryDesc",
    "Network",
    "NormalizationDesc",
    "PoolingDesc",
    "Primitive",
    "PrimitiveDesc",
    "Quantization",
    "ResamplingDesc",
    "RnnDesc",
    "SoftmaxDesc",
    "Status",
    "Stream",
    "Unimplemented",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "attention",
    "avg_pool",
    "candidates",
    "conv",
    "conv_transpose",
    "export",
    "lp_pool",
    "matmul",
    "max_pool",
    "max_unpool",
    "median_pool",
    "min_pool",
    "mode_pool",
    "post_op",
    "reorder",
    "std_pool",
    "sum_pool",
    "var_pool",
]
