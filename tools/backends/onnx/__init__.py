"""ONNX export, and ONNX Runtime as a back end."""
