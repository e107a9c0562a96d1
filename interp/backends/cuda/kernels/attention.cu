// softmax(q kᵀ scale + mask) v in one pass over the keys, with the scores never stored.
//
// A warp takes 16 queries, and holds its scores and sums as the tensor cores do (see `mma`). So the
// four lanes that share `lane / 4` share two rows. Float32 keeps that layout, and multiplies in
// full precision on the ordinary cores.
#pragma once
#include "functions.cuh"

// ROWS × WIDTH numbers in shared memory, padded with zeros to whole tiles and by 16 bytes more,
// which spreads the rows over the banks.
template <class T, int ROWS, int WIDTH> struct alignas(16) Tile {
  static constexpr int PADDED = (WIDTH + 15) / 16 * 16;
  T items[ROWS][PADDED + 16 / sizeof(T)];

  // From the rows of a matrix that begin at `first`, of which there are `count` in all.
  template <int N, int THREADS, int RANK, class Matrix>
  __device__ void fill(const Matrix& matrix, Index<RANK> index, int64 first, int64 count) {
#pragma unroll 4
    for (int n = threadIdx.x; n < ROWS * PADDED / N; n += THREADS) {
      const int row = n / (PADDED / N), column = n % (PADDED / N) * N;
      index.at[RANK - 2] = first + row;
      index.at[RANK - 1] = column;
      const bool exists = first + row < count && column < WIDTH;
      pack<N>(row, column) = exists ? matrix.template load<N>(index) : Pack<T, N>::of(T{});
    }
  }

  template <int N> __device__ Pack<T, N>& pack(int row, int column) {
    return *(Pack<T, N>*)&items[row][column];
  }

  __device__ uint32 pair(int row, int column) { return same_bits<uint32>(pack<2>(row, column)); }

  __device__ uint32 upright_pair(int row, int column) const {
    return items[row][column].bits | uint32(items[row + 1][column].bits) << 16;
  }
};

template <class Combine> __device__ float over_row(float value) {
  value = Combine::of(value, __shfl_xor_sync(~0u, value, 1));
  return Combine::of(value, __shfl_xor_sync(~0u, value, 2));
}

// Which rows give zeros in place of NaN: those whose scores are all -∞, or all with NaN weights.
enum Zeroed { NO_ROWS, MASKED_ROWS, NAN_ROWS };

// Queries and keys have DEPTH numbers and values WIDTH, which are read N at a time.
template <int THREADS, int KEYS, int DEPTH, int WIDTH, int N, Zeroed ZEROED, int RANK,
          class Result, class Q, class K, class V, class Mask, class Visible>
struct Attention {
  using T = typename Q::Item;
  static constexpr int QUERIES = THREADS / 2, SCORES = KEYS / 8, SUMS = (WIDTH + 7) / 8;
  static constexpr bool ON_TENSOR_CORES = HAS_MMA && IS_NARROW<T>;
  using Queries = Tile<T, QUERIES, DEPTH>;
  using Keys = Tile<T, KEYS, DEPTH>;
  using Values = Tile<T, KEYS, WIDTH>;

  Space<RANK - 1> blocks;  // Its last axis counts blocks of queries.
  int64 query_count, key_count;
  double scale;
  Result result;
  Q q;
  K k;
  V v;
  Mask mask;
  Visible visible;  // A score where it is false counts as 0, before the mask is added.

  __device__ static int group() { return threadIdx.x % 32 / 4; }
  __device__ static int row() { return threadIdx.x / 32 * 16 + group(); }
  __device__ static int column() { return threadIdx.x % 4 * 2; }

