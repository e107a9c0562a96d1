// Fill a result from a source, element by element.
#pragma once
#include "tensors.cuh"

// A thread takes one pack. The last axis of `space` counts packs.
template <int RANK, int N, class Result, class Source> struct Map {
  Space<RANK> space;
  Result result;
  Source source;

  __device__ void run() const {
    const int64 n = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (n >= space.count) return;
    Index<RANK> index = space.locate(n);
    index.at[RANK - 1] *= N;
    result.store(index, source.template load<N>(index));
  }
};

// For a source that is adjacent along the last axis but one. A block turns a square over in shared
// memory, so that both its reads and its writes are coalesced. `space` counts squares.
template <int RANK, int THREADS, class Result, class Source> struct Transpose {
  static constexpr int SIDE = 32, LINES = THREADS / SIDE;
  Space<RANK> space;
  int64 rows, columns;
  Result result;
  Source source;

  __device__ void run() const {
    __shared__ Pack<typename Source::Item, 1> square[SIDE][SIDE + 1];
    const Index<RANK> corner = space.locate(blockIdx.x);
    const int lane = threadIdx.x % SIDE, first = threadIdx.x / SIDE;
    Index<RANK> index = corner;
    const auto move_to = [&](int row, int column) {
      index.at[RANK - 2] = corner.at[RANK - 2] * SIDE + row;
      index.at[RANK - 1] = corner.at[RANK - 1] * SIDE + column;
      return index.at[RANK - 2] < rows && index.at[RANK - 1] < columns;
    };
#pragma unroll
    for (int k = 0; k < SIDE; k += LINES)
      if (move_to(lane, first + k)) square[lane][first + k] = source.template load<1>(index);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < SIDE; k += LINES)
      if (move_to(first + k, lane)) result.store(index, square[first + k][lane]);
  }
};
