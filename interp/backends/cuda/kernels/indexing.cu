// Gathers and scatters: tensors that are addressed through indices, which are data.
#pragma once
#include "functions.cuh"

struct IndexedAxis {
  int64 size, step;
};

// Each position has a tuple of AXES indices, `spacing` bytes apart.
template <int RANK, int AXES, class Indices> struct Lookup {
  Indices indices;
  int64 spacing;
  IndexedAxis axes[AXES];
  Status status;  // The check of the first axis. Those of the others follow it.

  // The shift that a tuple stands for. An index that is out of range is reported, and not followed.
  __device__ bool find(const Index<RANK>& index, int64& shift) const {
    shift = 0;
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
      const int64 given = indices.template load<1>(index, axis * spacing)[0];
      const int64 size = axes[axis].size;
      if (given < -size || given >= size) {
        Status{status.words, status.check + axis}.report(given);
        return false;
      }
      shift += (given < 0 ? given + size : given) * axes[axis].step;
    }
    return true;
  }
};

template <int RANK, class X, class Lookup> struct Gathered {
  using Item = typename X::Item;
  X x;
  Lookup lookup;

  template <int N> __device__ Pack<Item, N> load(const Index<RANK>& index) const {
    int64 shift;
    if (!lookup.find(index, shift)) return Pack<Item, N>::of(Item{});
    return x.template load<N>(index, shift);
  }
};

// Items have 4 or 8 bytes.
template <class Combine, class T> __device__ void combine_atomically(char* address, T value) {
  using Bits = Either<sizeof(T) == 4, uint32, uint64>;
  if constexpr (SAME<Combine, Sum>) {
    using Term = Either<IS_FLOAT<T>, T, Bits>;
    atomicAdd(in_global_memory<Term>(address), Term(value));
  } else {
    for (Bits expected = read<Bits>(address), found;; expected = found) {
      const Bits wanted = same_bits<Bits>(Combine::of(same_bits<T>(expected), value));
      found = atomicCAS(in_global_memory<Bits>(address), expected, wanted);
      if (found == expected) return;
    }
  }
}

// A result whose elements are combined with what is stored to them, in any order.
template <class Combine, int RANK, class X, class Lookup> struct Scattered {
  using Item = typename X::Item;
  X x;
  Lookup lookup;

  template <int N>
  __device__ void store(const Index<RANK>& index, const Pack<Item, N>& pack) const {
    int64 shift;
    if (!lookup.find(index, shift)) return;
#pragma unroll
    for (int k = 0; k < N; ++k)
      combine_atomically<Combine>(x.at(index) + shift + k * x.step(), pack[k]);
  }
};

// `x` with the row of `updates` that each position's winner names. -1 names none.
template <int RANK, class X, class Updates, class Winners> struct Overwritten {
  using Item = typename X::Item;
  X x;
  Updates updates;
  Winners winners;
  int64 step;

  template <int N> __device__ Pack<Item, N> load(const Index<RANK>& index) const {
    const int64 winner = winners.template load<1>(index)[0];
    return winner < 0 ? x.template load<N>(index) : updates.template load<N>(index, winner * step);
  }
};
