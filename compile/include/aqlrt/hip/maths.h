// C++'s overloads of the maths, and CUDA's fast and rounded forms.
#pragma once
#pragma clang system_header
#include "../libm.h"

namespace __aqlrt {
// Integers, and mixtures of float and double, are worked in double.
template <class A, class B> using promoted = when<__is_arithmetic(A) && __is_arithmetic(B), double>;
} // namespace __aqlrt

#define __AQLRT_OVERLOAD_1(name) \
    __AQLRT_INLINE float name(float x) { return name##f(x); } \
    template <class T> __AQLRT_INLINE __aqlrt::when<__is_integral(T), double> name(T x) { return name((double)x); } \
    namespace std { using ::name, ::name##f; }
#define __AQLRT_OVERLOAD_2(name) \
    __AQLRT_INLINE float name(float x, float y) { return name##f(x, y); } \
    template <class A, class B> __AQLRT_INLINE __aqlrt::promoted<A, B> name(A x, B y) { return name((double)x, (double)y); } \
    namespace std { using ::name, ::name##f; }
__AQLRT_INLINE float pow(float x, int y) { return powf(x, y); }
__AQLRT_MATHS_1(__AQLRT_OVERLOAD_1)
__AQLRT_SPECIAL_1(__AQLRT_OVERLOAD_1)
__AQLRT_OVERLOAD_1(nearbyint)
__AQLRT_MATHS_2(__AQLRT_OVERLOAD_2)

__AQLRT_INLINE float fma(float x, float y, float z) { return fmaf(x, y, z); }
__AQLRT_INLINE float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
__AQLRT_INLINE float frexp(float x, int *exponent) { return frexpf(x, exponent); }
__AQLRT_INLINE float modf(float x, float *whole) { return modff(x, whole); }
__AQLRT_INLINE void sincos(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }
__AQLRT_INLINE float normcdff(float x) { return erfcf(-x * (float)M_SQRT1_2) / 2; }
__AQLRT_INLINE double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }

#define __AQLRT_CLASSIFY(T) \
    __AQLRT_INLINE bool isnan(T x) { return __builtin_isnan(x); } \
    __AQLRT_INLINE bool isinf(T x) { return __builtin_isinf(x); } \
    __AQLRT_INLINE bool isfinite(T x) { return __builtin_isfinite(x); } \
    __AQLRT_INLINE bool signbit(T x) { return __builtin_signbit(x); } \
    __AQLRT_INLINE T abs(T x) { return fabs(x); }
__AQLRT_CLASSIFY(float)
__AQLRT_CLASSIFY(double)
__AQLRT_INLINE int abs(int x) { return __builtin_abs(x); }
__AQLRT_INLINE long abs(long x) { return __builtin_labs(x); }
__AQLRT_INLINE long long abs(long long x) { return __builtin_llabs(x); }
__AQLRT_INLINE long labs(long x) { return abs(x); }
__AQLRT_INLINE long long llabs(long long x) { return abs(x); }
namespace std {
using ::fma, ::fmaf, ::ldexp, ::frexp, ::modf, ::isnan, ::isinf, ::isfinite, ::signbit, ::abs;
}

// Operands of different types are converted as for `+`. A program's own `min` and `max` are preferred to these.
#define __AQLRT_EXTREME(name, wins) \
    template <class A, class B, class = __aqlrt::promoted<decltype(+A()), decltype(+B())>> \
    __AQLRT_BOTH constexpr auto name(A a, B b) { \
        using Common = decltype(a + b); \
        if constexpr (__is_same(Common, float)) return __builtin_f##name##f(a, b); \
        else if constexpr (__is_same(Common, double)) return __builtin_f##name(a, b); \
        else return Common(a) wins Common(b) ? Common(a) : Common(b); \
    }
__AQLRT_EXTREME(min, <)
__AQLRT_EXTREME(max, >)

// One or two instructions each, with the hardware's accuracy.
__AQLRT_INLINE float __log2f(float x) { return __builtin_amdgcn_logf(x); }
__AQLRT_INLINE float __logf(float x) { return __log2f(x) * (float)M_LN2; }
__AQLRT_INLINE float __log10f(float x) { return __log2f(x) * (float)(M_LN2 / M_LN10); }
__AQLRT_INLINE float __expf(float x) { return __builtin_amdgcn_exp2f(x * (float)M_LOG2E); }
__AQLRT_INLINE float __exp10f(float x) { return __builtin_amdgcn_exp2f(x * (float)(M_LN10 / M_LN2)); }
__AQLRT_INLINE float __powf(float x, float y) { return __builtin_amdgcn_exp2f(y * __log2f(x)); }
__AQLRT_INLINE float __sinf(float x) { return __builtin_sinf(x); }
__AQLRT_INLINE float __cosf(float x) { return __builtin_cosf(x); }
__AQLRT_INLINE float __fdividef(float x, float y) { return x * __builtin_amdgcn_rcpf(y); }
__AQLRT_INLINE float __tanf(float x) { return __fdividef(__sinf(x), __cosf(x)); }
__AQLRT_INLINE void __sincosf(float x, float *sine, float *cosine) { *sine = __sinf(x), *cosine = __cosf(x); }
__AQLRT_INLINE float __frsqrt_rn(float x) { return rsqrtf(x); }
__AQLRT_INLINE float fdividef(float x, float y) { return x / y; }
__AQLRT_INLINE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

// These are never fused with their neighbours.
#define __AQLRT_ROUNDED(T, prefix) \
    __AQLRT_INLINE T prefix##add_rn(T x, T y) { _Pragma("clang fp contract(off)") return x + y; } \
    __AQLRT_INLINE T prefix##sub_rn(T x, T y) { _Pragma("clang fp contract(off)") return x - y; } \
    __AQLRT_INLINE T prefix##mul_rn(T x, T y) { _Pragma("clang fp contract(off)") return x * y; } \
    __AQLRT_INLINE T prefix##div_rn(T x, T y) { return x / y; } \
    __AQLRT_INLINE T prefix##rcp_rn(T x) { return 1 / x; } \
    __AQLRT_INLINE T prefix##sqrt_rn(T x) { return sqrt(x); }
__AQLRT_ROUNDED(float, __f)
__AQLRT_ROUNDED(double, __d)
__AQLRT_INLINE float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
__AQLRT_INLINE double __fma_rn(double x, double y, double z) { return fma(x, y, z); }

// They saturate, and a NaN gives 0.
#define __AQLRT_TO_INTEGER(name, From, To, least, most, rounding) \
    __AQLRT_INLINE To name(From x) { \
        From whole = rounding(x); \
        return whole != whole ? 0 : whole <= (From)(least) ? least : whole >= (From)(most) ? most : (To)whole; \
    }
#define __AQLRT_TO_INTEGERS(From, suffix, rounding) \
    __AQLRT_TO_INTEGER(__##From##2int_##suffix, From, int, INT_MIN, INT_MAX, rounding) \
    __AQLRT_TO_INTEGER(__##From##2uint_##suffix, From, unsigned, 0, ~0u, rounding) \
    __AQLRT_TO_INTEGER(__##From##2ll_##suffix, From, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__, rounding) \
    __AQLRT_TO_INTEGER(__##From##2ull_##suffix, From, unsigned long long, 0, ~0ull, rounding)
#define __AQLRT_CONVERSIONS(T) \
    __AQLRT_TO_INTEGERS(T, rn, rint) \
    __AQLRT_TO_INTEGERS(T, rz, trunc) \
    __AQLRT_TO_INTEGERS(T, rd, floor) \
    __AQLRT_TO_INTEGERS(T, ru, ceil) \
    __AQLRT_INLINE T __int2##T##_rn(int x) { return x; } \
    __AQLRT_INLINE T __uint2##T##_rn(unsigned x) { return x; } \
    __AQLRT_INLINE T __ll2##T##_rn(long long x) { return x; } \
    __AQLRT_INLINE T __ull2##T##_rn(unsigned long long x) { return x; }
__AQLRT_CONVERSIONS(float)
__AQLRT_CONVERSIONS(double)
__AQLRT_INLINE float __double2float_rn(double x) { return x; }
