// Fill a result from an accessor, element by element.
#include "tensors.cuh"

// A thread takes one vector. The last axis of `space` counts vectors.
template <int RANK, int N, class Result, class Input> struct Map {
  IndexSpace<RANK> space;
  Result result;
  Input input;

  __device__ void run() const {
    const int64 n = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (n >= space.count) return;
    Index<RANK> index = space.locate(n);
    index.at[RANK - 1] *= N;
    result.store(index, input.template load<N>(index));
  }
};

// A map whose input is contiguous along the last axis but one. A block transposes a tile in shared
// memory, so that both its reads and its writes are coalesced. `space` counts tiles.
template <int RANK, int THREADS, class Result, class Input> struct Transpose {
  static constexpr int TILE = 32, ROWS = THREADS / TILE;
  IndexSpace<RANK> space;
  int64 rows, columns;
  Result result;
  Input input;

  __device__ void run() const {
    __shared__ Vector<typename Input::Item, 1> tile[TILE][TILE + 1];
    const Index<RANK> corner = space.locate(blockIdx.x);
    const int lane = threadIdx.x % TILE, first = threadIdx.x / TILE;
    Index<RANK> index = corner;
    const auto move_to = [&](int row, int column) {
      index.at[RANK - 2] = corner.at[RANK - 2] * TILE + row;
      index.at[RANK - 1] = corner.at[RANK - 1] * TILE + column;
      return index.at[RANK - 2] < rows && index.at[RANK - 1] < columns;
    };
#pragma unroll
    for (int k = 0; k < TILE; k += ROWS)
      if (move_to(lane, first + k)) tile[lane][first + k] = input.template load<1>(index);
    __syncthreads();
#pragma unroll
    for (int k = 0; k < TILE; k += ROWS)
      if (move_to(first + k, lane)) result.store(index, tile[first + k][lane]);
  }
};
