// Each kernel asserts what HIP's or CUDA's documentation promises, so it also passes with ROCm's headers.
// They run as 3 by 2 groups of 128.
#ifdef AS_CUDA
#include "cuda_fp16.h"
#define ALL 0xffffffffu
#else
#include <hip/hip_fp16.h>
#include <hip/hip_runtime.h>
#define ALL (~0ull >> (64 - warpSize))
#endif
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <limits>

#if defined(ONLY_ROCM) && defined(__AQLRT_BOTH)
#error "ROCm is not used"
#endif

__constant__ int primes[] = {2, 3, 5, 7};

__device__ void indices(int *counts) {
    assert(blockDim.x == 128 && blockDim.y == 1 && gridDim.x == 3 && gridDim.y == 2 && gridDim.z == 1);
    assert(threadIdx.y == 0 && blockIdx.z == 0 && dim3(gridDim).y == 2);
    atomicAdd(counts, (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x);
}

__device__ void sharing() {
    __shared__ int fixed[128];
    extern __shared__ int dynamic[];
    int item = threadIdx.x;
    fixed[item] = item, dynamic[item] = primes[item % 4];
    __syncthreads();
    assert(fixed[127 - item] == 127 - item && dynamic[127 - item] == primes[3 - item % 4]);
    assert(__syncthreads_count(item % 3 == 0) == 43);
    assert(__syncthreads_or(item == 100) && !__syncthreads_and(item != 100));
}

__device__ void shuffles() {
    int item = threadIdx.x, lane = item % warpSize, first = item - lane;
    assert(warpSize == LANES);
    assert(__shfl_sync(ALL, item, warpSize - 1) == first + warpSize - 1);
    assert(__shfl_sync(ALL, item, 10, 8) == item / 8 * 8 + 2);
    assert(__shfl_up_sync(ALL, item * 0.5, 3) == (lane < 3 ? item : item - 3) * 0.5);
    assert(__shfl_down_sync(ALL, (long long)item << 33, 5, 16) == (long long)(item % 16 < 11 ? item + 5 : item) << 33);
    float sum = item;
    for (int distance = warpSize / 2; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(ALL, sum, distance);
    assert(sum == warpSize * first + warpSize * (warpSize - 1) / 2);
    assert(__ballot_sync(ALL, item == 40) == (40 / warpSize == item / warpSize ? 1ull << 40 % warpSize : 0));
    assert(__any_sync(ALL, lane == 7) && !__all_sync(ALL, lane != 7) && __activemask() == ALL);
}

__device__ void atomics(int *counts, float *sums) {
    int item = threadIdx.x;
    atomicMax(counts + 1, item), atomicMin(counts + 2, -item), atomicOr(counts + 3, 1 << item % 5);
    atomicSub(counts + 4, 2), atomicInc((unsigned *)counts + 5, 99), atomicAdd(sums, 0.25f);
    if (atomicCAS(counts + 6, 0, 9) == 0)
        atomicAdd(counts + 7, 1);
    __shared__ double total;
    if (item == 0)
        total = 0;
    __syncthreads();
    atomicAdd(&total, 0.5);
    __syncthreads();
    assert(total == 64);
}

__device__ void numbers(float one) {
    half third = __float2half(one / 3);
    assert(__half_as_ushort(third) == 0x3555 && __half2float(third * half(3.0f)) == 1);
    half2 pair = __hfma2(__floats2half2_rn(one, 2), __floats2half2_rn(3, 4), __float2half2_rn(0.5f));
    assert(__low2float(pair) == 3.5f && __high2float(pair) == 8.5f && __hlt(third, hsqrt(third)));
    float4 vector = make_float4(one, 2, 3, 4) * 2.0f + make_float4(1, 1, 1, 1);
    assert(vector.x == 3 && vector.w == 9 && alignof(float4) == 16 && sizeof(float3) == 12);
    int whole = one;
    assert(__popc(0xf0f * whole) == 8 && __clz(whole) == 31 && __ffs(8 * whole) == 4 && __brev(whole) == 1u << 31);
    assert(__umulhi(whole << 20, 1 << 20) == 256 && __byte_perm(0x33221100 * whole, 0x77665544, 0x7140) == 0x77114400);
    assert(__float_as_uint(one) == 0x3f800000 && __float2int_rn(2.5f * one) == 2 && __float2int_rd(-0.5f * one) == -1);
    assert(min(whole, -2) == -2 && max(one, 0.5f) == 1 && abs(-one) == 1 && std::max(whole, 4) == 4);
    assert(std::sqrt(4 * one) == 2 && std::isinf(std::numeric_limits<float>::infinity() * one));
    assert(fabsf(__expf(one) - 2.7182817f) < 1e-6f && fabsf(__sinf(one) - 0.84147098f) < 1e-5f);
}

extern "C" __global__ void __launch_bounds__(128) features(int *counts, float *sums, float one) {
    indices(counts), sharing(), shuffles(), atomics(counts, sums), numbers(one);
}

extern "C" __global__ void print(float half) {
    const char *names[] = {"a", "a string of more than the 56 bytes that one packet can carry"};
    printf("%u: %s|%5.2f|%-4d|%c|%lld|%%|%*x\n", threadIdx.x, names[threadIdx.x % 2], half, -7, 'z', 1ll << 40, 4, 255);
}

extern "C" __global__ void refuse(int limit) {
    assert((int)threadIdx.x < limit);
}

#ifdef HEAP
extern "C" __global__ void allocate(float *out) {
    float *volatile kept = new float(tgammaf(5 + out[threadIdx.x]));
    out[threadIdx.x] = *kept + threadIdx.x;
    delete kept;
}
#endif
