// `float4` and its kin, under the name that HIP gives them, so that kernels' symbols are the same with its headers.
#pragma once
#pragma clang system_header

template <class T, unsigned length> struct HIP_vector_type;
template <class T> struct HIP_vector_type<T, 1> { T x; };
template <class T> struct alignas(2 * sizeof(T)) HIP_vector_type<T, 2> { T x, y; };
template <class T> struct HIP_vector_type<T, 3> { T x, y, z; };
template <class T> struct alignas(4 * sizeof(T)) HIP_vector_type<T, 4> { T x, y, z, w; };

#define __AQLRT_VECTORS(name, T) \
    using name##1 = HIP_vector_type<T, 1>; \
    using name##2 = HIP_vector_type<T, 2>; \
    using name##3 = HIP_vector_type<T, 3>; \
    using name##4 = HIP_vector_type<T, 4>; \
    __AQLRT_BOTH constexpr name##1 make_##name##1(T x) { return {x}; } \
    __AQLRT_BOTH constexpr name##2 make_##name##2(T x, T y) { return {x, y}; } \
    __AQLRT_BOTH constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    __AQLRT_BOTH constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
__AQLRT_VECTORS(char, char)
__AQLRT_VECTORS(uchar, unsigned char)
__AQLRT_VECTORS(short, short)
__AQLRT_VECTORS(ushort, unsigned short)
__AQLRT_VECTORS(int, int)
__AQLRT_VECTORS(uint, unsigned)
__AQLRT_VECTORS(long, long)
__AQLRT_VECTORS(ulong, unsigned long)
__AQLRT_VECTORS(longlong, long long)
__AQLRT_VECTORS(ulonglong, unsigned long long)
__AQLRT_VECTORS(float, float)
__AQLRT_VECTORS(double, double)

struct dim3 {
    unsigned x, y, z;
    __AQLRT_BOTH constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace __aqlrt {
template <class T, unsigned n, class F>
__AQLRT_BOTH HIP_vector_type<T, n> zip(HIP_vector_type<T, n> a, const HIP_vector_type<T, n> &b, F combine) {
    a.x = combine(a.x, b.x);
    if constexpr (n > 1) a.y = combine(a.y, b.y);
    if constexpr (n > 2) a.z = combine(a.z, b.z);
    if constexpr (n > 3) a.w = combine(a.w, b.w);
    return a;
}
} // namespace __aqlrt

// CUDA has no such operators, so its programs define their own. Those are preferred to templates.
#define __AQLRT_VECTOR_OPERATOR(op) \
    template <class T, unsigned n> \
    __AQLRT_BOTH HIP_vector_type<T, n> operator op(const HIP_vector_type<T, n> &a, const HIP_vector_type<T, n> &b) { \
        return __aqlrt::zip(a, b, [](T x, T y) { return x op y; }); \
    } \
    template <class T, unsigned n> \
    __AQLRT_BOTH HIP_vector_type<T, n> operator op(const HIP_vector_type<T, n> &a, __aqlrt::same<T> b) { \
        return __aqlrt::zip(a, a, [=](T x, T) { return x op b; }); \
    } \
    template <class T, unsigned n> \
    __AQLRT_BOTH HIP_vector_type<T, n> operator op(__aqlrt::same<T> a, const HIP_vector_type<T, n> &b) { \
        return __aqlrt::zip(b, b, [=](T y, T) { return a op y; }); \
    } \
    template <class T, unsigned n, class Other> \
    __AQLRT_BOTH HIP_vector_type<T, n> &operator op##=(HIP_vector_type<T, n> &a, const Other &b) { return a = a op b; }
__AQLRT_VECTOR_OPERATOR(+)
__AQLRT_VECTOR_OPERATOR(-)
__AQLRT_VECTOR_OPERATOR(*)
__AQLRT_VECTOR_OPERATOR(/)
__AQLRT_VECTOR_OPERATOR(%)
__AQLRT_VECTOR_OPERATOR(&)
__AQLRT_VECTOR_OPERATOR(|)
__AQLRT_VECTOR_OPERATOR(^)

template <class T, unsigned n> __AQLRT_BOTH HIP_vector_type<T, n> operator-(const HIP_vector_type<T, n> &a) {
    return __aqlrt::zip(a, a, [](T x, T) { return -x; });
}

template <class T, unsigned n> __AQLRT_BOTH bool operator==(const HIP_vector_type<T, n> &a, const HIP_vector_type<T, n> &b) {
    bool are_equal = true;
    __aqlrt::zip(a, b, [&](T x, T y) { return are_equal &= x == y; });
    return are_equal;
}

template <class T, unsigned n> __AQLRT_BOTH bool operator!=(const HIP_vector_type<T, n> &a, const HIP_vector_type<T, n> &b) {
    return !(a == b);
}
