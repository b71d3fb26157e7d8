// `convert_T`, with saturation and each rounding to an integer, and with rounding to the nearest float.
#pragma once
#pragma clang system_header

// It applies X to the suffix of a scalar and of each vector.
#define __AQLRT_SHAPES(X, ...) \
    X(, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(8, __VA_ARGS__) X(16, __VA_ARGS__)

#define __AQLRT_CONVERT_VECTOR(n, a, b, To, From) \
    __AQLRT_BUILT_IN To##n convert_##To##n(From##n x) { return __builtin_convertvector(x, To##n); }
#define __AQLRT_CONVERT(To, From) \
    __AQLRT_BUILT_IN To convert_##To(From x) { return (To)x; } \
    __AQLRT_LENGTHS(__AQLRT_CONVERT_VECTOR, To, From)

#define __AQLRT_SATURATE_VECTOR(n, a, b, To, From) \
    __AQLRT_BUILT_IN To##n convert_##To##n##_sat(From##n x) { \
        To##n result; \
        for (int index = 0; index < n; index++) \
            result[index] = convert_##To##_sat(x[index]); \
        return result; \
    }
#define __AQLRT_SATURATE(To, From, result) \
    __AQLRT_BUILT_IN To convert_##To##_sat(From x) { return result; } \
    __AQLRT_LENGTHS(__AQLRT_SATURATE_VECTOR, To, From)

// These are most of the header's functions and take half a second to read, so a source that cannot use them has none.
#ifdef __AQLRT_MAY_ROUND
#define __AQLRT_ROUNDING(n, To, From, mode, rounded) \
    __AQLRT_BUILT_IN To##n convert_##To##n##_##mode(From##n x) { return convert_##To##n(rounded(x)); }
#define __AQLRT_BOTH_ROUNDINGS(n, To, From, mode, rounded) \
    __AQLRT_ROUNDING(n, To, From, mode, rounded) \
    __AQLRT_BUILT_IN To##n convert_##To##n##_sat_##mode(From##n x) { return convert_##To##n##_sat(rounded(x)); }
#else
#define __AQLRT_ROUNDING(...)
#define __AQLRT_BOTH_ROUNDINGS(...)
#endif
#define __AQLRT_ROUNDINGS(To, From, to_even, to_zero, up, down) \
    __AQLRT_SHAPES(__AQLRT_BOTH_ROUNDINGS, To, From, rte, to_even) \
    __AQLRT_SHAPES(__AQLRT_BOTH_ROUNDINGS, To, From, rtz, to_zero) \
    __AQLRT_SHAPES(__AQLRT_BOTH_ROUNDINGS, To, From, rtp, up) \
    __AQLRT_SHAPES(__AQLRT_BOTH_ROUNDINGS, To, From, rtn, down)

#define __AQLRT_FROM_INTEGER(To, From, least, most) \
    __AQLRT_CONVERT(To, From) \
    __AQLRT_SATURATE(To, From, (To)__AQLRT_SATURATED((__int128_t)least, (__int128_t)most, (__int128_t)x)) \
    __AQLRT_ROUNDINGS(To, From, , , , )
#define __AQLRT_FROM_FLOAT(To, From, Worked, least, most) \
    __AQLRT_CONVERT(To, From) \
    __AQLRT_SATURATE(To, From, x != x ? 0 : x <= (Worked)least ? least : x >= (Worked)most ? most : (To)x) \
    __AQLRT_ROUNDINGS(To, From, rint, trunc, ceil, floor)
#define __AQLRT_TO_NEAREST(To, From) __AQLRT_CONVERT(To, From) __AQLRT_SHAPES(__AQLRT_ROUNDING, To, From, rte, )

#define __AQLRT_FROM_INTEGERS(X, To, ...) \
    X(To, char, ##__VA_ARGS__) X(To, uchar, ##__VA_ARGS__) X(To, short, ##__VA_ARGS__) X(To, ushort, ##__VA_ARGS__) \
    X(To, int, ##__VA_ARGS__) X(To, uint, ##__VA_ARGS__) X(To, long, ##__VA_ARGS__) X(To, ulong, ##__VA_ARGS__)

#define __AQLRT_TO_INTEGER(To, least, most) \
    __AQLRT_FROM_INTEGERS(__AQLRT_FROM_INTEGER, To, least, most) \
    __AQLRT_FROM_FLOAT(To, half, float, least, most) \
    __AQLRT_FROM_FLOAT(To, float, float, least, most) \
    __AQLRT_FROM_FLOAT(To, double, double, least, most)
#define __AQLRT_TO_FLOAT(To) \
    __AQLRT_FROM_INTEGERS(__AQLRT_TO_NEAREST, To) \
    __AQLRT_TO_NEAREST(To, half) __AQLRT_TO_NEAREST(To, float) __AQLRT_TO_NEAREST(To, double)

__AQLRT_TO_INTEGER(char, CHAR_MIN, CHAR_MAX)
__AQLRT_TO_INTEGER(uchar, 0, UCHAR_MAX)
__AQLRT_TO_INTEGER(short, SHRT_MIN, SHRT_MAX)
__AQLRT_TO_INTEGER(ushort, 0, USHRT_MAX)
__AQLRT_TO_INTEGER(int, INT_MIN, INT_MAX)
__AQLRT_TO_INTEGER(uint, 0, UINT_MAX)
__AQLRT_TO_INTEGER(long, LONG_MIN, LONG_MAX)
__AQLRT_TO_INTEGER(ulong, 0, ULONG_MAX)
__AQLRT_TO_FLOAT(half)
__AQLRT_TO_FLOAT(float)
__AQLRT_TO_FLOAT(double)
