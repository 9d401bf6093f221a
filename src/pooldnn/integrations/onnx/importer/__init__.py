"""From ONNX's nodes to a `Graph`: one function an operator, and the walk that calls them."""
