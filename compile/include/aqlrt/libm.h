// C's names for the maths: `sinf` and `sin`. It is C's <math.h>, and part of HIP's header.
#pragma once
#pragma clang system_header
#include "maths.h"

#define __AQLRT_LIBM_1(name) \
    __AQLRT_INLINE float name##f(float x) { return __aqlrt_##name##_f32(x); } \
    __AQLRT_INLINE double name(double x) { return __aqlrt_##name##_f64(x); }
#define __AQLRT_LIBM_2(name) \
    __AQLRT_INLINE float name##f(float x, float y) { return __aqlrt_##name##_f32(x, y); } \
    __AQLRT_INLINE double name(double x, double y) { return __aqlrt_##name##_f64(x, y); }
__AQLRT_MATHS_1(__AQLRT_LIBM_1)
__AQLRT_SPECIAL_1(__AQLRT_LIBM_1)
__AQLRT_MATHS_2(__AQLRT_LIBM_2)

#define __AQLRT_LIBM_REST(real, f) \
    __AQLRT_INLINE real fma##f(real x, real y, real z) { return __builtin_fma##f(x, y, z); } \
    __AQLRT_INLINE real nearbyint##f(real x) { return rint##f(x); } \
    __AQLRT_INLINE long lrint##f(real x) { return (long)rint##f(x); } \
    __AQLRT_INLINE long lround##f(real x) { return (long)round##f(x); } \
    __AQLRT_INLINE long long llrint##f(real x) { return (long long)rint##f(x); } \
    __AQLRT_INLINE long long llround##f(real x) { return (long long)round##f(x); } \
    __AQLRT_INLINE real ldexp##f(real x, int exponent) { return __builtin_ldexp##f(x, exponent); } \
    __AQLRT_INLINE real scalbn##f(real x, int exponent) { return __builtin_ldexp##f(x, exponent); } \
    __AQLRT_INLINE real frexp##f(real x, int *exponent) { return __builtin_frexp##f(x, exponent); } \
    __AQLRT_INLINE real modf##f(real x, real *whole) { \
        *whole = trunc##f(x); \
        return copysign##f(__builtin_isinf(x) ? 0 : x - *whole, x); \
    } \
    __AQLRT_INLINE void sincos##f(real x, real *sine, real *cosine) { *sine = sin##f(x), *cosine = cos##f(x); } \
    __AQLRT_INLINE void sincospi##f(real x, real *sine, real *cosine) { *sine = sinpi##f(x), *cosine = cospi##f(x); }
__AQLRT_LIBM_REST(float, f)
__AQLRT_LIBM_REST(double, )

#ifndef __cplusplus
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#define isfinite(x) __builtin_isfinite(x)
#define signbit(x) __builtin_signbit(x)
#endif

#define INFINITY (__builtin_inff())
#define NAN (__builtin_nanf(""))
#define HUGE_VALF (__builtin_huge_valf())
#define HUGE_VAL (__builtin_huge_val())
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
