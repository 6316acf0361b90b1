"""Users' ONNX files, run by ONNX Runtime. Nothing here keeps the same bits."""
