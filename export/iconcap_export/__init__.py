"""Reference models to ONNX bundles, checked on the way. Private: use the commands."""
