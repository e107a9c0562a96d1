// The elementwise functions that CUDA lacks, named after their operators. Narrow floats arrive as
// floats, and the generated formula converts each result to its dtype.
#pragma once
#include "tensors.cuh"

#define TERM template <class T> __device__ auto

// Integers are computed without a sign, so that they wrap around.
TERM wrapping(T x) { return Conditional<IS_FLOAT<T>, T, uint64>(x); }

TERM Cast(T x) { return x; }
TERM Add(T a, T b) { return wrapping(a) + wrapping(b); }
TERM Sub(T a, T b) { return wrapping(a) - wrapping(b); }
TERM Mul(T a, T b) { return wrapping(a) * wrapping(b); }
TERM Div(T a, T b) { return a / b; }
TERM Neg(T x) { return -wrapping(x); }
TERM Reciprocal(T x) { return 1 / x; }
TERM Max(T a, T b) { return a > b || a != a ? a : b; }
TERM Min(T a, T b) { return a < b || a != a ? a : b; }
TERM Relu(T x) { return Max(x, T(0)); }
TERM Sign(T x) { return x != x ? x : T((x > T(0)) - (x < T(0))); }
TERM Abs(T x) {
  if constexpr (IS_FLOAT<T>) return fabs(x);
  else return x < T(0) ? Neg(x) : wrapping(x);
}

TERM Equal(T a, T b) { return a == b; }
TERM Less(T a, T b) { return a < b; }
TERM LessOrEqual(T a, T b) { return a <= b; }
TERM And(T a, T b) { return a && b; }
TERM Or(T a, T b) { return a || b; }
TERM Xor(T a, T b) { return a != b; }
TERM Not(T x) { return !x; }
TERM Where(bool condition, T yes, T no) { return condition ? yes : no; }

TERM BitwiseAnd(T a, T b) { return a & b; }
TERM BitwiseOr(T a, T b) { return a | b; }
TERM BitwiseXor(T a, T b) { return a ^ b; }
TERM BitwiseNot(T x) { return ~x; }
TERM ShiftLeft(T x, T count) { return uint64(count) < 8 * sizeof(T) ? wrapping(x) << count : 0; }
TERM ShiftRight(T x, T count) {
  return T(uint64(count) < 8 * sizeof(T) ? x >> count : -(x < T(0)));
}

TERM Round(T x) { return rint(x); }
TERM Sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}

// x times its gate. At x = -∞ the product would be NaN, but its limit is 0.
TERM gated(T x, T gate) { return gate == 0 ? T(-0.0) : x * gate; }
TERM Gelu(T x) { return gated(x, T(0.5) * erfc(x * T(-0.70710678118654752))); }
TERM GeluTanh(T x) {
  return gated(x, Sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x)));
}

template <class T, class U> __device__ auto Pow(T base, U exponent) {
  using Real = Conditional<SAME<T, float> && SAME<U, float>, float, double>;
  return exponent == 2 ? Real(base) * Real(base) : pow(Real(base), Real(exponent));
}

// Check an integer divisor. A 0 is reported, and replaced by 1.
TERM Divisor(T x, const Status& status) {
  if (x == 0) status.report(0);
  return x == 0 ? T(1) : x;
}

// The least integer divided by -1 overflows.
TERM is_minus_one(T x) { return T(-1) < T(0) && x == T(-1); }
TERM Quotient(T a, T b) { return is_minus_one(b) ? Neg(a) : wrapping(T(a / b)); }

TERM Fmod(T a, T b) {
  if constexpr (IS_FLOAT<T>) return fmod(a, b);
  else return is_minus_one(b) ? T(0) : T(a % b);
}

TERM Mod(T a, T b) {
  const T rest = Fmod(a, b);
  if constexpr (IS_FLOAT<T>) {
    if (rest == 0) return copysign(T(0), b);
  }
  return rest != 0 && (rest < T(0)) != (b < T(0)) ? T(rest + b) : rest;
}

#undef TERM

// The operators of reductions.

struct Sum {
  template <class T> __device__ static T identity() { return 0; }
  template <class T> __device__ static T of(T a, T b) { return T(Add(a, b)); }
};

struct Product {
  template <class T> __device__ static T identity() { return 1; }
  template <class T> __device__ static T of(T a, T b) { return T(Mul(a, b)); }
};

struct Minimum {
  template <class T> __device__ static T identity() {
    if constexpr (IS_FLOAT<T>) return infinity();
    else return T(-1) < T(0) ? T(~0ull >> (65 - 8 * sizeof(T))) : T(-1);
  }
  template <class T> __device__ static T of(T a, T b) { return Min(a, b); }
};

struct Maximum {
  template <class T> __device__ static T identity() {
    if constexpr (IS_FLOAT<T>) return -infinity();
    else return T(~Minimum::identity<T>());
  }
  template <class T> __device__ static T of(T a, T b) { return Max(a, b); }
};

// One thread's part of a reduction. A sum of floats is flushed to a double after each block of
// terms, so that its error does not grow with its length.
template <class Combine, class T> struct Accumulator {
  static constexpr bool IS_BLOCKED = SAME<Combine, Sum> && SAME<T, float>;
  static constexpr int BLOCK = 64;
  T part = Combine::template identity<T>();
  double earlier = 0;
  int count = 0;

  __device__ void update(T x) { part = Combine::of(part, x); }

  // Called after each vector of terms.
  __device__ void end_vector() {
    if constexpr (IS_BLOCKED)
      if (++count % BLOCK == 0) earlier += part, part = 0;
  }

  __device__ T total() const { return IS_BLOCKED && count >= BLOCK ? T(earlier + part) : part; }
};
