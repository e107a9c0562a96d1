"""All the passes that merge nodes. There are four kinds of fusion, which run in this order:

- `dequantization` merges DequantizeLinear into the GEMM or convolution that reads it.
- `attention_gradient` fuses spelled-out attention together with its backward pass.
- `rewriter` replaces matches of `patterns` by fewer nodes. Its rewrites are in `normalization`,
  `activations`, `attention`, `weight_folding` and `movement`.
- `grouping` decides which nodes share a step, as an elementwise chain, an epilogue or a prologue.
"""
