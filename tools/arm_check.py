"""The README's example and a small network, against the references. `arm_python.sh` runs it."""

import platform
import re
from pathlib import Path

import numpy as np

import pooldnn as dnn

REFERENCES = dnn.Engine(isa="any")


def readme():
    page = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    expected = dnn.avg_pool(names["photo"], 4, axes=(0, 1), engine=REFERENCES)
    np.testing.assert_array_equal(names["thumbnail"], expected)


def network(x, weights):
    graph = dnn.Graph()
    y = graph.input("x", dnn.MemoryDesc(x.shape, x.dtype, "nchw"))
    dst = dnn.MemoryDesc((1, len(weights), *x.shape[2:]), x.dtype, "nchw")

    attr = dnn.Attributes(dst_quant=None if x.dtype.kind == "f" else dnn.Quantization(500.0))
    window = {"kernel": 3, "padding": 1}
    desc = dnn.ConvolutionDesc(src=y.desc, dst=dst, out_channels=len(weights), attr=attr, **window)
    y = graph.add(desc, y, weights=weights)
    y = graph.add(dnn.PoolingDesc(alg="max", src=y.desc, kernel=2), y)
    graph.output("y", graph.add(dnn.SoftmaxDesc(y.desc), y) if x.dtype.kind == "f" else y)
    ours = dnn.Network(graph, dnn.Engine(threads=2))
    print(ours.explain())
    np.testing.assert_allclose(ours(x), dnn.Network(graph, REFERENCES)(x), atol=1e-4)


if __name__ == "__main__":
    print(platform.machine(), dnn.Engine())
    readme()
    rng, picture, filters = np.random.default_rng(0), (1, 32, 24, 24), (32, 32, 3, 3)
    network(rng.standard_normal(picture, np.float32), rng.standard_normal(filters, np.float32) / 17)
    network(rng.integers(0, 256, picture, np.uint8), rng.integers(-99, 100, filters, np.int8))
    print("All results match.")
