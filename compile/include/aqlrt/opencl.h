// OpenCL C's common built-in functions, for a clang that has no device libraries beside it. Clang itself defines
// the types and constants, and declares the functions that are not defined here.
#pragma once
#pragma clang system_header
#include "base.h"

#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define __AQLRT_BUILT_IN static inline __attribute__((overloadable, always_inline))

// Each applies X to the vector lengths, with how a vector splits into two parts and the length of the second.
#define __AQLRT_LENGTHS(X, ...) \
    X(2, s0, s1, __VA_ARGS__) X(3, s01, s2, __VA_ARGS__) X(4, lo, hi, __VA_ARGS__) \
    X(8, lo, hi, __VA_ARGS__) X(16, lo, hi, __VA_ARGS__)

// It applies X to each address space that a function may store to.
#ifdef __opencl_c_generic_address_space
#define __AQLRT_WRITABLE_SPACES(X, ...) X(__generic, __VA_ARGS__)
#else
#define __AQLRT_WRITABLE_SPACES(X, ...) X(__global, __VA_ARGS__) X(__local, __VA_ARGS__) X(__private, __VA_ARGS__)
#endif

// The vector forms of a function, from its form for shorter vectors. R is the type of the result.
#define __AQLRT_SPLIT_1(n, a, b, R, name, T) __AQLRT_BUILT_IN R##n name(T##n x) { return (R##n)(name(x.a), name(x.b)); }
#define __AQLRT_SPLIT_2(n, a, b, R, name, T, U) \
    __AQLRT_BUILT_IN R##n name(T##n x, U##n y) { return (R##n)(name(x.a, y.a), name(x.b, y.b)); }
#define __AQLRT_SPLIT_3(n, a, b, R, name, T, U) \
    __AQLRT_BUILT_IN R##n name(T##n x, T##n y, U##n z) { return (R##n)(name(x.a, y.a, z.a), name(x.b, y.b, z.b)); }

// A function of scalars x, y and z, and its vector forms.
#define __AQLRT_EACH_1(R, name, T, ...) \
    __AQLRT_BUILT_IN R name(T x) { return __VA_ARGS__; } \
    __AQLRT_LENGTHS(__AQLRT_SPLIT_1, R, name, T)
#define __AQLRT_EACH_2(R, name, T, U, ...) \
    __AQLRT_BUILT_IN R name(T x, U y) { return __VA_ARGS__; } \
    __AQLRT_LENGTHS(__AQLRT_SPLIT_2, R, name, T, U)
#define __AQLRT_EACH_3(R, name, T, U, ...) \
    __AQLRT_BUILT_IN R name(T x, T y, U z) { return __VA_ARGS__; } \
    __AQLRT_LENGTHS(__AQLRT_SPLIT_3, R, name, T, U)

// The forms in which a scalar stands for a vector of its copies.
#define __AQLRT_SPREAD_2(n, a, b, name, T, U) __AQLRT_BUILT_IN T##n name(T##n x, U y) { return name(x, (U##n)y); }
#define __AQLRT_SPREAD_3(n, a, b, name, T) \
    __AQLRT_BUILT_IN T##n name(T##n x, T y, T z) { return name(x, (T##n)y, (T##n)z); }

#include "opencl/groups.h"
#include "opencl/integers.h"
#include "opencl/floats.h"
#include "opencl/conversions.h"
#include "opencl/memory.h"

#pragma OPENCL EXTENSION cl_khr_fp16 : disable
