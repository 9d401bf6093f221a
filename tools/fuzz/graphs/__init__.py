"""Random ONNX graphs, run as networks beside ONNX Runtime."""
