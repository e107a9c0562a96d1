// Sources that read around a place: pools, depthwise convolutions, padding and resizing.
#pragma once
#include "functions.cuh"

// What a source moves by along one spatial axis.
struct Steps {
  int64 position, tap;
};

// Tap `t` of window `i` lies at `i * stride + t * dilation - before`.
template <int RANK> struct Slide {
  Counter<RANK> coordinate;
  int64 size, taps, stride, dilation, before;
  Steps x, other;
};

// What windows make of their taps. Each takes the pack that a tap lies on, and a function that
// loads the other source's.

template <class Combine, class T, int N> struct Pooled {
  Pack<Wide<T>, N> result = Pack<Wide<T>, N>::of(Combine::template neutral<Wide<T>>());

  template <class Load> __device__ void take(const Pack<T, N>& x, Load) {
#pragma unroll
    for (int k = 0; k < N; ++k) result[k] = Combine::of(result[k], widen(x[k]));
  }
};
template <class T, int N> using Summed = Pooled<Sum, T, N>;
template <class T, int N> using Peak = Pooled<Greatest, T, N>;

template <class T, int N> struct Weighted {
  Pack<Wide<T>, N> result = Pack<Wide<T>, N>::of(0);

  template <class Load> __device__ void take(const Pack<T, N>& x, Load load) {
    const auto weights = load();
#pragma unroll
    for (int k = 0; k < N; ++k) result[k] = fma(widen(x[k]), widen(weights[k]), result[k]);
  }
};

// A sum over very many taps, which is set aside after each block so that it does not drift.
template <class Sums, int N> struct InBlocks {
  Sums block;
  decltype(block.result) result = block.result;
  double earlier[N] = {};
  int count = 0;

  template <class X, class Load> __device__ void take(const X& x, Load load) {
    block.take(x, load);
    const bool is_full = ++count % 64 == 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (is_full) earlier[k] += block.result[k], block.result[k] = 0;
      result[k] = earlier[k] + block.result[k];
    }
  }
};
template <class T, int N> using SummedInBlocks = InBlocks<Summed<T, N>, N>;
template <class T, int N> using WeightedInBlocks = InBlocks<Weighted<T, N>, N>;

// The label of the first greatest element, or of the first NaN. An empty window has -1.
template <class T, int N> struct PeakLabel {
  Pack<int64, N> result = Pack<int64, N>::of(-1);
  Pack<Wide<T>, N> best = Pack<Wide<T>, N>::of(0);

  template <class Load> __device__ void take(const Pack<T, N>& x, Load load) {
    const auto labels = load();
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const Wide<T> value = widen(x[k]);
      if (result[k] < 0 || !(value <= best[k] || best[k] != best[k])) {
        best[k] = value;
        result[k] = labels[k];
      }
    }
  }
};

// `x` and `other` stand still along the spatial axes, on which the slides move them. A TRANSPOSED
// window visits the windows that cover a place, instead of the places that a window covers.
template <class Item_, template <class, int> class Taker, bool TRANSPOSED, int RANK, int AXES,
          class X, class Other>
struct Window {
  using Item = Item_;
  X x;
  Other other;
  Slide<RANK> slides[AXES];

  template <int N> __device__ Pack<Item, N> load(const Index<RANK>& index) const {
    Taker<typename X::Item, N> taker;
    visit<0, N>(index, taker, 0, 0);
    return taker.result;
  }

  template <int AXIS, int N, class State>
  __device__ void visit(const Index<RANK>& index, State& taker, int64 shift,
                        int64 other_shift) const {
    if constexpr (AXIS == AXES) {
      taker.take(x.template load<N>(index, shift), [&] {
        if constexpr (!SAME<Other, Nothing>) return other.template load<N>(index, other_shift);
      });
    } else {
      const Slide<RANK>& slide = slides[AXIS];
      const int here = slide.coordinate.at(index), stride = slide.stride;
      for (int tap = 0; tap < int(slide.taps); ++tap) {
        const int reach = tap * int(slide.dilation) - int(slide.before);
        int position = TRANSPOSED ? here - reach : here * stride + reach;
        if (TRANSPOSED && stride > 1) position = position % stride ? -1 : position / stride;
        if (position >= 0 && position < int(slide.size))
          visit<AXIS + 1, N>(index, taker, shift + position * slide.x.position + tap * slide.x.tap,
                             other_shift + position * slide.other.position + tap * slide.other.tap);
      }
    }
  }
};

template <int RANK> struct Bound {
  Counter<RANK> position;
  int64 size;
};

// `x` where all positions lie within their bounds, and zeros elsewhere.
template <int RANK, int AXES, class X> struct Bounded {
  using Item = typename X::Item;
  X x;
  Bound<RANK> bounds[AXES];

  template <int N> __device__ Pack<Item, N> load(const Index<RANK>& index) const {
    bool is_inside = true;
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis)
      is_inside &= uint64(bounds[axis].position.at(index)) < uint64(bounds[axis].size);
    return is_inside ? x.template load<N>(index) : Pack<Item, N>::of(Item{});
  }
};

// One axis of a resize: the sum of TAPS elements, whose places and weights are rows of two tables.
template <int TAPS, int RANK, class X, class Places, class Weights> struct Resampled {
  using Item = Wide<typename X::Item>;
  X x;
  Places places;
  Weights weights;
  int64 step;

  template <int N> __device__ Pack<Item, N> load(const Index<RANK>& index) const {
    Pack<Item, N> sums = Pack<Item, N>::of(-0.0f);
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      const int64 place = places.template load<1>(index, tap * sizeof(int64))[0];
      const Item weight = weights.template load<1>(index, tap * sizeof(typename Weights::Item))[0];
      const auto pack = x.template load<N>(index, place * step);
#pragma unroll
      for (int k = 0; k < N; ++k) sums[k] = fma(widen(pack[k]), weight, sums[k]);
    }
    return sums;
  }
};
