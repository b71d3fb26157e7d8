// Work-items, barriers and sub-groups. A sub-group is a wave.
#pragma once
#pragma clang system_header

__AQLRT_BUILT_IN uint get_work_dim(void) { return __AQLRT_HIDDEN(ushort, 64); }
__AQLRT_BUILT_IN size_t get_local_id(uint axis) { return axis < 3 ? __aqlrt_item(axis) : 0; }
__AQLRT_BUILT_IN size_t get_group_id(uint axis) { return axis < 3 ? __aqlrt_group(axis) : 0; }
__AQLRT_BUILT_IN size_t get_global_offset(uint axis) { return axis < 3 ? __AQLRT_HIDDEN(ulong, 40 + 8 * axis) : 0; }
__AQLRT_BUILT_IN size_t get_enqueued_local_size(uint axis) { return axis < 3 ? __aqlrt_group_size(axis) : 1; }

__AQLRT_BUILT_IN size_t get_local_size(uint axis) {
    return axis >= 3 ? 1 : __aqlrt_group(axis) < __aqlrt_whole_groups(axis) ? __aqlrt_group_size(axis) : __aqlrt_remainder(axis);
}

__AQLRT_BUILT_IN size_t get_num_groups(uint axis) {
    return axis < 3 ? __aqlrt_whole_groups(axis) + (__aqlrt_remainder(axis) != 0) : 1;
}

__AQLRT_BUILT_IN size_t get_global_size(uint axis) {
    return axis < 3 ? __aqlrt_whole_groups(axis) * __aqlrt_group_size(axis) + __aqlrt_remainder(axis) : 1;
}

__AQLRT_INLINE size_t __aqlrt_index(uint axis) { return __aqlrt_group(axis) * __aqlrt_group_size(axis) + __aqlrt_item(axis); }
__AQLRT_BUILT_IN size_t get_global_id(uint axis) { return axis < 3 ? __aqlrt_index(axis) + get_global_offset(axis) : 0; }

__AQLRT_BUILT_IN size_t get_global_linear_id(void) {
    return (__aqlrt_index(2) * get_global_size(1) + __aqlrt_index(1)) * get_global_size(0) + __aqlrt_index(0);
}

__AQLRT_BUILT_IN size_t get_local_linear_id(void) {
    return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}

__AQLRT_INLINE uint __aqlrt_items_in_group(void) { return get_local_size(0) * get_local_size(1) * get_local_size(2); }

// A fence here orders all memory, whichever its flags name.
__AQLRT_BUILT_IN void barrier(cl_mem_fence_flags flags) {
    if (flags)
        __aqlrt_group_barrier();
    else
        __builtin_amdgcn_s_barrier();
}

