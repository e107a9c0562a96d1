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

#endif
