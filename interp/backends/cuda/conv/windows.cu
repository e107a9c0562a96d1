// Accessors that read through sliding windows: pools, depthwise convolutions, col2im and padding.
#include "functions.cuh"

// An operand's strides along one spatial axis.
struct WindowStrides {
  int64 position, tap;
};

// One spatial axis. Tap `t` of window `i` lies at `i * stride + t * dilation - before`.
template <int RANK> struct WindowAxis {
  Counter<RANK> coordinate;
  int64 size, taps, stride, dilation, before;
  WindowStrides x, other;
};

// Reducers. For each tap, `update` gets the vector of `x` and a function that loads `other`'s.

template <class Combine, class T, int N> struct Pool {
  Vector<Wide<T>, N> result = Vector<Wide<T>, N>::of(Combine::template identity<Wide<T>>());

  template <class Load> __device__ void update(const Vector<T, N>& x, Load) {
#pragma unroll
    for (int k = 0; k < N; ++k) result[k] = Combine::of(result[k], widen(x[k]));
  }
};
template <class T, int N> using SumPool = Pool<Sum, T, N>;
template <class T, int N> using MaxPool = Pool<Maximum, T, N>;

template <class T, int N> struct WeightedSum {
  Vector<Wide<T>, N> result = Vector<Wide<T>, N>::of(0);

  template <class Load> __device__ void update(const Vector<T, N>& x, Load load) {
    const auto weights = load();
#pragma unroll
    for (int k = 0; k < N; ++k) result[k] = fma(widen(x[k]), widen(weights[k]), result[k]);
  }
};

// A sum over very many taps, flushed to doubles after each block so that it does not drift.
template <class Sums, int N> struct Blocked {
  Sums block;
  decltype(block.result) result = block.result;
  double earlier[N] = {};
  int count = 0;

  template <class X, class Load> __device__ void update(const X& x, Load load) {
    block.update(x, load);
    const bool is_full = ++count % 64 == 0;
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (is_full) earlier[k] += block.result[k], block.result[k] = 0;
      result[k] = earlier[k] + block.result[k];
    }
  }
};
template <class T, int N> using BlockedSumPool = Blocked<SumPool<T, N>, N>;
template <class T, int N> using BlockedWeightedSum = Blocked<WeightedSum<T, N>, N>;

// The index of the first maximum, or of the first NaN. An empty window has -1.
template <class T, int N> struct ArgMaxPool {
  Vector<int64, N> result = Vector<int64, N>::of(-1);
  Vector<Wide<T>, N> best = Vector<Wide<T>, N>::of(0);

  template <class Load> __device__ void update(const Vector<T, N>& x, Load load) {
    const auto indices = load();
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const Wide<T> value = widen(x[k]);
      if (result[k] < 0 || !(value <= best[k] || best[k] != best[k])) {
        best[k] = value;
        result[k] = indices[k];
      }
    }
  }
};

// A reduction of each window. `x` and `other` have strides of 0 along the spatial axes, on which
// `axes` shift them. If TRANSPOSED, it visits the windows that cover a position instead.
template <class Item_, template <class, int> class Reducer, bool TRANSPOSED, int RANK, int AXES,
          class X, class Other>
struct Window {
  using Item = Item_;
  X x;
  Other other;
  WindowAxis<RANK> axes[AXES];

  template <int N> __device__ Vector<Item, N> load(const Index<RANK>& index) const {
    Reducer<typename X::Item, N> reducer;
    visit<0, N>(index, reducer, 0, 0);
    return reducer.result;
  }

  template <int AXIS, int N, class State>
  __device__ void visit(const Index<RANK>& index, State& reducer, int64 shift,
                        int64 other_shift) const {
    if constexpr (AXIS == AXES) {
      reducer.update(x.template load<N>(index, shift), [&] {
        if constexpr (!SAME<Other, Nothing>) return other.template load<N>(index, other_shift);
      });
    } else {
      const WindowAxis<RANK>& axis = axes[AXIS];
      const int here = axis.coordinate.at(index), stride = axis.stride;
      for (int tap = 0; tap < int(axis.taps); ++tap) {
        const int reach = tap * int(axis.dilation) - int(axis.before);
        int position = TRANSPOSED ? here - reach : here * stride + reach;
        if (TRANSPOSED && stride > 1) position = position % stride ? -1 : position / stride;
        if (position >= 0 && position < int(axis.size))
          visit<AXIS + 1, N>(index, reducer, shift + position * axis.x.position + tap * axis.x.tap,
                             other_shift + position * axis.other.position + tap * axis.other.tap);
      }
    }
  }
};

template <int RANK> struct Bound {
  Counter<RANK> position;
  int64 size;
};

// `x` where all positions lie within their bounds, and zeros elsewhere.
template <int RANK, int AXES, class X> struct ZeroPadded {
  using Item = typename X::Item;
  X x;
  Bound<RANK> bounds[AXES];

  template <int N> __device__ Vector<Item, N> load(const Index<RANK>& index) const {
    bool is_inside = true;
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis)
      is_inside &= uint64(bounds[axis].position.at(index)) < uint64(bounds[axis].size);
    return is_inside ? x.template load<N>(index) : Vector<Item, N>::of(Item{});
  }
};
