// Reductions along any axes. The order of the terms follows from the sizes, so results repeat.
#pragma once
#include "teams.cuh"

// A team makes one element of the result. The first of the `kept` axes counts the pieces into which
// a long line is dealt out, and which a second reduction then combines.
template <class Combine, class Team, int N, int KEPT, int ALONG, class Result, class X>
struct Reduce {
  Space<KEPT> kept;
  Space<ALONG> along;  // Its last axis counts packs.
  int64 divisor;
  Result result;
  X x;

  __device__ void run() const {
    using Item = Wide<typename X::Item>;
    using T = Total<Item>;
    const bool is_idle = Team::number() >= kept.count;
    const Index<KEPT> place = kept.locate(Team::number());
    Index<KEPT + ALONG> index = kept.template locate<KEPT + ALONG>(Team::number());
    const int64 stride = kept.extents[0].size * Team::LANES, end = is_idle ? 0 : along.count;
    Running<Combine, T> running;
#pragma unroll 4
    for (int64 n = place.at[0] * Team::LANES + Team::lane(); n < end; n += stride) {
      const Index<ALONG> inner = along.locate(n);
#pragma unroll
      for (int axis = 0; axis < ALONG; ++axis) index.at[KEPT + axis] = inner.at[axis];
      index.at[KEPT + ALONG - 1] *= N;
      const auto pack = x.template load<N>(index);
#pragma unroll
      for (int k = 0; k < N; ++k) running.take(widen(pack[k]));
      running.end_group();
    }
    T total = Team::template combined<Combine>(running.total());
    if constexpr (IS_FLOAT<T>) total /= divisor;
    if (!is_idle && Team::lane() == 0)
      result.template store<1>(place, {as<typename Result::Item>(total)});
  }
};
