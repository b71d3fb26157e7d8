// The maths of all three languages, as `__aqlrt_NAME_f32` and `__aqlrt_NAME_f64`.
#pragma once
#pragma clang system_header
#include "base.h"

// The functions that take more than an instruction or two, by their count of arguments.
#define __AQLRT_LIBRARY_1(X) \
    X(exp) X(exp2) X(exp10) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sin) X(cos) X(tan) X(sinpi) X(cospi) \
    X(asin) X(acos) X(atan) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf) X(erfc) X(cbrt) X(rsqrt)
#define __AQLRT_LIBRARY_2(X) X(pow) X(atan2) X(hypot) X(fmod) X(remainder) X(fdim) X(nextafter)
// Those that LLVM lowers exactly.
#define __AQLRT_EXACT_1(X) X(sqrt) X(fabs) X(floor) X(ceil) X(trunc) X(rint) X(round)
#define __AQLRT_EXACT_2(X) X(fmin) X(fmax) X(copysign)

#define __AQLRT_MATHS_1(X) __AQLRT_LIBRARY_1(X) __AQLRT_EXACT_1(X)
#define __AQLRT_MATHS_2(X) __AQLRT_LIBRARY_2(X) __AQLRT_EXACT_2(X)

#define __AQLRT_LOWERED_1(name) \
    __AQLRT_INLINE float __aqlrt_##name##_f32(float x) { return __builtin_##name##f(x); } \
    __AQLRT_INLINE double __aqlrt_##name##_f64(double x) { return __builtin_##name(x); }
#define __AQLRT_LOWERED_2(name) \
    __AQLRT_INLINE float __aqlrt_##name##_f32(float x, float y) { return __builtin_##name##f(x, y); } \
    __AQLRT_INLINE double __aqlrt_##name##_f64(double x, double y) { return __builtin_##name(x, y); }
__AQLRT_EXACT_1(__AQLRT_LOWERED_1)
__AQLRT_EXACT_2(__AQLRT_LOWERED_2)

#ifdef __AQLRT_DEVICE_LIBRARIES

#ifdef __cplusplus
#define __AQLRT_OCML extern "C" __AQLRT_DEVICE __attribute__((const))
#else
#define __AQLRT_OCML __attribute__((const))
#endif
#define __AQLRT_FROM_OCML_1(name) \
    __AQLRT_OCML float __ocml_##name##_f32(float); \
    __AQLRT_OCML double __ocml_##name##_f64(double); \
    __AQLRT_INLINE float __aqlrt_##name##_f32(float x) { return __ocml_##name##_f32(x); } \
    __AQLRT_INLINE double __aqlrt_##name##_f64(double x) { return __ocml_##name##_f64(x); }
#define __AQLRT_FROM_OCML_2(name) \
    __AQLRT_OCML float __ocml_##name##_f32(float, float); \
    __AQLRT_OCML double __ocml_##name##_f64(double, double); \
    __AQLRT_INLINE float __aqlrt_##name##_f32(float x, float y) { return __ocml_##name##_f32(x, y); } \
    __AQLRT_INLINE double __aqlrt_##name##_f64(double x, double y) { return __ocml_##name##_f64(x, y); }
#define __AQLRT_SPECIAL_1(X) X(tgamma) X(lgamma) X(erfinv) X(erfcinv) X(erfcx) X(j0) X(j1) X(y0) X(y1) X(rcbrt) X(logb)
__AQLRT_LIBRARY_1(__AQLRT_FROM_OCML_1)
__AQLRT_SPECIAL_1(__AQLRT_FROM_OCML_1)
__AQLRT_LIBRARY_2(__AQLRT_FROM_OCML_2)

#else

#define __AQLRT_SPECIAL_1(X)

// The first 1280 bits of 2/pi, after a word of zeroes.
__AQLRT_TABLE unsigned long __aqlrt_two_over_pi[] = {
    0, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
    0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
    0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab, 0xf0cfbc209af4361d,
};

// An angle as a count of quarter turns, and the rest, which is at most pi/4 either way.
typedef struct {
    double rest;
    int quarters;
} __aqlrt_angle;

// Payne and Hanek's reduction of a finite angle of 1 or more. The earlier bits of 2/pi would only add whole turns,
// so the mantissa is multiplied by the next 192, which leaves the quarter turns in the product's top two bits.
static inline __AQLRT_DEVICE __attribute__((noinline, cold)) __aqlrt_angle __aqlrt_reduce_large(double x) {
    unsigned long bits = __builtin_bit_cast(unsigned long, x), mantissa = (bits & ((1ul << 52) - 1)) | 1ul << 52;
    int first = (int)(bits >> 52) - 1075 - 2 + 64, word = first / 64, shift = first % 64;
    unsigned long window[3];
    for (int index = 0; index < 3; index++)
        window[index] = __aqlrt_two_over_pi[word + index] << shift | __aqlrt_two_over_pi[word + index + 1] >> 1 >> (63 - shift);
    unsigned __int128 turns = ((unsigned __int128)(mantissa * window[0]) << 64) + (unsigned __int128)mantissa * window[1] +
                              ((unsigned __int128)mantissa * window[2] >> 64);
    // As a signed number the fraction is that from the nearest quarter turn.
    long high = (long)(turns >> 62);
    unsigned long low = (unsigned long)turns << 2;
    double fraction = (double)(high >> 32) * 0x1p-32 + (double)(unsigned)high * 0x1p-64 + (double)(unsigned)(low >> 32) * 0x1p-96 +
                      (double)(unsigned)low * 0x1p-128;
    __aqlrt_angle angle = {fraction * 0x1.921fb54442d18p0, (int)(turns >> 126) + (high < 0)};
    return angle;
}

#define __AQLRT_BITS 32
#include "maths_of_one_type.h"
#define __AQLRT_BITS 64
#include "maths_of_one_type.h"

#endif
