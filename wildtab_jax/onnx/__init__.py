"""A predictor as one ONNX file, from raw columns to predictions. docs/serving.md is its manual."""
