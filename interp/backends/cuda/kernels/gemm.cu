// Matrix products and 2-D convolutions as one implicit GEMM, with any formula as the epilogue.
//
// A block computes a ROWS × COLUMNS tile of the result. Both operands have K adjacent in memory, and
// are counted in chunks of 16 bytes. A step copies 8 chunks of each of the tile's rows and columns
// into a stage of shared memory, while an earlier stage is multiplied.
#pragma once
#include "functions.cuh"

constexpr int CHUNK = 16, CHUNKS = 8, LINE = CHUNK * CHUNKS;

// Where a chunk lies in a stage. This is the 128-byte swizzle, which avoids bank conflicts.
__device__ inline int swizzled(int line, int chunk) {
  return line * LINE + (chunk ^ line % 8) * CHUNK;
}

// The left operand: a row for each window of an image whose channels are last, which holds the
// channels of each tap. A matrix is an image with windows of one tap. Distances are in chunks.
struct Windows {
  struct Axis { int64 size, pitch, stride, dilation, before; };
  // A window's corner, or a chunk's distance from it. The offset may wrap around on the way.
  struct alignas(16) Place { uint32 offset, y, x, unused; };

  int64 address, image_pitch;
  Axis down, across;
  Space<3> windows, taps;  // [images, y, x] and [y, x, chunks of channels]

  __device__ Place moved(uint32 offset, uint32 y, uint32 x) const {
    return {offset + y * uint32(down.pitch) + x * uint32(across.pitch), y, x};
  }

  __device__ Place corner(int64 row) const {
    const Index<3> window = windows.locate(row);
    return moved(window.at[0] * image_pitch, window.at[1] * down.stride - down.before,
                 window.at[2] * across.stride - across.before);
  }

  __device__ Place tap(uint32 chunk) const {
    const uint32 channel = taps.extents[2].short_remainder(chunk);
    const uint32 x = taps.extents[1].short_remainder(chunk);
    return moved(channel, chunk * uint32(down.dilation), x * uint32(across.dilation));
  }

  __device__ bool holds(const Place& corner, const Place& tap) const {
    return corner.y + tap.y < uint32(down.size) && corner.x + tap.x < uint32(across.size);
  }
};

// Narrow floats on Hopper's tensor cores. Each 128 threads take 64 rows, in the layout of `wgmma`.
template <class T, int THREADS, int ROWS, int COLUMNS> struct TensorCores {
  static_assert(THREADS == 2 * ROWS);
  float sums[COLUMNS / 2] = {};

  __device__ void start(const char* left, const char* right) {
    start_wgmma<SAME<T, bfloat16>>(sums, left + threadIdx.x / 128 * 64 * LINE, right);
  }
  __device__ void finish(const char*, const char*) { finish_wgmma(sums); }

  template <int PITCH> __device__ void store(float* tile) const {
    tile += (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * PITCH + threadIdx.x % 4 * 2;
#pragma unroll
    for (int n = 0; n < COLUMNS / 2; n += 2)
      *(Pack<float, 2>*)&tile[n / 2 % 2 * 8 * PITCH + n / 4 * 8] = {sums[n], sums[n + 1]};
  }
};

// Float32 in full precision. A warp's lanes stand in 4 rows of 8, in the order in which shared
// memory serves two lanes with one read, and each takes every 4th row and every 8th column.
template <class T, int THREADS, int ROWS, int COLUMNS> struct FmaCores {
  static constexpr int COUNT = ROWS * COLUMNS / THREADS;
  static constexpr int WIDTH = COLUMNS < 64 || COUNT < 32 ? 4 : 8, HEIGHT = COUNT / WIDTH;
  static constexpr int WARPS_ACROSS = COLUMNS / (8 * WIDTH);
  float sums[COUNT] = {};

  __device__ static int row() {
    return threadIdx.x / 32 / WARPS_ACROSS * 4 * HEIGHT + threadIdx.x % 2 + threadIdx.x / 16 % 2 * 2;
  }
  __device__ static int column() {
    return threadIdx.x / 32 % WARPS_ACROSS * 8 * WIDTH + threadIdx.x / 2 % 8;
  }

  __device__ void start(const char*, const char*) {}

  __device__ void finish(const char* left, const char* right) {
    using Chunk = Pack<float, 4>;
#pragma unroll 2
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
      const char* rows[2] = {left + swizzled(row(), chunk), left + swizzled(row() + 4, chunk)};
      const char* columns = right + swizzled(column(), chunk);
      Chunk b[WIDTH];
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) b[j] = *(const Chunk*)(columns + j * 8 * LINE);
#pragma unroll
      for (int i = 0; i < HEIGHT; ++i) {
        const Chunk a = *(const Chunk*)(rows[i % 2] + i / 2 * 8 * LINE);
#pragma unroll
        for (int n = 0; n < 4 * WIDTH; ++n) {
          float& sum = sums[i * WIDTH + n % WIDTH];
          sum = fma(a[n / WIDTH], b[n % WIDTH][n / WIDTH], sum);
        }
      }
    }
  }

  template <int PITCH> __device__ void store(float* tile) const {
    tile += row() * PITCH + column();
#pragma unroll
    for (int n = 0; n < COUNT; ++n) tile[n / WIDTH * 4 * PITCH + n % WIDTH * 8] = sums[n];
  }
};

