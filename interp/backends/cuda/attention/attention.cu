// softmax(q kᵀ scale + mask) v in one pass over the keys, with the scores never stored.
//
// A warp takes 16 queries, and holds its scores and accumulators as the tensor cores do (see
// `mma`). So the four lanes that share `lane / 4` share two rows. Float32 keeps that layout, and
// multiplies in full precision on the ordinary cores.
#include "thread_group.cuh"

// ROWS × WIDTH numbers in shared memory, padded with zeros to whole tiles and by 16 bytes more,
// which spreads the rows over the banks.
template <class T, int ROWS, int WIDTH> struct alignas(16) Tile {
  static constexpr int PADDED = (WIDTH + 15) / 16 * 16;
  T items[ROWS][PADDED + 16 / sizeof(T)];

  // Start to copy a matrix's rows from `first` on. Those from `end` on become zeros.
  template <int N, int THREADS, int RANK, Access ACCESS>
  __device__ void fill(const Tensor<T, RANK, ACCESS>& matrix, Index<RANK> index, int64 first,
                       int64 end) {
    index.at[RANK - 2] = first;
    index.at[RANK - 1] = 0;
    const int rows = Min(end - first, int64(ROWS));
#pragma unroll 4
    for (unsigned n = threadIdx.x; n < ROWS * PADDED / N; n += THREADS) {
      const int row = n / (PADDED / N), column = n % (PADDED / N) * N;
      const bool exists = row < rows && column < WIDTH;
      const int64 down = row * matrix.addresses.strides[RANK - 2];
      if constexpr (ACCESS == VECTORISED && N * sizeof(T) == 16)
        copy_chunk(&items[row][column], matrix.at(index) + down + column * sizeof(T), exists);
      else if (exists)
        vector<N>(row, column) = matrix.template load<N>(index, down + column * matrix.step());
      else
        vector<N>(row, column) = Vector<T, N>::of(T{});
    }
    commit_copies();
  }

  template <int N> __device__ Vector<T, N>& vector(int row, int column) {
    return *(Vector<T, N>*)&items[row][column];
  }
};

template <class Combine> __device__ float reduce_row(float value) {
  value = Combine::of(value, __shfl_xor_sync(~0u, value, 1));
  return Combine::of(value, __shfl_xor_sync(~0u, value, 2));
}

template <class T> __device__ bool is_finite(T x) { return fabs(widen(x)) < infinity(); }

// Which rows give zeros in place of NaN: those whose scores are all -∞, or all with NaN weights.
enum Zeroed { NO_ROWS, MASKED_ROWS, NAN_ROWS };

// Heads are read N numbers at a time. The operands from `mask` on are those of DotProductAttention,
// and each may be Nothing. Scores are rounded to `Score` after each step.
template <int THREADS, int KEYS, int KEY_SIZE, int VALUE_SIZE, int N, Zeroed ZEROED, bool CAPPED,
          int RANK, class Score, class Result, class Q, class K, class V, class Mask, class Visible,
          class Starts, class Ends, class Sinks>
struct Attention {
  using T = typename Q::Item;
  using Queries = Tile<T, THREADS / 2, KEY_SIZE>;
  using Keys = Tile<T, KEYS, KEY_SIZE>;
  using Values = Tile<T, KEYS, VALUE_SIZE>;
  static constexpr int SCORES = KEYS / 8, ACCS = Values::PADDED / 8;
  static constexpr bool ON_TENSOR_CORES = HAS_MMA && IS_NARROW<T>, BFLOAT = SAME<T, bfloat16>;
  static constexpr bool HAS_RANGES = !SAME<Starts, Nothing>;
  // Weights are scaled by 2 to this power, which keeps small ones out of float16's subnormals.
  static constexpr float BIAS = ON_TENSOR_CORES && !BFLOAT ? 14 : 0;

  struct Tiles {
    Queries queries;
    Keys keys;
    Values values;
  };

  // The online softmax of one of a lane's two queries, which reads the keys from `start` to `end`.
  struct Row {
    Index<RANK> index;
    int start, end;
    float maximum, total, rescale;

    __device__ bool reads(int key) const { return start <= key && key < end; }
    __device__ bool reads_all(int first) const { return start <= first && first <= end - KEYS; }
  };

  IndexSpace<RANK - 1> blocks;  // Its last axis counts blocks of queries.
  int64 query_count, key_count;
  double scale, softcap;
  Result result;
  Q q;
  K k;
  V v;
  Mask mask;
  Visible visible;
  Starts starts;
  Ends ends;
  Sinks sinks;

