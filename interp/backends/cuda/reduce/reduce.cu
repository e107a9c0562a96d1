// Reductions along any axes. The order of the terms follows from the sizes, so results repeat.
#include "thread_group.cuh"

// A group computes one element of the result. The first of the `kept` axes counts the interleaved
// pieces into which a long line is split, and which a second reduction then combines.
template <class Combine, class Group, int N, int KEPT, int ALONG, class Result, class X>
struct Reduce {
  IndexSpace<KEPT> kept;
  IndexSpace<ALONG> along;  // Its last axis counts vectors.
  int64 divisor;
  Result result;
  X x;

  __device__ void run() const {
    using Item = Wide<typename X::Item>;
    using T = Total<Item>;
    const bool is_idle = Group::number() >= kept.count;
    const Index<KEPT> place = kept.locate(Group::number());
    Index<KEPT + ALONG> index = kept.template locate<KEPT + ALONG>(Group::number());
    const int64 stride = kept.extents[0].size * Group::LANES, end = is_idle ? 0 : along.count;
    Accumulator<Combine, T> accumulator;
#pragma unroll 4
    for (int64 n = place.at[0] * Group::LANES + Group::lane(); n < end; n += stride) {
      const Index<ALONG> inner = along.locate(n);
#pragma unroll
      for (int axis = 0; axis < ALONG; ++axis) index.at[KEPT + axis] = inner.at[axis];
      index.at[KEPT + ALONG - 1] *= N;
      const auto vector = x.template load<N>(index);
#pragma unroll
      for (int k = 0; k < N; ++k) accumulator.update(widen(vector[k]));
      accumulator.end_vector();
    }
    T total = Group::template reduce<Combine>(accumulator.total());
    if constexpr (IS_FLOAT<T>) total /= divisor;
    if (!is_idle && Group::lane() == 0)
      result.template store<1>(place, {as<typename Result::Item>(total)});
  }
};
