"""Taking a policy out of puffer: as a C header, an ONNX model, or a page that plays."""
