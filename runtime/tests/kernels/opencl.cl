// What only OpenCL C has: LDS arguments, a required group size, a global offset and printf through a buffer.
// build: opencl.bundle portable --compress -Wno-incompatible-pointer-types -Wno-inline-asm -w

kernel void mix(global ulong *out, local uchar *bytes, local ulong *words) {
  size_t id = get_local_id(0), last = get_local_size(0) - 1;
  bytes[id] = id;
  words[id] = get_global_id(0) << 8;
  barrier(CLK_LOCAL_MEM_FENCE);
  out[get_global_id(0) - get_global_offset(0)] = words[last - id] | bytes[id];
}

__attribute__((reqd_work_group_size(8, 2, 1))) kernel void fixed(void) {}

kernel void greet(int number, float real) {
  printf("%s: %d %5.2f %#lx %c %v3hhd %v2hlf 100%%\n", "hello", number, real, 1ul << 40, 'z', (char3)(1, -2, 3),
         (float2)(real, 1));
}

kernel void scale(global float *out, const global float *in, float k) { out[get_global_id(0)] = k * in[get_global_id(0)]; }

kernel void add(global float *restrict out, global half *restrict in, global float4 *other, global uchar *bytes, int2 pair) {
  out[0] = *(global short *)in + other->x + *bytes + pair.y;
}
