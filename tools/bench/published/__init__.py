"""Published models and their jobs, beside ONNX Runtime and OpenVINO."""
