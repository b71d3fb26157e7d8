// Sums an array: each block in dynamic LDS, then atomically.

#include <hip/hip_runtime.h>

__constant__ int weight = 3;

namespace reduce {
template <class T> __global__ void sum(const T *input, T *total, unsigned count) {
    extern __shared__ T partial[];
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    partial[threadIdx.x] = index < count ? input[index] : 0;
    for (unsigned stride = blockDim.x / 2; stride > 0; stride /= 2) {
        __syncthreads();
        if (threadIdx.x < stride)
            partial[threadIdx.x] += partial[threadIdx.x + stride];
    }
    if (threadIdx.x == 0)
        atomicAdd(total, weight * partial[0]);
}

template __global__ void sum<int>(const int *, int *, unsigned);
} // namespace reduce