// The index that a GEMM gives to its epilogue, and the source through which that reads the sums.
template <int RANK> struct IndexOfSums : Index<RANK> {
  const float* sums;
};

template <int RANK> struct Sums {
  using Item = float;
  int64 unused;

  template <int N> __device__ Pack<float, N> load(const Index<RANK>& index) const {
    return *(const Pack<float, N>*)static_cast<const IndexOfSums<RANK>&>(index).sums;
  }
};

// The result has RANK axes, of which the last counts the columns. It is stored N items at a time.
template <class T, int THREADS, int ROWS, int COLUMNS, int STAGES, int RANK, int N, class Result,
          class Epilogue>
struct Gemm {
  using Cores = Either<IS_NARROW<T>, TensorCores<T, THREADS, ROWS, COLUMNS>,
                       FmaCores<T, THREADS, ROWS, COLUMNS>>;
  using Place = Windows::Place;
  static constexpr int STAGE = (ROWS + COLUMNS) * LINE, PITCH = COLUMNS + 8;
  static constexpr int CORNERS = 2048;  // The bytes before the stages, a multiple of 8 lines.
  static constexpr int LINES_AT_ONCE = THREADS / CHUNKS, COUNT = ROWS * COLUMNS / THREADS;
  static_assert(ROWS * sizeof(Place) <= CORNERS && ROWS <= THREADS);

  Space<3> blocks;  // [tiles down, tiles across, splits of K]
  int64 steps_per_split;
  Windows left;
  int64 right, columns;
  Space<RANK - 1> rows;
  Result result;
  Epilogue epilogue;
  uint32* arrivals;  // For each tile, how many splits are done. They are 0 between launches.
  char* workspace;

  __device__ void run() const {
    const Index<3> block = blocks.locate(blockIdx.x);
    const int64 top = block.at[0] * ROWS;
    const int first_column = block.at[1] * COLUMNS, first = block.at[2] * steps_per_split;
    const int steps = Min(int(steps_per_split), (depth() + CHUNKS - 1) / CHUNKS - first);
    if (threadIdx.x < ROWS) corners()[threadIdx.x] = left.corner(Min(top + threadIdx.x, last_row()));
    if (block.at[0] == 0) prefetch_right(first_column, first, steps);
    __syncthreads();
    await_earlier_kernels();

    Cores cores;
    const auto fetch = [&](int step, int slot) {
      if (step < steps) fill(stage(slot), first_column, (first + step) * CHUNKS);
      commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < STAGES - 1; ++step) fetch(step, step);
#pragma unroll 1
    for (int step = 0, slot = 0, spare = STAGES - 1; step < steps; ++step) {
      await_copies<STAGES - 2, IS_NARROW<T>>();
      __syncthreads();
      cores.start(stage(slot), stage(slot) + ROWS * LINE);
      fetch(step + STAGES - 1, spare);
      cores.finish(stage(slot), stage(slot) + ROWS * LINE);
      spare = slot;
      slot = slot + 1 < STAGES ? slot + 1 : 0;
    }
    if (splits() > 1 && !add_splits(cores.sums, block)) return;
    __syncthreads();
    cores.template store<PITCH>((float*)stage(0));
    __syncthreads();
    store(top, first_column);
  }

  __device__ int depth() const { return left.taps.count; }
  __device__ int splits() const { return blocks.extents[2].size; }
  __device__ int64 last_row() const { return rows.count - 1; }
  __device__ static Place* corners() { return (Place*)shared_memory(); }
  __device__ static char* stage(int slot) { return shared_memory() + CORNERS + slot * STAGE; }

  __device__ const char* right_chunk(int column, int chunk) const {
    return (const char*)right + uint64(uint32(Min(column, int(columns) - 1) * depth() + chunk)) * CHUNK;
  }

