// A group of threads that work on one row of a tensor together.
#pragma once
#include "functions.cuh"

// A block holds THREADS / LANES groups. Neighbouring threads are of one group, or with ACROSS of
// neighbouring groups, for rows that lie side by side in memory.
template <int THREADS, int LANES_, bool ACROSS> struct ThreadGroup {
  static constexpr int LANES = LANES_, GROUPS = THREADS / LANES;

  __device__ static int lane() { return ACROSS ? threadIdx.x / GROUPS : threadIdx.x % LANES; }

  __device__ static int64 number() {
    return int64(blockIdx.x) * GROUPS + (ACROSS ? threadIdx.x % GROUPS : threadIdx.x / LANES);
  }

  // Reduce the lanes' values, and give each lane the result. The whole block must call it.
  template <class Combine, class T> __device__ static T reduce(T value) {
    constexpr int IN_WARP = ACROSS ? 1 : LANES < 32 ? LANES : 32;
#pragma unroll
    for (int distance = IN_WARP / 2; distance > 0; distance /= 2)
      value = Combine::of(value, __shfl_xor_sync(~0u, value, distance));
    if constexpr (LANES > IN_WARP) {
      __shared__ T parts[THREADS];
      constexpr int PITCH = ACROSS ? GROUPS : 1;
      __syncthreads();  // An earlier call may still be reading.
      parts[threadIdx.x] = value;
      __syncthreads();
      const T* own = parts + (threadIdx.x - lane() * PITCH);
      value = own[0];
#pragma unroll
      for (int other = IN_WARP; other < LANES; other += IN_WARP)
        value = Combine::of(value, own[other * PITCH]);
    }
    return value;
  }
};
