// Element types, under NumPy's names, and conversions by the rules of ONNX's Cast.
#pragma once
#include "device.cuh"

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class T> constexpr bool IS_NARROW = SAME<T, float16> || SAME<T, bfloat16>;
template <class T> constexpr bool IS_FLOAT = IS_NARROW<T> || SAME<T, float> || SAME<T, double>;

template <bool FIRST, class A, class B> struct Choice { using Type = A; };
template <class A, class B> struct Choice<false, A, B> { using Type = B; };
template <bool FIRST, class A, class B> using Conditional = typename Choice<FIRST, A, B>::Type;

// The type for arithmetic on a T, and the type in which many are summed.
template <class T> using Wide = Conditional<IS_NARROW<T>, float, T>;
template <class T> using Total = Conditional<IS_FLOAT<T> || SAME<T, uint64>, Wide<T>, int64>;

template <class To, class From> __device__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T> __device__ Wide<T> widen(T x) {
  if constexpr (SAME<T, float16>) return half_to_float(x.bits);
  else if constexpr (SAME<T, bfloat16>) return bit_cast<float>(uint32(x.bits) << 16);
  else return x;
}

__device__ inline float infinity() { return bit_cast<float>(0x7f800000u); }

__device__ inline uint16 bfloat_bits(float x) {
  const uint32 bits = bit_cast<uint32>(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// A float as an integer. NaN gives 0. The rest saturates at 64 bits, and then wraps.
template <class To, class From> __device__ To truncated(From x) {
  if constexpr (SAME<To, uint64>) return x >= From(0x1p64) ? ~0ull : x > 0 ? uint64(x) : 0;
  else if (x >= From(0x1p63)) return To(~0ull >> 1);
  else return x <= From(-0x1p63) ? To(1ull << 63) : x == x ? To(int64(x)) : To(0);
}

template <class To, class From> __device__ To as(From x) {
  if constexpr (SAME<To, From>) return x;
  else if constexpr (IS_NARROW<From>) return as<To>(widen(x));
  else if constexpr (SAME<To, float16> && SAME<From, double>) return {half_bits(x)};
  else if constexpr (SAME<To, float16>) return {half_bits(float(x))};
  else if constexpr (SAME<To, bfloat16>) return {bfloat_bits(float(x))};
  else if constexpr (IS_FLOAT<From> && !IS_FLOAT<To> && !SAME<To, bool>) return truncated<To>(x);
  else return To(x);
}

// N adjacent items, which a thread loads or stores with one instruction for each 16 bytes.
template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
  T items[N];

  __device__ T& operator[](int k) { return items[k]; }
  __device__ const T& operator[](int k) const { return items[k]; }

  __device__ static Vector of(T value) {
    Vector vector;
#pragma unroll
    for (int k = 0; k < N; ++k) vector[k] = value;
    return vector;
  }
};
