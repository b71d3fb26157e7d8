// The two 16-bit floats and their pairs. The short names `half` and `half2` come with <hip/hip_fp16.h> or
// <cuda_fp16.h>, since programs without those often define their own.
#pragma once
#pragma clang system_header

// Only two values of the same class use these operators. With any other operand a value turns into a float.
#define __AQLRT_SMALL_ARITHMETIC(Class, op) \
    template <class T, class = __aqlrt::when<__is_same(T, Class)>> friend __AQLRT_BOTH Class operator op(T a, T b) { \
        return a.__value() op b.__value(); \
    } \
    __AQLRT_BOTH Class &operator op##=(Class other) { return *this = __value() op other.__value(); }

#define __AQLRT_SMALL_FLOAT(Class) \
    Class() = default; \
    __AQLRT_BOTH constexpr operator float() const { return __value(); } \
    __AQLRT_SMALL_ARITHMETIC(Class, +) \
    __AQLRT_SMALL_ARITHMETIC(Class, -) \
    __AQLRT_SMALL_ARITHMETIC(Class, *) \
    __AQLRT_SMALL_ARITHMETIC(Class, /) \
    __AQLRT_BOTH Class operator-() const { return -__value(); }

struct __half {
    _Float16 __x;
    template <class T, class = __aqlrt::when<__is_arithmetic(T)>> __AQLRT_BOTH constexpr __half(T value) : __x(value) {}
    __AQLRT_BOTH constexpr _Float16 __value() const { return __x; }
    __AQLRT_SMALL_FLOAT(__half)
};

struct __hip_bfloat16 {
    unsigned short __x;
    template <class T, class = __aqlrt::when<__is_arithmetic(T)>>
    __AQLRT_BOTH constexpr __hip_bfloat16(T value) : __x(__rounded(value)) {}
    __AQLRT_BOTH constexpr float __value() const { return __builtin_bit_cast(float, (unsigned)__x << 16); }
    __AQLRT_SMALL_FLOAT(__hip_bfloat16)

