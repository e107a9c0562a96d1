// The terms of formulas, named after their operators. Narrow floats arrive as floats, and the
// formula converts each result to its dtype.
#pragma once
#include "tensors.cuh"

#define TERM template <class T> __device__ auto

// Integers are computed without a sign, so that they wrap around.
TERM wrapping(T x) { return Either<IS_FLOAT<T>, T, uint64>(x); }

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

TERM Sqrt(T x) { return sqrt(x); }
TERM Floor(T x) { return floor(x); }
TERM Ceil(T x) { return ceil(x); }
TERM Round(T x) { return rint(x); }
TERM Exp(T x) { return exp(x); }
TERM Expm1(T x) { return expm1(x); }
TERM Log(T x) { return log(x); }
TERM Log1p(T x) { return log1p(x); }
TERM Erf(T x) { return erf(x); }
TERM Sin(T x) { return sin(x); }
TERM Cos(T x) { return cos(x); }
TERM Tan(T x) { return tan(x); }
TERM Asin(T x) { return asin(x); }
TERM Acos(T x) { return acos(x); }
TERM Atan(T x) { return atan(x); }
TERM Sinh(T x) { return sinh(x); }
TERM Cosh(T x) { return cosh(x); }
TERM Tanh(T x) { return tanh(x); }
TERM Asinh(T x) { return asinh(x); }
TERM Acosh(T x) { return acosh(x); }
TERM Atanh(T x) { return atanh(x); }

TERM Sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T(1)) / (1 + small);
}

// Its limit at -∞ is 0, where the product has none.
TERM gated(T x, T share) { return share == 0 ? T(-0.0) : x * share; }
TERM Gelu(T x) { return gated(x, T(0.5) * erfc(x * T(-0.70710678118654752))); }
TERM GeluTanh(T x) {
  return gated(x, Sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x)));
}

template <class T, class U> __device__ auto Pow(T base, U exponent) {
  using Real = Either<SAME<T, float> && SAME<U, float>, float, double>;
  return exponent == 2 ? Real(base) * Real(base) : pow(Real(base), Real(exponent));
}

// An integer that may be divided by. A 0 is reported, and goes on as 1.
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

// Ways to make one number of many.

struct Sum {
  template <class T> __device__ static T neutral() { return 0; }
  template <class T> __device__ static T of(T a, T b) { return T(Add(a, b)); }
};

struct Product {
  template <class T> __device__ static T neutral() { return 1; }
  template <class T> __device__ static T of(T a, T b) { return T(Mul(a, b)); }
};

struct Least {
  template <class T> __device__ static T neutral() {
    if constexpr (IS_FLOAT<T>) return infinity();
    else return T(-1) < T(0) ? T(~0ull >> (65 - 8 * sizeof(T))) : T(-1);
  }
  template <class T> __device__ static T of(T a, T b) { return Min(a, b); }
};

struct Greatest {
  template <class T> __device__ static T neutral() {
    if constexpr (IS_FLOAT<T>) return -infinity();
    else return T(~Least::neutral<T>());
  }
  template <class T> __device__ static T of(T a, T b) { return Max(a, b); }
};

// Combines many numbers in turn. A sum of floats is set aside after each block of terms, in
// double precision, so that its error does not grow with its length.
template <class Combine, class T> struct Running {
  static constexpr bool IN_BLOCKS = SAME<Combine, Sum> && SAME<T, float>;
  static constexpr int BLOCK = 64;
  T part = Combine::template neutral<T>();
  double earlier = 0;
  int count = 0;

  __device__ void take(T x) { part = Combine::of(part, x); }

  // Called after each pack of terms.
  __device__ void end_group() {
    if constexpr (IN_BLOCKS)
      if (++count % BLOCK == 0) earlier += part, part = 0;
  }

  __device__ T total() const { return IN_BLOCKS && count >= BLOCK ? T(earlier + part) : part; }
};
