// Reductions, softmax and the norms. The order of a sum follows from the sizes, so results repeat.
#include "thread_group.cuh"

// A group computes one element of the result. The first of the `kept` axes counts the interleaved
// pieces into which a long row is split, and which a second reduction then combines.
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

// Rows along the last of RANK axes. Softmax and the norms read each thrice, twice from the cache.
template <class Group, int N, int RANK, class Result, class X> struct Rows {
  using T = Wide<typename X::Item>;
  using Threads = Group;
  IndexSpace<RANK - 1> rows;
  int64 length;
  Result result;
  X x;

  // Call `visit(index, vector)` for this lane's share of the row.
  template <class Visit> __device__ void each(Visit visit) const {
    Index<RANK> index = rows.template locate<RANK>(Group::number());
    const int64 end = Group::number() < rows.count ? length : 0;
#pragma unroll 2
    for (int64 n = Group::lane() * N; n < end; n += Group::LANES * N) {
      index.at[RANK - 1] = n;
      visit(index, x.template load<N>(index));
    }
  }

  template <class Combine, class Term> __device__ T reduce(Term term) const {
    Accumulator<Combine, T> accumulator;
    each([&](const Index<RANK>&, const auto& vector) {
#pragma unroll
      for (int k = 0; k < N; ++k) accumulator.update(term(widen(vector[k])));
      accumulator.end_vector();
    });
    return Group::template reduce<Combine>(accumulator.total());
  }

  // Store the result. `change(index, values)` turns a vector of the row into one of the result.
  template <class Change> __device__ void fill(Change change) const {
    each([&](const Index<RANK>& index, const auto& vector) {
      Vector<T, N> values;
      Vector<typename Result::Item, N> rounded;
#pragma unroll
      for (int k = 0; k < N; ++k) values[k] = widen(vector[k]);
      change(index, values);
#pragma unroll
      for (int k = 0; k < N; ++k) rounded[k] = as<typename Result::Item>(values[k]);
      result.store(index, rounded);
    });
  }
};

template <bool LOG, int N, class Rows> struct Softmax {
  using T = typename Rows::T;
  Rows rows;

  __device__ void run() const {
    const T max = rows.template reduce<Maximum>([](T x) { return x; });
    T maxima = 0;  // Counted apart, or a logarithm near 0 would lose its digits.
    const T others = rows.template reduce<Sum>([&](T x) {
      const bool is_max = LOG && x - max == 0;
      maxima += is_max;
      return is_max ? 0 : exp(x - max);
    });
    if constexpr (LOG) maxima = Rows::Threads::template reduce<Sum>(maxima);
    const T factor = LOG ? log1p(maxima - 1 + others) : 1 / others;
    rows.fill([=](const auto&, Vector<T, N>& x) {
#pragma unroll
      for (int k = 0; k < N; ++k) x[k] = LOG ? x[k] - max - factor : exp(x[k] - max) * factor;
    });
  }
};

template <bool CENTERED, int N, class Rows, class Scale, class Bias> struct Normalize {
  using T = typename Rows::T;
  Rows rows;
  double epsilon;
  Scale scale;
  Bias bias;

  // Numbers far from 0 that lie close together lose their differences in a sum, so the mean is
  // taken of their distances from a first estimate.
  __device__ void run() const {
    const T count = rows.length;
    T estimate = 0, rest = 0;
    if constexpr (CENTERED) estimate = rows.template reduce<Sum>([](T x) { return x; }) / count;
    const T squares = rows.template reduce<Sum>([&](T x) {
      rest += x - estimate;
      return (x - estimate) * (x - estimate);
    });
    rest = CENTERED ? Rows::Threads::template reduce<Sum>(rest) / count : 0;
    const T inverse = 1 / sqrt(Max(squares / count - rest * rest, T(0)) + T(epsilon));
    rows.fill([&](const auto& index, Vector<T, N>& x) {
      const auto factors = scale.template load<N>(index);
#pragma unroll
      for (int k = 0; k < N; ++k) x[k] = (x[k] - estimate - rest) * inverse * widen(factors[k]);
      if constexpr (!SAME<Bias, Nothing>) {
        const auto terms = bias.template load<N>(index);
#pragma unroll
        for (int k = 0; k < N; ++k) x[k] += widen(terms[k]);
      }
    });
  }
};
