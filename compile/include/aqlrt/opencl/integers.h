// The integer functions, and the selections that all types have.
#pragma once
#pragma clang system_header

// S and U are the signed and unsigned integers of T's size.
#define __AQLRT_VECTOR_SELECTIONS(n, a, b, T, S, U) \
    __AQLRT_BUILT_IN T##n select(T##n x, T##n y, S##n choice) { return choice ? y : x; } \
    __AQLRT_BUILT_IN T##n select(T##n x, T##n y, U##n choice) { return as_##S##n(choice) ? y : x; }
#define __AQLRT_SELECTIONS(T, S, U) \
    __AQLRT_BUILT_IN T select(T x, T y, S choice) { return choice ? y : x; } \
    __AQLRT_BUILT_IN T select(T x, T y, U choice) { return choice ? y : x; } \
    __AQLRT_LENGTHS(__AQLRT_VECTOR_SELECTIONS, T, S, U) \
    __AQLRT_EACH_3(T, bitselect, T, T, as_##T((U)((as_##U(x) & ~as_##U(z)) | (as_##U(y) & as_##U(z))))) \
    __AQLRT_EACH_2(T, min, T, T, (T)__builtin_elementwise_min(x, y)) \
    __AQLRT_EACH_2(T, max, T, T, (T)__builtin_elementwise_max(x, y)) \
    __AQLRT_EACH_3(T, clamp, T, T, min(max(x, y), z)) \
    __AQLRT_LENGTHS(__AQLRT_SPREAD_2, min, T, T) \
    __AQLRT_LENGTHS(__AQLRT_SPREAD_2, max, T, T) \
    __AQLRT_LENGTHS(__AQLRT_SPREAD_3, clamp, T)

#define __AQLRT_SATURATED(least, most, value) ((value) < (least) ? (least) : (value) > (most) ? (most) : (value))

// A bit after the number ends the count. LLVM 18 turns a test of a byte for 0 into a count of 32.
__AQLRT_INLINE int __aqlrt_leading_zeroes(ulong x, int bits) {
    return bits == 64 ? x ? __builtin_clzl(x) : 64 : __builtin_clzl((x << 1 | 1) << (63 - bits));
}

// Wide holds any product of two T.
#define __AQLRT_INTEGER(T, S, U, Wide, bits, least, most) \
    __AQLRT_SELECTIONS(T, S, U) \
    __AQLRT_EACH_1(U, abs, T, x < 0 ? -(U)x : x) \
    __AQLRT_EACH_2(U, abs_diff, T, T, x > y ? (U)x - (U)y : (U)y - (U)x) \
    __AQLRT_EACH_2(T, add_sat, T, T, __AQLRT_SATURATED(least, most, (Wide)x + y)) \
    __AQLRT_EACH_2(T, sub_sat, T, T, least == 0 && x < y ? 0 : __AQLRT_SATURATED(least, most, (Wide)x - y)) \
    __AQLRT_EACH_2(T, hadd, T, T, (x >> 1) + (y >> 1) + (x & y & 1)) \
    __AQLRT_EACH_2(T, rhadd, T, T, (x >> 1) + (y >> 1) + ((x | y) & 1)) \
    __AQLRT_EACH_2(T, mul_hi, T, T, (Wide)x * y >> bits) \
    __AQLRT_EACH_3(T, mad_hi, T, T, (U)mul_hi(x, y) + (U)z) \
    __AQLRT_EACH_3(T, mad_sat, T, T, __AQLRT_SATURATED(least, most, (Wide)x * y + z)) \
    __AQLRT_EACH_2(T, rotate, T, T, __builtin_rotateleft##bits(x, y)) \
    __AQLRT_EACH_1(T, clz, T, __aqlrt_leading_zeroes((U)x, bits)) \
    __AQLRT_EACH_1(T, ctz, T, x == 0 ? bits : __builtin_ctzl((U)x)) \
    __AQLRT_EACH_1(T, popcount, T, __builtin_popcountl((U)x))
__AQLRT_INTEGER(char, char, uchar, int, 8, CHAR_MIN, CHAR_MAX)
__AQLRT_INTEGER(uchar, char, uchar, uint, 8, 0, UCHAR_MAX)
__AQLRT_INTEGER(short, short, ushort, int, 16, SHRT_MIN, SHRT_MAX)
__AQLRT_INTEGER(ushort, short, ushort, uint, 16, 0, USHRT_MAX)
__AQLRT_INTEGER(int, int, uint, long, 32, INT_MIN, INT_MAX)
__AQLRT_INTEGER(uint, int, uint, ulong, 32, 0, UINT_MAX)
__AQLRT_INTEGER(long, long, ulong, __int128_t, 64, LONG_MIN, LONG_MAX)
__AQLRT_INTEGER(ulong, long, ulong, __uint128_t, 64, 0, ULONG_MAX)

#define __AQLRT_24_BITS(T) \
    __AQLRT_EACH_2(T, mul24, T, T, (uint)(x << 8 >> 8) * (uint)(y << 8 >> 8)) \
    __AQLRT_EACH_3(T, mad24, T, T, (uint)mul24(x, y) + (uint)z)
__AQLRT_24_BITS(int)
__AQLRT_24_BITS(uint)

__AQLRT_EACH_2(short, upsample, char, uchar, (short)x << 8 | y)
__AQLRT_EACH_2(ushort, upsample, uchar, uchar, (ushort)x << 8 | y)
__AQLRT_EACH_2(int, upsample, short, ushort, (int)x << 16 | y)
__AQLRT_EACH_2(uint, upsample, ushort, ushort, (uint)x << 16 | y)
__AQLRT_EACH_2(long, upsample, int, uint, (long)x << 32 | y)
__AQLRT_EACH_2(ulong, upsample, uint, uint, (ulong)x << 32 | y)

#define __AQLRT_VECTOR_VOTES(n, a, b, T) \
    __AQLRT_BUILT_IN int any(T##n x) { return any(x.a) | any(x.b); } \
    __AQLRT_BUILT_IN int all(T##n x) { return all(x.a) & all(x.b); }
#define __AQLRT_VOTES(T) \
    __AQLRT_BUILT_IN int any(T x) { return x < 0; } \
    __AQLRT_BUILT_IN int all(T x) { return x < 0; } \
    __AQLRT_LENGTHS(__AQLRT_VECTOR_VOTES, T)
__AQLRT_VOTES(char)
__AQLRT_VOTES(short)
__AQLRT_VOTES(int)
__AQLRT_VOTES(long)
