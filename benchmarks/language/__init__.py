"""Language models in 4 bits, on interp, onnxruntime-genai and llama.cpp."""
