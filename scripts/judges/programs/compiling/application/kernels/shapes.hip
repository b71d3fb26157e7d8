// Signatures of every shape that the bindings must give a name and a type.
#include "factor.h"
#include <hip/hip_fp16.h>

struct Inner { short type; bool self; };
struct Options { char tag; double weight; Inner inner[2]; float4 colour; };
struct __attribute__((packed)) Packed { char a; int b; };

__global__ void match(const float *in, float *out, int count) { *out = *in * FACTOR + count; }

__global__ void self(Options options, Packed packed, const half *small, float *out) {
    *out = options.tag + options.weight + options.inner[1].type + options.inner[1].self + options.colour.w + packed.b + (float)*small;
}

__global__ void set(int *out) { *out = 1; }
__global__ void set(float *out) { *out = 2; }

namespace ops {
template <class T, int N> __global__ void fill(T *out, const void *) { *out = N; }
template __global__ void fill<long, -3>(long *, const void *);
} // namespace ops

#ifdef __GFX11__
extern "C" __global__ void module(uint3 *out) { *out = {1, 2, 3}; }
#endif
