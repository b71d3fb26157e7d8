// What the headers of all three languages share. It is valid as C, as OpenCL C and as HIP.
#pragma once
#pragma clang system_header

#ifdef __HIP__
#define __AQLRT_DEVICE __attribute__((device))
#else
#define __AQLRT_DEVICE
#endif
#define __AQLRT_INLINE static inline __AQLRT_DEVICE __attribute__((always_inline))
#define __AQLRT_FUNCTION static inline __AQLRT_DEVICE

// OpenCL C has its own names for these address spaces.
#ifdef __OPENCL_C_VERSION__
#define __AQLRT_GLOBAL __global
#define __AQLRT_CONSTANT __constant
#define __AQLRT_TABLE static __constant
#else
#define __AQLRT_GLOBAL __attribute__((address_space(1)))
#define __AQLRT_CONSTANT __attribute__((address_space(4)))
#define __AQLRT_TABLE static const __AQLRT_DEVICE
#endif

// A hidden argument, by its offset in the block of code object versions 5 and 6.
#define __AQLRT_HIDDEN(type, offset) \
    (*(__AQLRT_CONSTANT const type *)((__AQLRT_CONSTANT const char *)__builtin_amdgcn_implicitarg_ptr() + (offset)))

// These take an axis from 0 to 2.
__AQLRT_INLINE unsigned __aqlrt_whole_groups(unsigned axis) { return __AQLRT_HIDDEN(unsigned, 4 * axis); }
__AQLRT_INLINE unsigned __aqlrt_group_size(unsigned axis) { return __AQLRT_HIDDEN(unsigned short, 12 + 2 * axis); }
__AQLRT_INLINE unsigned __aqlrt_remainder(unsigned axis) { return __AQLRT_HIDDEN(unsigned short, 18 + 2 * axis); }

__AQLRT_INLINE unsigned __aqlrt_item(unsigned axis) {
    return axis == 0   ? __builtin_amdgcn_workitem_id_x()
           : axis == 1 ? __builtin_amdgcn_workitem_id_y()
                       : __builtin_amdgcn_workitem_id_z();
}

__AQLRT_INLINE unsigned __aqlrt_group(unsigned axis) {
    return axis == 0   ? __builtin_amdgcn_workgroup_id_x()
           : axis == 1 ? __builtin_amdgcn_workgroup_id_y()
                       : __builtin_amdgcn_workgroup_id_z();
}

__AQLRT_INLINE unsigned __aqlrt_lane(void) {
    unsigned low = __builtin_amdgcn_mbcnt_lo(~0u, 0);
    return __AQLRT_WAVE_SIZE == 32 ? low : __builtin_amdgcn_mbcnt_hi(~0u, low);
}

// A bit for each active lane of the wave in which `condition` holds.
__AQLRT_INLINE unsigned long __aqlrt_ballot(int condition) {
#if __AQLRT_WAVE_SIZE == 32
    return __builtin_amdgcn_ballot_w32(condition != 0);
#else
    return __builtin_amdgcn_ballot_w64(condition != 0);
#endif
}

// The `value` of another lane of the wave.
__AQLRT_INLINE int __aqlrt_read_lane(int value, unsigned lane) {
    int result = __builtin_amdgcn_ds_bpermute(lane * 4, value);
#if __AQLRT_WAVE_SIZE == 64 && (defined(__GFX10__) || defined(__GFX11__))
    // On these GPUs that instruction stays within each half of the wave.
    if (__aqlrt_ballot((lane ^ __aqlrt_lane()) & 32)) {
        for (unsigned each = 0; each < 64; each++) {
            int theirs = __builtin_amdgcn_readlane(value, each);
            result = each == lane % 64 ? theirs : result;
        }
    }
#endif
    return result;
}

__AQLRT_INLINE void __aqlrt_group_barrier(void) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
