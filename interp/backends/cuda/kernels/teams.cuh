// Threads that work on one line of a tensor together.
#pragma once
#include "functions.cuh"

// A block holds THREADS / LANES teams. Neighbouring threads are of one team, or with ACROSS of
// neighbouring teams, for lines that lie side by side in memory.
template <int THREADS, int LANES_, bool ACROSS> struct Team {
  static constexpr int LANES = LANES_, TEAMS = THREADS / LANES;

  __device__ static int lane() { return ACROSS ? threadIdx.x / TEAMS : threadIdx.x % LANES; }

  __device__ static int64 number() {
    return int64(blockIdx.x) * TEAMS + (ACROSS ? threadIdx.x % TEAMS : threadIdx.x / LANES);
  }

  // Gives each lane the combination of all lanes' values. The whole block must call it.
  template <class Combine, class T> __device__ static T combined(T value) {
    constexpr int IN_WARP = ACROSS ? 1 : LANES < 32 ? LANES : 32;
#pragma unroll
    for (int distance = IN_WARP / 2; distance > 0; distance /= 2)
      value = Combine::of(value, __shfl_xor_sync(~0u, value, distance));
    if constexpr (LANES > IN_WARP) {
      __shared__ T parts[THREADS];
      constexpr int PITCH = ACROSS ? TEAMS : 1;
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
