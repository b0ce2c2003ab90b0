"""Turns an ONNX model into a graph. `converters/` has a function for each operator."""
