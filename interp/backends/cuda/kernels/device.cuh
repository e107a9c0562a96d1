// All that kernels ask of the hardware, beyond CUDA's own built-ins. No toolkit header is needed.
// The tests that run kernels on the host define the guard, and supply the same names.
#ifndef INTERP_DEVICE
#define INTERP_DEVICE

constexpr bool HAS_MMA = __CUDA_ARCH__ >= 800;

// Every access to global memory goes through these three. Addresses arrive as integers, so the
// compiler has to be told that none is of shared memory.
template <class T> __device__ T* in_global_memory(const void* address) {
  return (T*)__cvta_global_to_generic((unsigned long long)address);
}
template <class T> __device__ T read(const void* address) { return *in_global_memory<T>(address); }
template <class T> __device__ void write(void* address, const T& value) {
  *in_global_memory<T>(address) = value;
}

// From Hopper on, a kernel starts while the one before it still runs (programmatic dependent
// launch). It must call this before it touches global memory, which lets the next one start too.
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Bring 128 bytes into the L2 cache.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Count a block in, and tell whether it is the last of `count`, which sets the counter to 0 again.
// That one sees all that the others wrote before their last barrier.
__device__ inline bool arrives_last(unsigned* counter, unsigned count) {
  unsigned earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier) : "l"(counter), "r"(count - 1) : "memory");
  return earlier == count - 1;
}

// The bytes that the launch asked for.
__device__ inline char* shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Start to copy 16 bytes to shared memory, or zeros if they do not exist.
__device__ inline void copy_chunk(void* to, const void* from, bool exists) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               ::"r"(shared_address(to)), "l"(from), "r"(exists ? 16 : 0) : "memory");
#else
  *(int4*)to = exists ? read<int4>(from) : int4{};
#endif
}

// Close a group of this thread's copies.
__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Wait for all groups but the latest PENDING.
template <int PENDING, bool FOR_WGMMA> __device__ void await_copies() {
  if constexpr (HAS_MMA) asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
  if constexpr (FOR_WGMMA) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short half_bits(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ inline unsigned short half_bits(double value) {
  unsigned short bits;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(value));
  return bits;
}

// Two numbers as float16 or bfloat16, the first in the low bits.
template <bool BFLOAT> __device__ unsigned narrow_pair(float first, float second) {
  unsigned bits;
  if constexpr (BFLOAT) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
  return bits;
}

// 2 to the power of x, within 2 units in the last place. Subnormal results become 0.
__device__ inline float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// A warp loads four matrices of 8 × 8 narrow floats from shared memory, each lane naming one row.
// A lane gets of each the pair at row lane / 4 and column 2 (lane % 4), or at its transpose.
template <bool TRANSPOSED> __device__ void load_matrices(unsigned (&pairs)[4], const void* row) {
#define LOAD(OPTION)                                                                       \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" OPTION ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])            \
               : "r"(shared_address(row)) : "memory")
  if constexpr (TRANSPOSED) LOAD(".trans");
  else LOAD("");
#undef LOAD
}

// A warp adds the product of a [16, 16] and b [16, 8] to c, on the tensor cores. With
// g = lane / 4 and t = lane % 4, a lane holds these pairs, the first of each in the low bits:
//   a: rows g, g + 8, g, g + 8 at columns 2t, 2t, 2t + 8, 2t + 8, and the next column
//   b: column g at rows 2t, 2t + 8, and the next row
//   c: rows g, g + 8 at column 2t and the next, one number each
template <bool BFLOAT>
__device__ void mma(float (&c)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
#define MMA(TYPE)                                                          \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 " \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])            \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if constexpr (BFLOAT) MMA("bf16");
  else MMA("f16");
#undef MMA
}

// Four warps start to add a [64, 64] times the transpose of b [2 COUNT, 64] to c, on Hopper's tensor
// cores. Both lie in shared memory, in swizzled lines of 128 bytes. Each warp has 16 rows of the
// result, and every four numbers of c are 8 columns of them, as for `mma`.
template <bool BFLOAT, int COUNT>
__device__ void start_wgmma(float (&c)[COUNT], const void* a, const void* b) {
#define C4(n) "+f"(c[n]), "+f"(c[n + 1]), "+f"(c[n + 2]), "+f"(c[n + 3])
#define C16(n) C4(n), C4(n + 4), C4(n + 8), C4(n + 12)
#define FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FIRST_32 FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23" \
                          ", %24, %25, %26, %27, %28, %29, %30, %31"
#define FIRST_64 FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42" \
                          ", %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53" \
                          ", %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TYPED(TYPE, N, SUMS, OPERANDS, ...)                                              \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE " {" SUMS \
               "}, " OPERANDS ", 1, 1, 1, 0, 0;"                                         \
               : __VA_ARGS__ : "l"(layout | (left + step)), "l"(layout | (right + step)) : "memory")
#define WGMMA(...)                                    \
  {                                                   \
    if constexpr (BFLOAT) TYPED("bf16", __VA_ARGS__); \
    else TYPED("f16", __VA_ARGS__);                   \
  }
  // A descriptor counts in 16 bytes. This part says: the 128-byte swizzle, and 8 lines per 1024.
  constexpr unsigned long long layout = 1ull << 62 | 64ull << 32 | 1 << 16;
  const unsigned left = shared_address(a) / 16 % 0x4000, right = shared_address(b) / 16 % 0x4000;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 8; step += 2) {
    if constexpr (COUNT == 16) WGMMA(32, FIRST_16, "%16, %17", C16(0))
    if constexpr (COUNT == 32) WGMMA(64, FIRST_32, "%32, %33", C16(0), C16(16))
    if constexpr (COUNT == 64) WGMMA(128, FIRST_64, "%64, %65", C16(0), C16(16), C16(32), C16(48))
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Wait for it. Naming the sums keeps the compiler from reading them any sooner.
template <int COUNT> __device__ void finish_wgmma(float (&c)[COUNT]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int n = 0; n < COUNT; ++n) asm volatile("" : "+f"(c[n])::"memory");
}

#endif
