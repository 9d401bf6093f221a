"""pooldnn inside other runtimes: `onnx`, `torch` and `dask`, each needing the extra of its name."""
