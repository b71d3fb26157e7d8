// CUDA's integer intrinsics, and casts that keep the bits.
#pragma once
#pragma clang system_header

__AQLRT_INLINE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
__AQLRT_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
__AQLRT_INLINE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
__AQLRT_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
__AQLRT_INLINE long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
__AQLRT_INLINE double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
__AQLRT_INLINE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
__AQLRT_INLINE int __double2loint(double x) { return __double_as_longlong(x); }
__AQLRT_INLINE double __hiloint2double(int high, int low) { return __longlong_as_double((uint64_t)high << 32 | (unsigned)low); }

__AQLRT_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
__AQLRT_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
__AQLRT_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
__AQLRT_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
__AQLRT_INLINE int __ffs(int x) { return __builtin_ffs(x); }
__AQLRT_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
__AQLRT_INLINE unsigned __brev(unsigned x) { return __builtin_bitreverse32(x); }
__AQLRT_INLINE unsigned long long __brevll(unsigned long long x) { return __builtin_bitreverse64(x); }

__AQLRT_INLINE int __mulhi(int x, int y) { return (int64_t)x * y >> 32; }
__AQLRT_INLINE unsigned __umulhi(unsigned x, unsigned y) { return (uint64_t)x * y >> 32; }
__AQLRT_INLINE long long __mul64hi(long long x, long long y) { return (__int128)x * y >> 64; }
__AQLRT_INLINE unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return (unsigned __int128)x * y >> 64; }
__AQLRT_INLINE unsigned __umul24(unsigned x, unsigned y) { return (x & 0xffffff) * (y & 0xffffff); }
__AQLRT_INLINE int __mul24(int x, int y) { return (int64_t)(int((unsigned)x << 8) >> 8) * (int((unsigned)y << 8) >> 8); }
__AQLRT_INLINE unsigned __sad(int x, int y, unsigned sum) { return sum + (x > y ? (unsigned)x - y : (unsigned)y - x); }
__AQLRT_INLINE unsigned __usad(unsigned x, unsigned y, unsigned sum) { return sum + (x > y ? x - y : y - x); }

__AQLRT_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return ((uint64_t)high << 32 | low) << shift % 32 >> 32;
}

__AQLRT_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((uint64_t)high << 32 | low) >> shift % 32;
}

__AQLRT_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned result = 0;
    for (int byte = 0; byte < 4; byte++)
        result |= (((uint64_t)high << 32 | low) >> 8 * (selectors >> 4 * byte & 7) & 0xff) << 8 * byte;
    return result;
}

__AQLRT_INLINE int __dp4a(int x, int y, int sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(x >> shift) * (int8_t)(y >> shift);
    return sum;
}

template <class T> __AQLRT_INLINE T __ldg(const T *address) { return *address; }
