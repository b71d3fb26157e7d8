// Writes back the hidden arguments that clang lists only for GPUs older than those supported, or for none.
// build: hidden.bundle portable --compress

#if defined(__GFX12__)
#define WAIT s_wait_kmcnt 0
#else
#define WAIT s_waitcnt lgkmcnt(0)
#endif

.macro store register, offset
  v_mov_b32 v1, \register
  global_store_dword v0, v1, s[2:3] offset:\offset
.endm

.text
.p2align 8
.globl rare_hidden
.protected rare_hidden
.type rare_hidden, @function
rare_hidden:
  s_load_dwordx2 s[2:3], s[0:1], 0
  s_load_dword s8, s[0:1], 8 + 120
  s_load_dwordx4 s[4:7], s[0:1], 8 + 192
  v_mov_b32 v0, 0
  WAIT
  store s8, 0
  store s4, 8
  store s5, 16
  store s6, 24
  store s7, 28
  s_endpgm

.rodata
.p2align 6
.amdhsa_kernel rare_hidden
  .amdhsa_kernarg_size 264
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr 4
  .amdhsa_next_free_sgpr 16
#if defined(__gfx90a__) || defined(__gfx9_4_generic__)
  .amdhsa_accum_offset 4
#endif
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .name: rare_hidden
    .symbol: rare_hidden.kd
    .kernarg_segment_size: 264
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .wavefront_size: 64
    .sgpr_count: 16
    .vgpr_count: 4
    .max_flat_workgroup_size: 64
    .args:
      - { .offset: 0, .size: 8, .value_kind: global_buffer, .address_space: global }
      - { .offset: 128, .size: 4, .value_kind: hidden_dynamic_lds_size }
      - { .offset: 200, .size: 4, .value_kind: hidden_private_base }
      - { .offset: 204, .size: 4, .value_kind: hidden_shared_base }
      - { .offset: 208, .size: 8, .value_kind: hidden_queue_ptr }
.end_amdgpu_metadata
