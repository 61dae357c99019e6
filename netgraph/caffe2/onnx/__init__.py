"""ONNX, under the names that Caffe2 gave it. `netgraph.onnx` does the work."""