__AQLRT_BUILT_IN void work_group_barrier(cl_mem_fence_flags flags) { barrier(flags); }
__AQLRT_BUILT_IN void mem_fence(cl_mem_fence_flags flags) { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup"); }
__AQLRT_BUILT_IN void read_mem_fence(cl_mem_fence_flags flags) { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"); }
__AQLRT_BUILT_IN void write_mem_fence(cl_mem_fence_flags flags) { __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); }

#if __OPENCL_C_VERSION__ >= 200
#define __AQLRT_FENCE(order) \
    if (scope == __OPENCL_MEMORY_SCOPE_ALL_SVM_DEVICES) __builtin_amdgcn_fence(order, ""); \
    else if (scope == __OPENCL_MEMORY_SCOPE_DEVICE) __builtin_amdgcn_fence(order, "agent"); \
    else __builtin_amdgcn_fence(order, "workgroup");

__AQLRT_BUILT_IN void atomic_work_item_fence(cl_mem_fence_flags flags, memory_order order, memory_scope scope) {
    switch ((int)order) {
    case __ATOMIC_RELAXED: break;
    case __ATOMIC_ACQUIRE: __AQLRT_FENCE(__ATOMIC_ACQUIRE) break;
    case __ATOMIC_RELEASE: __AQLRT_FENCE(__ATOMIC_RELEASE) break;
    case __ATOMIC_ACQ_REL: __AQLRT_FENCE(__ATOMIC_ACQ_REL) break;
    default: __AQLRT_FENCE(__ATOMIC_SEQ_CST)
    }
}

__AQLRT_BUILT_IN void work_group_barrier(cl_mem_fence_flags flags, memory_scope scope) {
    atomic_work_item_fence(flags, memory_order_release, scope);
    __builtin_amdgcn_s_barrier();
    atomic_work_item_fence(flags, memory_order_acquire, scope);
}
#endif

__AQLRT_BUILT_IN uint get_sub_group_local_id(void) { return __aqlrt_lane(); }
__AQLRT_BUILT_IN uint get_sub_group_id(void) { return get_local_linear_id() / __AQLRT_WAVE_SIZE; }
__AQLRT_BUILT_IN uint get_num_sub_groups(void) { return (__aqlrt_items_in_group() + __AQLRT_WAVE_SIZE - 1) / __AQLRT_WAVE_SIZE; }

__AQLRT_BUILT_IN uint get_max_sub_group_size(void) {
    return __builtin_elementwise_min(__aqlrt_group_size(0) * __aqlrt_group_size(1) * __aqlrt_group_size(2), (uint)__AQLRT_WAVE_SIZE);
}

__AQLRT_BUILT_IN uint get_sub_group_size(void) {
    return __builtin_elementwise_min(__aqlrt_items_in_group() - get_sub_group_id() * __AQLRT_WAVE_SIZE, (uint)__AQLRT_WAVE_SIZE);
}

__AQLRT_BUILT_IN void sub_group_barrier(cl_mem_fence_flags flags) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

__AQLRT_BUILT_IN int sub_group_any(int predicate) { return __aqlrt_ballot(predicate) != 0; }
__AQLRT_BUILT_IN int sub_group_all(int predicate) { return __aqlrt_ballot(!predicate) == 0; }

#define __AQLRT_SUB_GROUP_SCAN(T, name, combined) \
    __AQLRT_BUILT_IN T sub_group_scan_inclusive_##name(T x) { \
        for (uint distance = 1, lane = __aqlrt_lane(); distance < __AQLRT_WAVE_SIZE; distance *= 2) { \
            T y = sub_group_broadcast(x, lane >= distance ? lane - distance : lane); \
            x = lane >= distance ? (combined) : x; \
        } \
        return x; \
    } \
    __AQLRT_BUILT_IN T sub_group_reduce_##name(T x) { \
        return sub_group_broadcast(sub_group_scan_inclusive_##name(x), get_sub_group_size() - 1); \
    }

#define __AQLRT_SUB_GROUP(T) \
    __AQLRT_BUILT_IN T sub_group_broadcast(T x, uint lane) { \
        union { T value; int words[sizeof(T) / 4]; } parts = {x}; \
        for (uint word = 0; word < sizeof(T) / 4; word++) \
            parts.words[word] = __aqlrt_read_lane(parts.words[word], lane); \
        return parts.value; \
    } \
    __AQLRT_BUILT_IN T sub_group_shuffle(T x, uint lane) { return sub_group_broadcast(x, lane); } \
    __AQLRT_BUILT_IN T sub_group_shuffle_xor(T x, uint flipped) { return sub_group_broadcast(x, __aqlrt_lane() ^ flipped); } \
    __AQLRT_SUB_GROUP_SCAN(T, add, x + y) \
    __AQLRT_SUB_GROUP_SCAN(T, min, __builtin_elementwise_min(x, y)) \
    __AQLRT_SUB_GROUP_SCAN(T, max, __builtin_elementwise_max(x, y))
__AQLRT_SUB_GROUP(int)
__AQLRT_SUB_GROUP(uint)
__AQLRT_SUB_GROUP(long)
__AQLRT_SUB_GROUP(ulong)
__AQLRT_SUB_GROUP(float)
__AQLRT_SUB_GROUP(double)
