"""CUDA C++: the headers that kernels share, their structs on the host, and the compiler."""
