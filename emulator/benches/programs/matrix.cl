// Matrix instructions in a loop, for scripts/bench-emulator. Every factor is 1, so each result is 16 times `rounds`.

#define VECTOR(type, count) type __attribute__((ext_vector_type(count)))

// Each round is a product of 16 by 16 matrices, which takes `steps` instructions.
#define KERNEL(name, Factor, one, Sum, steps, instruction)                                                             \
  kernel void name(global float *out, int rounds) {                                                                    \
    Factor a = one;                                                                                                    \
    Sum sum = 0;                                                                                                       \
    for (int step = 0; step < steps * rounds; step++)                                                                  \
      sum = instruction;                                                                                               \
    out[get_global_id(0)] = sum[0];                                                                                    \
  }

#ifdef __gfx942__
KERNEL(f16, VECTOR(_Float16, 4), 1, float4, 1, __builtin_amdgcn_mfma_f32_16x16x16f16(a, a, sum, 0, 0, 0))
KERNEL(f32, float, 1, float4, 4, __builtin_amdgcn_mfma_f32_16x16x4f32(a, a, sum, 0, 0, 0))
#else
KERNEL(f16, VECTOR(_Float16, 16), 1, float8, 1, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, a, sum))
KERNEL(i8, int4, 0x01010101, int8, 1, __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(1, a, 1, a, sum, 0))
#endif
