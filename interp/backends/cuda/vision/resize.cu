// One axis of a resize: a sum of TAPS elements, whose indices and weights are rows of two tables.
#include "tensors.cuh"

template <int TAPS, int RANK, class X, class Indices, class Weights> struct Resampled {
  using Item = Wide<typename X::Item>;
  X x;
  Indices indices;
  Weights weights;
  int64 step;

  template <int N> __device__ Vector<Item, N> load(const Index<RANK>& index) const {
    Vector<Item, N> sums = Vector<Item, N>::of(-0.0f);
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      const int64 position = indices.template load<1>(index, tap * sizeof(int64))[0];
      const Item weight = weights.template load<1>(index, tap * sizeof(typename Weights::Item))[0];
      const auto vector = x.template load<N>(index, position * step);
#pragma unroll
      for (int k = 0; k < N; ++k) sums[k] = fma(widen(vector[k]), weight, sums[k]);
    }
    return sums;
  }
};
