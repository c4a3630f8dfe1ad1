"""A fitted model for use elsewhere: as a JAX function, or as an ONNX graph."""
