// The maths, common, geometric and relational functions. A half is worked as a float.
#pragma once
#pragma clang system_header
#include "../maths.h"

#define __AQLRT_MATHS_OF_1(name) \
    __AQLRT_EACH_1(half, name, half, __aqlrt_##name##_f32(x)) \
    __AQLRT_EACH_1(float, name, float, __aqlrt_##name##_f32(x)) \
    __AQLRT_EACH_1(double, name, double, __aqlrt_##name##_f64(x))
#define __AQLRT_MATHS_OF_2(name) \
    __AQLRT_EACH_2(half, name, half, half, __aqlrt_##name##_f32(x, y)) \
    __AQLRT_EACH_2(float, name, float, float, __aqlrt_##name##_f32(x, y)) \
    __AQLRT_EACH_2(double, name, double, double, __aqlrt_##name##_f64(x, y))

// The next half is further off than the next float.
__AQLRT_INLINE half __aqlrt_next_half(half x, half y) {
    half next = as_half((short)(as_short(x) + (x == 0 || (x < y) == (x > 0) ? 1 : -1)));
    return x != x || y != y ? x + y : x == y ? y : x == 0 ? (half)__builtin_copysignf(next, y) : next;
}

__AQLRT_MATHS_1(__AQLRT_MATHS_OF_1)
__AQLRT_EXACT_2(__AQLRT_MATHS_OF_2)
__AQLRT_MATHS_OF_2(pow)
__AQLRT_MATHS_OF_2(atan2)
__AQLRT_MATHS_OF_2(hypot)
__AQLRT_MATHS_OF_2(fmod)
__AQLRT_MATHS_OF_2(remainder)
__AQLRT_MATHS_OF_2(fdim)
__AQLRT_EACH_2(half, nextafter, half, half, __aqlrt_next_half(x, y))
__AQLRT_EACH_2(float, nextafter, float, float, __aqlrt_nextafter_f32(x, y))
__AQLRT_EACH_2(double, nextafter, double, double, __aqlrt_nextafter_f64(x, y))

// A comparison of scalars gives 1 or 0, and one of vectors gives -1 or 0 in each component, as the operators do.
#define __AQLRT_RELATIONS(T, R, least_normal) \
    __AQLRT_BUILT_IN R isequal(T x, T y) { return x == y; } \
    __AQLRT_BUILT_IN R isnotequal(T x, T y) { return x != y; } \
    __AQLRT_BUILT_IN R isgreater(T x, T y) { return x > y; } \
    __AQLRT_BUILT_IN R isgreaterequal(T x, T y) { return x >= y; } \
    __AQLRT_BUILT_IN R isless(T x, T y) { return x < y; } \
    __AQLRT_BUILT_IN R islessequal(T x, T y) { return x <= y; } \
    __AQLRT_BUILT_IN R islessgreater(T x, T y) { return (x < y) | (x > y); } \
    __AQLRT_BUILT_IN R isordered(T x, T y) { return (x == x) & (y == y); } \
    __AQLRT_BUILT_IN R isunordered(T x, T y) { return (x != x) | (y != y); } \
    __AQLRT_BUILT_IN R isnan(T x) { return x != x; } \
    __AQLRT_BUILT_IN R isinf(T x) { return fabs(x) == (T)(half)INFINITY; } \
    __AQLRT_BUILT_IN R isfinite(T x) { return fabs(x) < (T)(half)INFINITY; } \
    __AQLRT_BUILT_IN R isnormal(T x) { return isfinite(x) & (fabs(x) >= (T)least_normal); } \
    __AQLRT_BUILT_IN R signbit(T x) { return copysign((T)1, x) < (T)0; }

// Those that are written the same for a scalar and a vector.
#define __AQLRT_FORMULAS(T, Scalar) \
    __AQLRT_BUILT_IN T fma(T x, T y, T z) { return __builtin_elementwise_fma(x, y, z); } \
    __AQLRT_BUILT_IN T mad(T x, T y, T z) { return x * y + z; } \
    __AQLRT_BUILT_IN T mix(T x, T y, T part) { return x + (y - x) * part; } \
    __AQLRT_BUILT_IN T degrees(T x) { return x * (Scalar)(180 / M_PI); } \
    __AQLRT_BUILT_IN T radians(T x) { return x * (Scalar)(M_PI / 180); } \
    __AQLRT_BUILT_IN T step(T edge, T x) { return x < edge ? (T)0 : (T)1; } \
    __AQLRT_BUILT_IN T sign(T x) { return x != x ? (T)0 : x == (T)0 ? x : copysign((T)1, x); } \
    __AQLRT_BUILT_IN T smoothstep(T from, T to, T x) { \
        T part = clamp((x - from) / (to - from), (T)0, (T)1); \
        return part * part * ((T)3 - (T)2 * part); \
    } \
    __AQLRT_WRITABLE_SPACES(__AQLRT_TWO_RESULTS, T)

#define __AQLRT_TWO_RESULTS(space, T) \
    __AQLRT_BUILT_IN T sincos(T x, space T *cosine) { return *cosine = cos(x), sin(x); } \
    __AQLRT_BUILT_IN T modf(T x, space T *whole) { return *whole = trunc(x), copysign(x == trunc(x) ? (T)0 : x - trunc(x), x); } \
    __AQLRT_BUILT_IN T fract(T x, space T *whole) { \
        T rest = x - (*whole = floor(x)); \
        return x == floor(x) ? copysign((T)0, x) : rest == (T)1 ? nextafter((T)1, (T)0) : rest; \
    }

#define __AQLRT_FREXP(space, n, T) \
    __AQLRT_BUILT_IN T##n frexp(T##n x, space int##n *exponent) { return *exponent = __aqlrt_exponent(x), __aqlrt_mantissa(x); }

#define __AQLRT_VECTOR_FLOAT(n, a, b, T, S, least_normal) \
    __AQLRT_RELATIONS(T##n, S##n, least_normal) \
    __AQLRT_FORMULAS(T##n, T) \
    __AQLRT_WRITABLE_SPACES(__AQLRT_FREXP, n, T) \
    __AQLRT_BUILT_IN T##n mix(T##n x, T##n y, T part) { return mix(x, y, (T##n)part); } \
    __AQLRT_BUILT_IN T##n step(T edge, T##n x) { return step((T##n)edge, x); } \
    __AQLRT_BUILT_IN T##n smoothstep(T from, T to, T##n x) { return smoothstep((T##n)from, (T##n)to, x); }

// The length is that of hypot, so no square overflows.
#define __AQLRT_GEOMETRY(V, T, sum_of_products, size) \
    __AQLRT_BUILT_IN T dot(V x, V y) { return sum_of_products; } \
    __AQLRT_BUILT_IN T length(V x) { return size; } \
    __AQLRT_BUILT_IN T distance(V x, V y) { return length(x - y); } \
    __AQLRT_BUILT_IN V normalize(V x) { return length(x) == 0 ? x : x / length(x); } \
    __AQLRT_BUILT_IN T fast_length(V x) { return sqrt(dot(x, x)); } \
    __AQLRT_BUILT_IN T fast_distance(V x, V y) { return fast_length(x - y); } \
    __AQLRT_BUILT_IN V fast_normalize(V x) { return dot(x, x) == 0 ? x : x * rsqrt(dot(x, x)); }

#define __AQLRT_FLOAT(T, S, U, Worked, suffix, least_normal) \
    __AQLRT_SELECTIONS(T, S, U) \
    __AQLRT_EACH_1(int, __aqlrt_exponent, T, __builtin_amdgcn_frexp_exp##suffix(x)) \
    __AQLRT_EACH_1(T, __aqlrt_mantissa, T, __builtin_amdgcn_frexp_mant##suffix(x)) \
    __AQLRT_RELATIONS(T, int, least_normal) \
    __AQLRT_FORMULAS(T, T) \
    __AQLRT_LENGTHS(__AQLRT_VECTOR_FLOAT, T, S, least_normal) \
    __AQLRT_LENGTHS(__AQLRT_SPREAD_2, fmin, T, T) \
    __AQLRT_LENGTHS(__AQLRT_SPREAD_2, fmax, T, T) \
    __AQLRT_EACH_2(T, ldexp, T, int, __builtin_ldexp##suffix(x, y)) \
    __AQLRT_LENGTHS(__AQLRT_SPREAD_2, ldexp, T, int) \
    __AQLRT_EACH_2(T, pown, T, int, copysign(pow((Worked)fabs(x), (Worked)y), (Worked)(y & 1 ? x : 1))) \
    __AQLRT_EACH_2(T, powr, T, T, x < 0 ? (T)NAN : pow(fabs(x), y)) \
    __AQLRT_WRITABLE_SPACES(__AQLRT_FREXP, , T) \
    __AQLRT_GEOMETRY(T, T, x * y, fabs(x)) \
    __AQLRT_GEOMETRY(T##2, T, x.x * y.x + x.y * y.y, hypot(x.x, x.y)) \
    __AQLRT_GEOMETRY(T##3, T, dot(x.xy, y.xy) + x.z * y.z, hypot(length(x.xy), x.z)) \
    __AQLRT_GEOMETRY(T##4, T, dot(x.xyz, y.xyz) + x.w * y.w, hypot(length(x.xy), length(x.zw))) \
    __AQLRT_BUILT_IN T##3 cross(T##3 x, T##3 y) { return x.yzx * y.zxy - x.zxy * y.yzx; } \
    __AQLRT_BUILT_IN T##4 cross(T##4 x, T##4 y) { return (T##4)(cross(x.xyz, y.xyz), (T)0); }

__AQLRT_FLOAT(float, int, uint, float, f, FLT_MIN)
__AQLRT_FLOAT(double, long, ulong, double, , DBL_MIN)
__AQLRT_FLOAT(half, short, ushort, float, f, HALF_MIN)

#define __AQLRT_NATIVE_1(name, ...) \
    __AQLRT_EACH_1(float, native_##name, float, __VA_ARGS__) \
    __AQLRT_EACH_1(float, half_##name, float, name(x))
#define __AQLRT_NATIVE_2(name, fast, accurate) \
    __AQLRT_EACH_2(float, native_##name, float, float, fast) \
    __AQLRT_EACH_2(float, half_##name, float, float, accurate)
__AQLRT_EACH_1(float, native_recip, float, __builtin_amdgcn_rcpf(x))
__AQLRT_EACH_1(float, half_recip, float, 1 / x)
__AQLRT_NATIVE_1(sqrt, __builtin_amdgcn_sqrtf(x))
__AQLRT_NATIVE_1(rsqrt, __builtin_amdgcn_rsqf(x))
__AQLRT_NATIVE_1(exp2, __builtin_amdgcn_exp2f(x))
__AQLRT_NATIVE_1(exp, native_exp2(x * M_LOG2E_F))
__AQLRT_NATIVE_1(exp10, native_exp2(x * (M_LN10_F / M_LN2_F)))
__AQLRT_NATIVE_1(log2, __builtin_amdgcn_logf(x))
__AQLRT_NATIVE_1(log, native_log2(x) * M_LN2_F)
__AQLRT_NATIVE_1(log10, native_log2(x) * (M_LN2_F / M_LN10_F))
__AQLRT_NATIVE_1(sin, __builtin_sinf(x))
__AQLRT_NATIVE_1(cos, __builtin_cosf(x))
__AQLRT_NATIVE_1(tan, native_sin(x) * native_recip(native_cos(x)))
__AQLRT_NATIVE_2(divide, x * native_recip(y), x / y)
__AQLRT_NATIVE_2(powr, native_exp2(y * native_log2(x)), powr(x, y))
