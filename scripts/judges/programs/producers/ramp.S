// ramp(unsigned *output, unsigned start), with no metadata.

.text
.globl ramp
.p2align 8
.type ramp, @function
ramp:
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_load_dword s6, s[0:1], 8
    v_lshlrev_b32 v1, 2, v0
#ifdef __GFX12__
    s_wait_kmcnt 0
#else
    s_waitcnt lgkmcnt(0)
#endif
    v_add3_u32 v0, v0, s6, 0
    global_store_dword v1, v0, s[4:5]
    s_endpgm

.rodata
.p2align 6
.amdhsa_kernel ramp
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size 12
    .amdhsa_next_free_vgpr 2
    .amdhsa_next_free_sgpr 7
#ifdef __GFX9__
    .amdhsa_accum_offset 4
#endif
.end_amdhsa_kernel
