// Softmax and the norms. A team passes over its line three times, the last two in the cache.
#pragma once
#include "teams.cuh"

// The line runs along the last of RANK axes.
template <class Team, int N, int RANK, class Result, class X> struct Lines {
  using T = Wide<typename X::Item>;
  using Threads = Team;
  Space<RANK - 1> lines;
  int64 length;
  Result result;
  X x;

  // Calls `visit(index, pack)` for this lane's share of the line.
  template <class Visit> __device__ void each(Visit visit) const {
    Index<RANK> index = lines.template locate<RANK>(Team::number());
    const int64 end = Team::number() < lines.count ? length : 0;
#pragma unroll 2
    for (int64 n = Team::lane() * N; n < end; n += Team::LANES * N) {
      index.at[RANK - 1] = n;
      visit(index, x.template load<N>(index));
    }
  }

  template <class Combine, class Term> __device__ T combined(Term term) const {
    Running<Combine, T> running;
    each([&](const Index<RANK>&, const auto& pack) {
#pragma unroll
      for (int k = 0; k < N; ++k) running.take(term(widen(pack[k])));
      running.end_group();
    });
    return Team::template combined<Combine>(running.total());
  }

  // `change(index, values)` turns a pack of the line into one of the result.
  template <class Change> __device__ void fill(Change change) const {
    each([&](const Index<RANK>& index, const auto& pack) {
      Pack<T, N> values;
      Pack<typename Result::Item, N> rounded;
#pragma unroll
      for (int k = 0; k < N; ++k) values[k] = widen(pack[k]);
      change(index, values);
#pragma unroll
      for (int k = 0; k < N; ++k) rounded[k] = as<typename Result::Item>(values[k]);
      result.store(index, rounded);
    });
  }
};

template <bool LOG, int N, class Lines> struct Softmax {
  using T = typename Lines::T;
  Lines lines;

  __device__ void run() const {
    const T peak = lines.template combined<Greatest>([](T x) { return x; });
    T peaks = 0;  // They are counted apart, or a logarithm near 0 would lose its digits.
    const T others = lines.template combined<Sum>([&](T x) {
      const bool is_peak = LOG && x - peak == 0;
      peaks += is_peak;
      return is_peak ? 0 : exp(x - peak);
    });
    if constexpr (LOG) peaks = Lines::Threads::template combined<Sum>(peaks);
    const T factor = LOG ? log1p(peaks - 1 + others) : 1 / others;
    lines.fill([=](const auto&, Pack<T, N>& x) {
#pragma unroll
      for (int k = 0; k < N; ++k) x[k] = LOG ? x[k] - peak - factor : exp(x[k] - peak) * factor;
    });
  }
};

template <bool CENTERED, int N, class Lines, class Scale, class Bias> struct Normalize {
  using T = typename Lines::T;
  Lines lines;
  double epsilon;
  Scale scale;
  Bias bias;

  // Numbers far from 0 that lie close together lose their differences in a sum, so the mean is
  // taken of their distances from a first estimate.
  __device__ void run() const {
    const T count = lines.length;
    T guess = 0, rest = 0;
    if constexpr (CENTERED) guess = lines.template combined<Sum>([](T x) { return x; }) / count;
    const T squares = lines.template combined<Sum>([&](T x) {
      rest += x - guess;
      return (x - guess) * (x - guess);
    });
    rest = CENTERED ? Lines::Threads::template combined<Sum>(rest) / count : 0;
    const T inverse = 1 / sqrt(Max(squares / count - rest * rest, T(0)) + T(epsilon));
    lines.fill([&](const auto& index, Pack<T, N>& x) {
      const auto factors = scale.template load<N>(index);
#pragma unroll
      for (int k = 0; k < N; ++k) x[k] = (x[k] - guess - rest) * inverse * widen(factors[k]);
      if constexpr (!SAME<Bias, Nothing>) {
        const auto terms = bias.template load<N>(index);
#pragma unroll
        for (int k = 0; k < N; ++k) x[k] += widen(terms[k]);
      }
    });
  }
};
