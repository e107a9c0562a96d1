// What kernels are put together from. Every field is an 8-byte word, which the host fills in.
//
// A *source* has a type `Item`, and `load<N>(index)` gives N items along the last axis. A tensor is
// one, and so are formulas, windows and lookups over other sources.
#pragma once
#include "numbers.cuh"

template <int RANK> struct Index {
  int64 at[RANK];
};

// A size that positions are divided by. Division in hardware takes some hundred instructions.
struct Extent {
  int64 size;
  uint64 reciprocal;  // (2⁶⁴ - 1) / size, which makes a quotient too small by at most 1

  // Leaves the quotient in `n`.
  __device__ int64 remainder(int64& n) const {
    const int64 quotient = __umul64hi(n, reciprocal), rest = n - quotient * size;
    n = quotient + (rest >= size);
    return rest >= size ? rest - size : rest;
  }
};

template <int RANK> struct Space {
  int64 count;
  Extent extents[RANK];

  // The n-th position in row-major order, with 0 on any further axes.
  template <int AXES = RANK> __device__ Index<AXES> locate(int64 n) const {
    Index<AXES> index = {};
#pragma unroll
    for (int axis = RANK - 1; axis > 0; --axis) index.at[axis] = extents[axis].remainder(n);
    index.at[0] = n;
    return index;
  }
};

// A source whose items follow from their position alone.
template <int RANK> struct Counter {
  using Item = int64;
  int64 start, strides[RANK];

  __device__ int64 at(const Index<RANK>& index) const {
    int64 sum = start;
#pragma unroll
    for (int axis = 0; axis < RANK; ++axis) sum += index.at[axis] * strides[axis];
    return sum;
  }

  template <int N> __device__ Pack<int64, N> load(const Index<RANK>& index, int64 shift = 0) const {
    Pack<int64, N> pack;
#pragma unroll
    for (int k = 0; k < N; ++k) pack[k] = at(index) + shift + k * strides[RANK - 1];
    return pack;
  }
};

// How the items of a pack lie in memory. Adjacent ones are also aligned.
enum Walk { ADJACENT, REPEATED, STRIDED };

// Shifts, like strides, are in bytes.
template <class T, int RANK, Walk WALK> struct Tensor {
  using Item = T;
  Counter<RANK> addresses;

  __device__ char* at(const Index<RANK>& index) const { return (char*)addresses.at(index); }
  __device__ int64 step() const { return addresses.strides[RANK - 1]; }

  template <int N> __device__ Pack<T, N> load(const Index<RANK>& index, int64 shift = 0) const {
    const char* first = at(index) + shift;
    if constexpr (WALK == ADJACENT) return read<Pack<T, N>>(first);
    else if constexpr (WALK == REPEATED) return Pack<T, N>::of(read<T>(first));
    else {
      Pack<T, N> pack;
#pragma unroll
      for (int k = 0; k < N; ++k) pack[k] = read<T>(first + k * step());
      return pack;
    }
  }

  template <int N> __device__ void store(const Index<RANK>& index, const Pack<T, N>& pack) const {
    if constexpr (WALK == ADJACENT) write(at(index), pack);
    else {
#pragma unroll
      for (int k = 0; k < N; ++k) write(at(index) + k * step(), pack[k]);
    }
  }
};

// Stands for an operand that is left out.
struct Nothing {
  int64 unused;
};

// Where a kernel says that its data is bad. The first report of a run stays.
struct Status {
  uint64* words;
  uint64 check;

  __device__ void report(int64 culprit) const {
    if (atomicCAS(in_global_memory<uint64>(words), 0ull, check) == 0) write(words + 1, culprit);
  }
};