  // Weights come into the L2 cache while the kernel before this one is still running.
  __device__ void prefetch_right(int first_column, int first, int steps) const {
#pragma unroll 1
    for (int n = threadIdx.x; n < steps * COLUMNS; n += THREADS)
      prefetch(right_chunk(first_column + n % COLUMNS, (first + n / COLUMNS) * CHUNKS));
  }

  // Padding and what lies past K are zeros. Lines past the result's edge repeat its last.
  __device__ void fill(char* stage, int first_column, int first_chunk) const {
    const int line = threadIdx.x / CHUNKS, chunk = first_chunk + threadIdx.x % CHUNKS;
    const Place tap = left.tap(chunk);
    stage += swizzled(line, threadIdx.x % CHUNKS);
    Place places[ROWS / LINES_AT_ONCE];
#pragma unroll
    for (int n = 0; n < ROWS; n += LINES_AT_ONCE) places[n / LINES_AT_ONCE] = corners()[line + n];
#pragma unroll
    for (int n = 0; n < ROWS; n += LINES_AT_ONCE) {
      const Place corner = places[n / LINES_AT_ONCE];
      const char* from = (const char*)left.address + uint64(corner.offset + tap.offset) * CHUNK;
      copy_chunk(stage + n * LINE, from, chunk < depth() && left.holds(corner, tap));
    }
#pragma unroll
    for (int n = 0; n < COLUMNS; n += LINES_AT_ONCE)
      copy_chunk(stage + (ROWS + n) * LINE, right_chunk(first_column + line + n, chunk),
                 chunk < depth());
  }

  // Split-K. The block that finishes last adds up all parts, always in the same order, and goes on.
  __device__ bool add_splits(float (&sums)[COUNT], const Index<3>& block) const {
    using Part = Pack<float, 4>;
    constexpr int PARTS = COUNT / 4;
    const int tile = block.at[0] * blocks.extents[1].size + block.at[1];
    Part* parts = (Part*)workspace + tile * splits() * PARTS * THREADS + threadIdx.x;
#pragma unroll
    for (int n = 0; n < PARTS; ++n)
      write(parts + (int(block.at[2]) * PARTS + n) * THREADS,
            Part{sums[4 * n], sums[4 * n + 1], sums[4 * n + 2], sums[4 * n + 3]});
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && arrives_last(arrivals + tile, splits()))) return false;
#pragma unroll
    for (int n = 0; n < COUNT; ++n) sums[n] = 0;
#pragma unroll(COUNT < 64 ? 64 / COUNT : 1)
    for (int split = 0; split < splits(); ++split) {
#pragma unroll
      for (int n = 0; n < PARTS; ++n) {
        const Part part = read<Part>(parts + (split * PARTS + n) * THREADS);
#pragma unroll
        for (int k = 0; k < 4; ++k) sums[4 * n + k] += part[k];
      }
    }
    return true;
  }

  // Several packs are computed before any is stored, so that their loads overlap. For that none
  // may be skipped, so those past the result's edge repeat the thread's first, and are dropped.
  __device__ void store(int64 top, int first_column) const {
    constexpr int ACROSS = COLUMNS / N, DOWN = THREADS / ACROSS, TURNS = ROWS / DOWN;
    constexpr int AT_ONCE = TURNS < 8 ? TURNS : 8;
    const int column = first_column + threadIdx.x % ACROSS * N;
    const int last = Min(last_row() - top, int64(ROWS));
    if (column >= columns) return;
    const auto index_of = [&](int row) {
      IndexOfSums<RANK> index = {rows.template locate<RANK>(top + row)};
      index.at[RANK - 1] = column;
      index.sums = (const float*)stage(0) + row * PITCH + (column - first_column);
      return index;
    };
#pragma unroll 1
    for (int row = threadIdx.x / ACROSS; row < ROWS && row <= last; row += AT_ONCE * DOWN) {
      Pack<typename Result::Item, N> packs[AT_ONCE];
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n)
        packs[n] = epilogue.template load<N>(index_of(row + n * DOWN <= last ? row + n * DOWN : row));
#pragma unroll
      for (int n = 0; n < AT_ONCE; ++n)
        if (row + n * DOWN <= last) result.store(index_of(row + n * DOWN), packs[n]);
    }
  }
};

template <class T, int THREADS, int ROWS, int COLUMNS, int STAGES, int RANK, int N, class R, class E>
constexpr bool AWAITS_BY_ITSELF<Gemm<T, THREADS, ROWS, COLUMNS, STAGES, RANK, N, R, E>> = true;
