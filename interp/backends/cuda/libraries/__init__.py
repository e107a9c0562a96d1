"""The C libraries that CuPy does not offer in a form that a CUDA graph can hold."""
