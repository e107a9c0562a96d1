"""Convolutions and pools, on images whose channels are last in memory (NHWC).

`rules.py` sends each Conv one of three ways:
- `depthwise.py`, if its groups are single channels or small. The pools use that kernel too.
- `winograd/`, if its weights are constant and a cost model says that it pays.
- `direct.py` otherwise, which states the Conv as a GEMM for `gemm/tiling.py` to launch.
"""
