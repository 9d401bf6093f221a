"""Neural-network primitives, compiled at run time for the CPU at hand."""

from typing import TYPE_CHECKING

from pooldnn.core.lazy import exports

if TYPE_CHECKING:
    from pooldnn import post_op as post_op
    from pooldnn.convolution.desc import (
        ConvolutionDesc as ConvolutionDesc,
        DeconvolutionDesc as DeconvolutionDesc,
    )
    from pooldnn.core.attributes import Attributes as Attributes, Quantization as Quantization
    from pooldnn.core.errors import (
        Error as Error,
        InvalidArguments as InvalidArguments,
        Status as Status,
        Unimplemented as Unimplemented,
    )
    from pooldnn.core.memory import Memory as Memory
    from pooldnn.core.memory_desc import MemoryDesc as MemoryDesc
    from pooldnn.dot_attention.desc import AttentionDesc as AttentionDesc
    from pooldnn.eltwise.desc import EltwiseDesc as EltwiseDesc
    from pooldnn.eltwise.reorder import reorder as reorder
    from pooldnn.exporting.writing import export as export
    from pooldnn.functional.convolution import conv as conv, conv_transpose as conv_transpose
    from pooldnn.functional.pooling import (
        adaptive_avg_pool as adaptive_avg_pool,
        adaptive_max_pool as adaptive_max_pool,
        avg_pool as avg_pool,
        lp_pool as lp_pool,
        max_pool as max_pool,
        max_unpool as max_unpool,
        median_pool as median_pool,
        min_pool as min_pool,
        mode_pool as mode_pool,
        quantile_pool as quantile_pool,
        std_pool as std_pool,
        sum_pool as sum_pool,
        var_pool as var_pool,
    )
    from pooldnn.functional.products import attention as attention, matmul as matmul
    from pooldnn.graph.graph import Graph as Graph
    from pooldnn.graph.network import Network as Network
    from pooldnn.inner_product.desc import InnerProductDesc as InnerProductDesc
    from pooldnn.matrix_product.desc import MatMulDesc as MatMulDesc
    from pooldnn.normalization.desc import NormalizationDesc as NormalizationDesc
    from pooldnn.pooling.desc import PoolingDesc as PoolingDesc
    from pooldnn.recurrent.desc import RnnDesc as RnnDesc
    from pooldnn.resampling.desc import ResamplingDesc as ResamplingDesc
    from pooldnn.runtime.dispatch import PrimitiveDesc as PrimitiveDesc, candidates as candidates
    from pooldnn.runtime.engine import Engine as Engine, Stream as Stream
    from pooldnn.runtime.implementation import Implementation as Implementation
    from pooldnn.runtime.primitive import Primitive as Primitive
    from pooldnn.softmax.desc import SoftmaxDesc as SoftmaxDesc
else:
    __getattr__, __dir__, __all__ = exports(
        __name__,
        {
            "": "post_op",
            "convolution.desc": "ConvolutionDesc DeconvolutionDesc",
            "core.attributes": "Attributes Quantization",
            "core.errors": "Error InvalidArguments Status Unimplemented",
            "core.memory": "Memory",
            "core.memory_desc": "MemoryDesc",
            "dot_attention.desc": "AttentionDesc",
            "eltwise.desc": "EltwiseDesc",
            "eltwise.reorder": "reorder",
            "exporting.writing": "export",
            "functional.convolution": "conv conv_transpose",
            "functional.pooling": "adaptive_avg_pool adaptive_max_pool avg_pool lp_pool "
            "max_pool max_unpool median_pool min_pool mode_pool quantile_pool std_pool "
            "sum_pool var_pool",
            "functional.products": "attention matmul",
            "graph.graph": "Graph",
            "graph.network": "Network",
            "inner_product.desc": "InnerProductDesc",
            "matrix_product.desc": "MatMulDesc",
            "normalization.desc": "NormalizationDesc",
            "pooling.desc": "PoolingDesc",
            "recurrent.desc": "RnnDesc",
            "resampling.desc": "ResamplingDesc",
            "runtime.dispatch": "PrimitiveDesc candidates",
            "runtime.engine": "Engine Stream",
            "runtime.implementation": "Implementation",
            "runtime.primitive": "Primitive",
            "softmax.desc": "SoftmaxDesc",
        },
    )
