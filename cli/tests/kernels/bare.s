// build: bare.hsaco gfx1030

// store(unsigned char unused, unsigned *destination, unsigned value), with no metadata.
.text
.globl store
.p2align 8
.type store, @function
store:
    s_load_dwordx2 s[2:3], s[0:1], 8
    s_load_dword s4, s[0:1], 16
    s_waitcnt lgkmcnt(0)
    v_mov_b32 v1, s4
    global_store_dword v0, v1, s[2:3]
    s_endpgm

.rodata
.p2align 6
.amdhsa_kernel store
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size 24
    .amdhsa_next_free_vgpr 2
    .amdhsa_next_free_sgpr 5
.end_amdhsa_kernel