    // To the nearest, and a tie to the even one. A NaN must not round into infinity.
    static __AQLRT_BOTH constexpr unsigned short __rounded(float value) {
        unsigned bits = __builtin_bit_cast(unsigned, value);
        return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

#define __AQLRT_SMALL_OPERATION(One, Two, name, op) \
    __AQLRT_BOTH One __h##name(One a, One b) { return a op b; } \
    __AQLRT_BOTH Two operator op(Two a, Two b) { return {a.x op b.x, a.y op b.y}; } \
    __AQLRT_BOTH Two &operator op##=(Two &a, Two b) { return a = a op b; } \
    __AQLRT_BOTH Two __h##name##2(Two a, Two b) { return a op b; }

#define __AQLRT_SMALL_COMPARISON(One, Two, name, op) \
    __AQLRT_BOTH bool __h##name(One a, One b) { return a op b; } \
    __AQLRT_BOTH Two __h##name##2(Two a, Two b) { return {a.x op b.x, a.y op b.y}; }

#define __AQLRT_SMALL_MATHS(One, Two, name, result) \
    __AQLRT_INLINE One h##name(One value) { \
        float x = value; \
        return result; \
    } \
    __AQLRT_INLINE Two h2##name(Two pair) { return {h##name(pair.x), h##name(pair.y)}; }

#define __AQLRT_SMALL_FUNCTIONS(One, Two, one, two) \
    struct alignas(4) Two { \
        One x, y; \
        Two() = default; \
        __AQLRT_BOTH constexpr Two(One x, One y) : x(x), y(y) {} \
    }; \
    __AQLRT_BOTH One __float2##one(float x) { return x; } \
    __AQLRT_BOTH One __float2##one##_rn(float x) { return x; } \
    __AQLRT_BOTH One __double2##one(double x) { return x; } \
    __AQLRT_BOTH One __int2##one##_rn(int x) { return x; } \
    __AQLRT_BOTH One __uint2##one##_rn(unsigned x) { return x; } \
    __AQLRT_BOTH float __##one##2float(One x) { return x; } \
    __AQLRT_INLINE int __##one##2int_rn(One x) { return __float2int_rn(x); } \
    __AQLRT_INLINE int __##one##2int_rz(One x) { return __float2int_rz(x); } \
    __AQLRT_BOTH short __##one##_as_short(One x) { return __builtin_bit_cast(short, x); } \
    __AQLRT_BOTH unsigned short __##one##_as_ushort(One x) { return __builtin_bit_cast(unsigned short, x); } \
    __AQLRT_BOTH One __short_as_##one(short bits) { return __builtin_bit_cast(One, bits); } \
    __AQLRT_BOTH One __ushort_as_##one(unsigned short bits) { return __builtin_bit_cast(One, bits); } \
    __AQLRT_BOTH Two make_##two(One x, One y) { return {x, y}; } \
    __AQLRT_BOTH Two __halves2##two(One x, One y) { return {x, y}; } \
    __AQLRT_BOTH Two __##one##2##two(One x) { return {x, x}; } \
    __AQLRT_BOTH Two __float2##two##_rn(float x) { return {x, x}; } \
    __AQLRT_BOTH Two __floats2##two##_rn(float x, float y) { return {x, y}; } \
    __AQLRT_BOTH Two __float22##two##_rn(float2 pair) { return {pair.x, pair.y}; } \
    __AQLRT_BOTH float2 __##two##2float2(Two pair) { return {pair.x, pair.y}; } \
    __AQLRT_BOTH One __low2##one(Two pair) { return pair.x; } \
    __AQLRT_BOTH One __high2##one(Two pair) { return pair.y; } \
    __AQLRT_BOTH Two __low2##two(Two pair) { return {pair.x, pair.x}; } \
    __AQLRT_BOTH Two __high2##two(Two pair) { return {pair.y, pair.y}; } \
    __AQLRT_BOTH float __low2float(Two pair) { return pair.x; } \
    __AQLRT_BOTH float __high2float(Two pair) { return pair.y; } \
    __AQLRT_SMALL_OPERATION(One, Two, add, +) \
    __AQLRT_SMALL_OPERATION(One, Two, sub, -) \
    __AQLRT_SMALL_OPERATION(One, Two, mul, *) \
    __AQLRT_SMALL_OPERATION(One, Two, div, /) \
    __AQLRT_SMALL_COMPARISON(One, Two, eq, ==) \
    __AQLRT_SMALL_COMPARISON(One, Two, lt, <) \
    __AQLRT_SMALL_COMPARISON(One, Two, le, <=) \
    __AQLRT_SMALL_COMPARISON(One, Two, gt, >) \
    __AQLRT_SMALL_COMPARISON(One, Two, ge, >=) \
    __AQLRT_BOTH bool __hne(One a, One b) { return a < b || a > b; } \
    __AQLRT_BOTH Two __h2div(Two a, Two b) { return a / b; } \
    __AQLRT_BOTH One __hneg(One x) { return -x; } \
    __AQLRT_BOTH Two __hneg2(Two pair) { return {-pair.x, -pair.y}; } \
    __AQLRT_BOTH Two operator-(Two pair) { return __hneg2(pair); } \
    __AQLRT_INLINE One __habs(One x) { return fabsf(x); } \
    __AQLRT_INLINE Two __habs2(Two pair) { return {__habs(pair.x), __habs(pair.y)}; } \
    __AQLRT_INLINE One __hmin(One a, One b) { return fminf(a, b); } \
    __AQLRT_INLINE One __hmax(One a, One b) { return fmaxf(a, b); } \
    __AQLRT_INLINE Two __hmin2(Two a, Two b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; } \
    __AQLRT_INLINE Two __hmax2(Two a, Two b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; } \
    __AQLRT_INLINE One __hfma(One a, One b, One c) { return __builtin_elementwise_fma(a.__value(), b.__value(), c.__value()); } \
    __AQLRT_INLINE Two __hfma2(Two a, Two b, Two c) { return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; } \
    __AQLRT_INLINE bool __hisnan(One x) { return isnan((float)x); } \
    __AQLRT_INLINE int __hisinf(One x) { return isinf((float)x) ? x > 0 ? 1 : -1 : 0; } \
    __AQLRT_SMALL_MATHS(One, Two, sqrt, sqrtf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, rsqrt, rsqrtf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, rcp, 1 / x) \
    __AQLRT_SMALL_MATHS(One, Two, exp, expf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, exp2, exp2f(x)) \
    __AQLRT_SMALL_MATHS(One, Two, exp10, exp10f(x)) \
    __AQLRT_SMALL_MATHS(One, Two, log, logf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, log2, log2f(x)) \
    __AQLRT_SMALL_MATHS(One, Two, log10, log10f(x)) \
    __AQLRT_SMALL_MATHS(One, Two, sin, sinf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, cos, cosf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, floor, floorf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, ceil, ceilf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, trunc, truncf(x)) \
    __AQLRT_SMALL_MATHS(One, Two, rint, rintf(x))
__AQLRT_SMALL_FUNCTIONS(__half, __half2, half, half2)
__AQLRT_SMALL_FUNCTIONS(__hip_bfloat16, __hip_bfloat162, bfloat16, bfloat162)

using hip_bfloat16 = __hip_bfloat16;
using __nv_bfloat16 = __hip_bfloat16;
using __nv_bfloat162 = __hip_bfloat162;
using nv_bfloat16 = __hip_bfloat16;
using nv_bfloat162 = __hip_bfloat162;
