// build: by_hand.hsaco gfx90a

.macro kernel name, kernarg_size, vgprs
    .text
    .globl \name
    .p2align 8
    .type \name, @function
\name:
    s_endpgm
    .rodata
    .p2align 6
    .amdhsa_kernel \name
        .amdhsa_user_sgpr_private_segment_buffer 0
        .amdhsa_user_sgpr_kernarg_segment_ptr 1
        .amdhsa_user_sgpr_kernarg_preload_length 3
        .amdhsa_user_sgpr_kernarg_preload_offset 1
        .amdhsa_system_sgpr_workgroup_id_z 1
        .amdhsa_system_sgpr_workgroup_info 1
        .amdhsa_system_vgpr_workitem_id 1
        .amdhsa_float_round_mode_32 2
        .amdhsa_float_denorm_mode_32 1
        .amdhsa_ieee_mode 0
        .amdhsa_kernarg_size \kernarg_size
        .amdhsa_group_segment_fixed_size 512
        .amdhsa_next_free_vgpr \vgprs
        .amdhsa_next_free_sgpr 10
        .amdhsa_accum_offset 4
    .end_amdhsa_kernel
.endm

kernel no_metadata, 24, 200
kernel no_arguments_listed, 0, 8
kernel cut_short, 0, 8

#define REQUIRED .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .kernarg_segment_align: 4, \
    .wavefront_size: 64, .sgpr_count: 10, .vgpr_count: 8, .max_flat_workgroup_size: 256

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - { .name: renamed, .symbol: no_arguments_listed.kd, .kernarg_segment_size: 16, REQUIRED }
  - { .name: cut_short, .symbol: cut_short.kd, .kernarg_segment_size: 24, REQUIRED, .args: [
      { .offset: 0, .size: 8, .value_kind: global_buffer },
      { .offset: 8, .size: 4, .value_kind: hidden_block_count_x },
      { .offset: 20, .size: 2, .value_kind: hidden_group_size_x },
      { .offset: 26, .size: 2, .value_kind: hidden_remainder_x },
      { .offset: 88, .size: 8, .value_kind: hidden_hostcall_buffer } ] }
.end_amdgpu_metadata
