"""Attention and its gradient, after FlashAttention (Dao et al., 2022): no pass stores all scores.

- `forward.py` packs queries into panels, one query to a lane. For each block of keys it computes
  `k @ qᵀ`, updates the online softmax, rescales the accumulators and adds the weighted values.
- `decoding.py` takes over in runs with very few queries, which would leave most lanes empty.
- `backward.py` recomputes the weights block by block, from the forward pass's softmax statistics.

Each query has a key range, so causal and sliding-window attention need no mask. The other
modules serve a decoder's layer: its rotary embedding, its KV cache and the checks of its counts.
"""
