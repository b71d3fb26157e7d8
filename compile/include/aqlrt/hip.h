// The device's side of HIP and CUDA C++, for a clang that has no ROCm beside it.
//
// The host's C and C++ headers may be included after it. Their functions are overloads of these, for the host.
#pragma once
#pragma clang system_header
#include "base.h"
#include "hostcall.h"

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __AQLRT_BOUNDS(most, waves, ...) __attribute__((amdgpu_flat_work_group_size(1, most), amdgpu_waves_per_eu(waves)))
#ifdef __AQLRT_CUDA
// CUDA's second number counts blocks on an SM, which means nothing here.
#define __launch_bounds__(most, ...) __attribute__((amdgpu_flat_work_group_size(1, most)))
#else
#define __launch_bounds__(...) __AQLRT_BOUNDS(__VA_ARGS__, 1, 1)
#endif
#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];
#define __HIP_PLATFORM_AMD__ 1
#define __AQLRT_BOTH __host__ __device__ inline __attribute__((always_inline))

// As the C library has them, so that its headers may repeat them.
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef __INT8_TYPE__ int8_t;
typedef __INT16_TYPE__ int16_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINT8_TYPE__ uint8_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
#define NULL __null
#include <float.h>
#define INT_MAX __INT_MAX__
#define INT_MIN (-__INT_MAX__ - 1)
#define UINT_MAX (__INT_MAX__ * 2U + 1U)

namespace __aqlrt {
template <bool, class T = void> struct only_if {};
template <class T> struct only_if<true, T> { using type = T; };
template <bool condition, class T = void> using when = typename only_if<condition, T>::type;
// A parameter of this type takes no part in deducing T.
template <class T> using same = when<true, T>;
} // namespace __aqlrt

#include "hip/vectors.h"

#define __AQLRT_AXES(variable, read) \
    struct __aqlrt_##variable { \
        __declspec(property(get = get_x)) unsigned x; \
        __declspec(property(get = get_y)) unsigned y; \
        __declspec(property(get = get_z)) unsigned z; \
        __AQLRT_INLINE unsigned get_x() { return read(0); } \
        __AQLRT_INLINE unsigned get_y() { return read(1); } \
        __AQLRT_INLINE unsigned get_z() { return read(2); } \
        __device__ operator dim3() const { return {read(0), read(1), read(2)}; } \
        __device__ operator uint3() const { return {read(0), read(1), read(2)}; } \
    }; \
    static constexpr __device__ __aqlrt_##variable variable{};
__AQLRT_AXES(threadIdx, __aqlrt_item)
__AQLRT_AXES(blockIdx, __aqlrt_group)
__AQLRT_AXES(blockDim, __aqlrt_group_size)
__AQLRT_AXES(gridDim, __aqlrt_whole_groups)
#define hipThreadIdx_x threadIdx.x
#define hipThreadIdx_y threadIdx.y
#define hipThreadIdx_z threadIdx.z
#define hipBlockIdx_x blockIdx.x
#define hipBlockIdx_y blockIdx.y
#define hipBlockIdx_z blockIdx.z
#define hipBlockDim_x blockDim.x
#define hipBlockDim_y blockDim.y
#define hipBlockDim_z blockDim.z
#define hipGridDim_x gridDim.x
#define hipGridDim_y gridDim.y
#define hipGridDim_z gridDim.z

#include "hip/maths.h"
#include "hip/bits.h"
#include "hip/half.h"
#include "hip/atomics.h"
#include "hip/warp.h"
#include "hip/libc.h"
