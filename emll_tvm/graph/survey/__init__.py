"""Lists the layers of an ONNX or safetensors file, as workloads to build, bench or tune for."""
