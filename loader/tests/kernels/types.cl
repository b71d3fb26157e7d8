// build: types_cl.hsaco gfx1032 -w -s
// build: types_cl_debug.hsaco gfx1032 -w -g -fdebug-compilation-dir=.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef float real;
typedef struct { int count; float4 colour; } Style;

kernel void mixed(global float *restrict out, global const uchar4 *in, constant half *table, local long *shared,
                  float3 point, unsigned int count, global real *own, Style style) {
    *out = 1;
}