  __device__ void run() const {
    __shared__ Queries queries;
    __shared__ Keys keys;
    __shared__ Values values;
    Index<RANK> index = blocks.template locate<RANK>(blockIdx.x);
    const int64 top = index.at[RANK - 2] * QUERIES;
    queries.template fill<N, THREADS>(q, index, top, query_count);
    index.at[RANK - 2] = top + row();
    float sums[SUMS][4] = {}, peaks[2] = {-infinity(), -infinity()}, totals[2] = {};
    for (int64 first = 0; first < key_count; first += KEYS) {
      __syncthreads();
      keys.template fill<N, THREADS>(k, index, first, key_count);
      values.template fill<N, THREADS>(v, index, first, key_count);
      __syncthreads();
      float scores[SCORES][4] = {};
      multiply(scores, queries, keys);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        adjust(scores, half, index, first);
        weigh(scores, sums, half, peaks[half], totals[half]);
      }
      mix(sums, scores, values);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) store(sums, half, index, over_row<Sum>(totals[half]));
  }

  __device__ static void multiply(float (&scores)[SCORES][4], Queries& queries, Keys& keys) {
    if constexpr (ON_TENSOR_CORES) {
#pragma unroll
      for (int step = 0; step < Keys::PADDED; step += 16) {
        const int d = step + column();
        const uint32 a[4] = {queries.pair(row(), d), queries.pair(row() + 8, d),
                             queries.pair(row(), d + 8), queries.pair(row() + 8, d + 8)};
#pragma unroll
        for (int j = 0; j < SCORES; ++j) {
          const uint32 b[2] = {keys.pair(8 * j + group(), d), keys.pair(8 * j + group(), d + 8)};
          mma<SAME<T, bfloat16>>(scores[j], a, b);
        }
      }
    } else {
#pragma unroll 2
      for (int d = 0; d < DEPTH; d += 4) {
        const Pack<T, 4> a[2] = {queries.template pack<4>(row(), d),
                                 queries.template pack<4>(row() + 8, d)};
#pragma unroll
        for (int n = 0; n < 2 * SCORES; ++n) {
          const Pack<T, 4> b = keys.template pack<4>(n / 2 * 8 + column() + n % 2, d);
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            float& score = scores[n / 2][i / 4 * 2 + n % 2];
            score = fma(widen(a[i / 4][i % 4]), widen(b[i % 4]), score);
          }
        }
      }
    }
  }

  // Scale and mask the scores of one of a lane's two rows.
  __device__ void adjust(float (&scores)[SCORES][4], int half, Index<RANK> index,
                         int64 first) const {
    index.at[RANK - 2] = Min(index.at[RANK - 2] + 8 * half, query_count - 1);
    index.at[RANK - 1] = first + column();
    const int left = Min(key_count - first, int64(KEYS)) - column();
#pragma unroll
    for (int n = 0; n < 2 * SCORES; ++n) {
      const int key = n / 2 * 8 + n % 2;
      float& score = scores[n / 2][2 * half + n % 2];
      score = key < left ? score * float(scale) : -infinity();
      if constexpr (!SAME<Visible, Nothing>) {
        if (key < left && !visible.template load<1>(index, key * visible.step())[0]) score = 0;
      }
      if constexpr (!SAME<Mask, Nothing>) {
        if (key < left) score += widen(mask.template load<1>(index, key * mask.step())[0]);
      }
    }
  }

  // Turn a row's scores into weights relative to its greatest so far, and rescale what came before.
  __device__ static void weigh(float (&scores)[SCORES][4], float (&sums)[SUMS][4], int half,
                               float& peak, float& total) {
    const float earlier = peak;
#pragma unroll
    for (int n = 0; n < 2 * SCORES; ++n) peak = fmax(peak, scores[n / 2][2 * half + n % 2]);
    peak = over_row<Greatest>(peak);
    const float origin = peak == -infinity() ? 0 : peak, decay = exp(earlier - origin);
    total *= decay;
#pragma unroll
    for (int n = 0; n < 2 * SUMS; ++n) sums[n / 2][2 * half + n % 2] *= decay;
#pragma unroll
    for (int n = 0; n < 2 * SCORES; ++n) {
      float& score = scores[n / 2][2 * half + n % 2];
      total += score = exp(score - origin);
    }
  }

  __device__ static void mix(float (&sums)[SUMS][4], const float (&weights)[SCORES][4],
                             Values& values) {
    if constexpr (ON_TENSOR_CORES) {
#pragma unroll
      for (int j = 0; j < SCORES; j += 2) {
        // A weight goes in as two narrow numbers, so that it keeps nearly all of its precision.
        uint32 high[4], low[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float a = weights[j + i / 2][i % 2 * 2], b = weights[j + i / 2][i % 2 * 2 + 1];
          const Pack<T, 2> rounded = {as<T>(a), as<T>(b)};
          const Pack<T, 2> rest = {as<T>(a - widen(rounded[0])), as<T>(b - widen(rounded[1]))};
          high[i] = same_bits<uint32>(rounded);
          low[i] = same_bits<uint32>(rest);
        }
#pragma unroll
        for (int e = 0; e < SUMS; ++e) {
          const uint32 b[2] = {values.upright_pair(8 * j + column(), 8 * e + group()),
                               values.upright_pair(8 * j + column() + 8, 8 * e + group())};
          mma<SAME<T, bfloat16>>(sums[e], high, b);
          mma<SAME<T, bfloat16>>(sums[e], low, b);
        }
      }
    } else {
#pragma unroll
      for (int key = 0; key < KEYS; ++key) {
        const int holder = 4 * group() + key % 8 / 2;
        const float a[2] = {__shfl_sync(~0u, weights[key / 8][key % 2], holder),
                            __shfl_sync(~0u, weights[key / 8][2 + key % 2], holder)};
#pragma unroll
        for (int e = 0; e < SUMS; ++e) {
          const Pack<T, 2> b = values.template pack<2>(key, 8 * e + column());
#pragma unroll
          for (int i = 0; i < 4; ++i) sums[e][i] = fma(a[i / 2], widen(b[i % 2]), sums[e][i]);
        }
      }
    }
  }

  __device__ void store(const float (&sums)[SUMS][4], int half, Index<RANK> index,
                        float total) const {
    index.at[RANK - 2] += 8 * half;
    if (index.at[RANK - 2] >= query_count) return;
    const bool is_zeroed = ZEROED == NAN_ROWS ? !(total > 0) : ZEROED == MASKED_ROWS && total == 0;
    const float factor = 1 / total;
    constexpr int STORED = N > 1 ? 2 : 1;
#pragma unroll
    for (int n = 0; n < 2 * SUMS; n += STORED) {
      Pack<T, STORED> pack;
#pragma unroll
      for (int i = 0; i < STORED; ++i)
        pack[i] = as<T>(is_zeroed ? 0 : sums[n / 2][2 * half + n % 2 + i] * factor);
      index.at[RANK - 1] = n / 2 * 8 + column() + n % 2;
      if (index.at[RANK - 1] < WIDTH) result.store(index, pack);
    }
  }
};