  __device__ static int lane() { return threadIdx.x % 32; }
  __device__ static int first_row() { return threadIdx.x / 32 * 16; }
  __device__ static int row() { return first_row() + lane() / 4; }
  __device__ static int column() { return threadIdx.x % 4 * 2; }

  // The values arrive while the scores are computed, and the next keys while values are summed.
  __device__ void run() const {
    Tiles& tiles = *(Tiles*)shared_memory();
    const Index<RANK> index = blocks.template locate<RANK>(blockIdx.x);
    const int64 top = index.at[RANK - 2] * (THREADS / 2);
    tiles.queries.template fill<N, THREADS>(q, index, top, query_count);
    Row rows[2] = {row_at(index, top + row()), row_at(index, top + row() + 8)};
    int first = 0, end = key_count;
    if constexpr (HAS_RANGES) {
      using Block = ThreadGroup<THREADS, THREADS, false>;
      first = Block::template reduce<Minimum>(Min(rows[0].start, rows[1].start)) / KEYS * KEYS;
      end = Block::template reduce<Maximum>(Max(rows[0].end, rows[1].end));
    }
    tiles.keys.template fill<N, THREADS>(k, index, first, end);
    float acc[ACCS][4] = {};
    for (; first < end; first += KEYS) {
      await_copies();
      __syncthreads();
      tiles.values.template fill<N, THREADS>(v, index, first, end);
      float scores[SCORES][4] = {};
      multiply(scores, tiles.queries, tiles.keys);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        adjust(scores, half, rows[half], first);
        exponentiate(scores, half, rows[half]);
      }
      await_copies();
      const bool reads_all = rows[0].reads_all(first) && rows[1].reads_all(first);
      const bool is_ragged = __syncthreads_or(!reads_all);
      if (first + KEYS < end) tiles.keys.template fill<N, THREADS>(k, index, first + KEYS, end);
      if (ON_TENSOR_CORES || (HAS_RANGES && is_ragged))
        add_non_finite(acc, scores, rows, tiles.values, first);
      accumulate(acc, scores, rows, tiles.values);
    }
    await_copies();
#pragma unroll
    for (int half = 0; half < 2; ++half)
      store(acc, half, rows[half], top + row() + 8 * half < query_count);
  }

  // Rows past the last query repeat it.
  __device__ Row row_at(Index<RANK> index, int64 query) const {
    index.at[RANK - 2] = Min(query, query_count - 1);
    Row made = {index, 0, int(key_count), -infinity(), 0, 0};
    if constexpr (HAS_RANGES) {
      made.start = Min(Max(starts.template load<1>(index)[0], 0ll), key_count);
      made.end = Min(Max(ends.template load<1>(index)[0], 0ll), key_count);
    }
    return made;
  }

  __device__ static void multiply(float (&scores)[SCORES][4], Queries& queries, Keys& keys) {
    if constexpr (ON_TENSOR_CORES) {
#pragma unroll
      for (int d = 0; d < Keys::PADDED; d += 16) {
        uint32 a[4], b[4];
        load_matrices<false>(a, &queries.items[first_row() + lane() % 16][d + lane() / 16 * 8]);
#pragma unroll
        for (int j = 0; j < SCORES; j += 2) {
          const int key = 8 * j + lane() % 8 + lane() / 16 * 8;
          load_matrices<false>(b, &keys.items[key][d + lane() / 8 % 2 * 8]);
          mma<BFLOAT>(scores[j], a, {b[0], b[1]});
          mma<BFLOAT>(scores[j + 1], a, {b[2], b[3]});
        }
      }
    } else {
#pragma unroll 2
      for (int d = 0; d < KEY_SIZE; d += 4) {
        const Vector<T, 4> a[2] = {queries.template vector<4>(row(), d),
                                   queries.template vector<4>(row() + 8, d)};
#pragma unroll
        for (int n = 0; n < 2 * SCORES; ++n) {
          const Vector<T, 4> b = keys.template vector<4>(n / 2 * 8 + column() + n % 2, d);
#pragma unroll
          for (int i = 0; i < 8; ++i) {
            float& score = scores[n / 2][i / 4 * 2 + n % 2];
            score = fma(widen(a[i / 4][i % 4]), widen(b[i % 4]), score);
          }
        }
      }
    }
  }

  __device__ static float rounded(float score) { return widen(as<Score>(score)); }

  // Scale, cap and mask the scores of one of a lane's two rows.
  __device__ void adjust(float (&scores)[SCORES][4], int half, const Row& row, int first) const {
    Index<RANK> index = row.index;
    const int own = index.at[RANK - 1] = first + column();
#pragma unroll
    for (int n = 0; n < 2 * SCORES; ++n) {
      const int key = n / 2 * 8 + n % 2;
      float& score = scores[n / 2][2 * half + n % 2];
      score = rounded(rounded(score) * float(scale));
      if constexpr (CAPPED) score = float(softcap) * tanh(score / float(softcap));
      if constexpr (!SAME<Visible, Nothing>) {
        if (own + key < row.end && !visible.template load<1>(index, key * visible.step())[0])
          score = 0;
      }
      if constexpr (!SAME<Mask, Nothing>) {
        if (own + key < row.end)
          score = rounded(score + widen(mask.template load<1>(index, key * mask.step())[0]));
      }
    }
    if (row.reads_all(first)) return;
#pragma unroll
    for (int n = 0; n < 2 * SCORES; ++n)
      if (!row.reads(own + n / 2 * 8 + n % 2)) scores[n / 2][2 * half + n % 2] = -infinity();
  }

  __device__ static float weight(float distance, float bias = BIAS) {
    return fast_exp2(fma(distance, 1.44269504f, bias));
  }

  // Raise a row's running maximum, set its rescale factor, and return what to subtract.
  __device__ static float update_maximum(Row& row, float maximum) {
    const float earlier = row.maximum;
    row.maximum = fmax(earlier, maximum);
    const float origin = row.maximum == -infinity() ? 0 : row.maximum;
    row.rescale = weight(earlier - origin, 0);
    return origin;
  }

  // Turn a row's scores into weights relative to its running maximum.
  __device__ static void exponentiate(float (&scores)[SCORES][4], int half, Row& row) {
    float maximum = -infinity();
#pragma unroll
    for (int n = 0; n < 2 * SCORES; ++n) maximum = fmax(maximum, scores[n / 2][2 * half + n % 2]);
    const float origin = update_maximum(row, reduce_row<Maximum>(maximum));
#pragma unroll
    for (int n = 0; n < 2 * SCORES; ++n) {
      float& score = scores[n / 2][2 * half + n % 2];
      score = weight(score - origin);
    }
  }

  // Each tile of keys is summed by itself and then added, so that long sums do not drift.
  __device__ static void accumulate(float (&acc)[ACCS][4], const float (&weights)[SCORES][4],
                                    Row (&rows)[2], Values& values) {
    float totals[2] = {};
    const auto add = [&](int e, const float (&part)[4]) {
#pragma unroll
      for (int i = 0; i < 4; ++i) acc[e][i] = fma(acc[e][i], rows[i / 2].rescale, part[i]);
    };
    if constexpr (ON_TENSOR_CORES) {
      // A weight goes in as the sum of several narrow numbers, which keep its precision.
      constexpr int TERMS = BFLOAT ? 3 : 2;
      uint32 a[SCORES / 2][TERMS][4], b[4];
#pragma unroll
      for (int n = 0; n < 2 * SCORES; ++n) {
        float rest[2] = {weights[n / 2][n % 2 * 2], weights[n / 2][n % 2 * 2 + 1]};
        totals[n % 2] += rest[0] + rest[1];
#pragma unroll
        for (int term = 0; term < TERMS; ++term) {
          const auto pair = bit_cast<Vector<T, 2>>(narrow_pair<BFLOAT>(rest[0], rest[1]));
          a[n / 4][term][n % 4] = bit_cast<uint32>(pair);
          rest[0] -= widen(pair[0]), rest[1] -= widen(pair[1]);
        }
      }
      totals[0] = reduce_row<Sum>(totals[0]), totals[1] = reduce_row<Sum>(totals[1]);
#pragma unroll
      for (int e = 0; e < ACCS; e += 2) {
        float parts[2][4] = {};
#pragma unroll
        for (int j = 0; j < SCORES / 2; ++j) {
          load_matrices<true>(b, &values.items[16 * j + lane() % 16][8 * e + lane() / 16 * 8]);
#pragma unroll
          for (int term = TERMS - 1; term >= 0; --term) {
            mma<BFLOAT>(parts[0], a[j][term], {b[0], b[1]});
            mma<BFLOAT>(parts[1], a[j][term], {b[2], b[3]});
          }
        }
        add(e, parts[0]);
        add(e + 1, parts[1]);
      }
    } else {
      constexpr int AT_ONCE = ACCS % 8 == 0 ? 8 : ACCS % 4 == 0 ? 4 : 2;
#pragma unroll
      for (int start = 0; start < ACCS; start += AT_ONCE) {
        float parts[AT_ONCE][4] = {};
#pragma unroll
        for (int key = 0; key < KEYS; ++key) {
          const float a[2] = {shared_weight(weights[key / 8][key % 2], key),
                              shared_weight(weights[key / 8][2 + key % 2], key)};
          if (start == 0) totals[0] += a[0], totals[1] += a[1];
#pragma unroll
          for (int e = 0; e < AT_ONCE; ++e) {
            const Vector<T, 2> b = values.template vector<2>(key, 8 * (start + e) + column());
#pragma unroll
            for (int i = 0; i < 4; ++i) parts[e][i] = fma(a[i / 2], widen(b[i % 2]), parts[e][i]);
          }
        }
#pragma unroll
        for (int e = 0; e < AT_ONCE; ++e) add(start + e, parts[e]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows[half].total = fma(rows[half].total, rows[half].rescale, totals[half]);
  }

  // Broadcast `own` from the lane of this row that holds `key`.
  __device__ static float shared_weight(float own, int key) {
    return __shfl_sync(~0u, own, lane() / 4 * 4 + key % 8 / 2);
  }

  // A NaN or an infinity would pass an unread key's weight of 0, and a weight's negative term would
  // flip an infinity's sign. So these go only to the rows that read them, and are cleared.
  __device__ static void add_non_finite(float (&acc)[ACCS][4], const float (&weights)[SCORES][4],
                                        Row (&rows)[2], Values& values, int first) {
    constexpr int VECTOR = 16 / sizeof(T), VECTORS = Values::PADDED / VECTOR;
    bool is_any = false;
    for (unsigned n = threadIdx.x; n < KEYS * VECTORS; n += THREADS) {
      const auto vector = values.template vector<VECTOR>(n / VECTORS, n % VECTORS * VECTOR);
#pragma unroll
      for (int i = 0; i < VECTOR; ++i) is_any |= !is_finite(vector[i]);
    }
    if (!__syncthreads_or(is_any)) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int n = 0; n < 2 * ACCS; ++n) acc[n / 2][2 * half + n % 2] *= rows[half].rescale;
      rows[half].total *= rows[half].rescale;
      rows[half].rescale = 1;
#pragma unroll 1
      for (int key = 0; key < KEYS; ++key) {
        float own = 0;
#pragma unroll
        for (int n = 0; n < 2 * SCORES; ++n)
          own = n == key / 8 * 2 + key % 2 ? weights[n / 2][2 * half + n % 2] : own;
        const float factor = shared_weight(own, key);
#pragma unroll
        for (int n = 0; n < 2 * ACCS; ++n) {
          const float value = widen(values.items[key][n / 2 * 8 + column() + n % 2]);
          if (!is_finite(value) && rows[half].reads(first + key))
            acc[n / 2][2 * half + n % 2] += factor * value;
        }
      }
    }
    __syncthreads();
#pragma unroll 1
    for (unsigned n = threadIdx.x; n < KEYS * VALUE_SIZE; n += THREADS)
      if (T& value = values.items[n / VALUE_SIZE][n % VALUE_SIZE]; !is_finite(value)) value = T{};
    __syncthreads();
  }

  __device__ void store(const float (&acc)[ACCS][4], int half, Row& row, bool exists) const {
    if (!exists) return;
    row.rescale = 1;
    if constexpr (!SAME<Sinks, Nothing>) {
      const float sink = widen(sinks.template load<1>(row.index)[0]);
      const float origin = update_maximum(row, sink);
      row.total = fma(row.total, row.rescale, weight(sink - origin));
    }
    const bool is_zeroed =
        ZEROED == NAN_ROWS ? !(row.total > 0) : ZEROED == MASKED_ROWS && row.total == 0;
    constexpr int STORED = N > 1 ? 2 : 1;
    Index<RANK> index = row.index;
#pragma unroll
    for (int n = 0; n < 2 * ACCS; n += STORED) {
      Vector<T, STORED> y;
#pragma unroll
      for (int i = 0; i < STORED; ++i)
        y[i] = as<T>(is_zeroed ? 0 : acc[n / 2][2 * half + n % 2 + i] * row.rescale / row.total);
      index.at[RANK - 1] = n / 2 * 8 + column() + n % 2;
      if (index.at[RANK - 1] < VALUE_SIZE) result.store(index, y);
    }
  }
};
