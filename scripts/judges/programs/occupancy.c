// Kernels that each run short of another resource.

#define KERNEL(name, group_size, lds_words, ...)                                             \
    __attribute__((amdgpu_kernel, amdgpu_flat_work_group_size(group_size, group_size))) void \
    name(int *out) {                                                                         \
        static volatile __attribute__((address_space(3), loader_uninitialized)) int          \
            lds[lds_words + 1];                                                              \
        if (lds_words)                                                                       \
            lds[*out] = 1;                                                                   \
        __asm__ volatile("" ::: __VA_ARGS__);                                                \
        *out = __builtin_amdgcn_workitem_id_y() + __builtin_amdgcn_workgroup_id_x();         \
    }

KERNEL(light, 64, 0, "v3")
KERNEL(group_128, 128, 0, "v3")
KERNEL(group_448, 448, 0, "v3")
KERNEL(group_768, 768, 0, "v3")
KERNEL(group_1024, 1024, 0, "v3")
KERNEL(vgprs_41, 64, 0, "v40")
KERNEL(vgprs_73, 64, 0, "v72")
KERNEL(vgprs_100, 256, 0, "v99")
KERNEL(vgprs_130, 256, 0, "v129")
KERNEL(vgprs_250, 64, 0, "v249")
KERNEL(sgprs_60, 64, 0, "s59")
KERNEL(sgprs_78, 64, 0, "s77")
KERNEL(lds_3k, 64, 700, "v3")
KERNEL(lds_13k, 256, 3250, "v3")
KERNEL(lds_21k, 192, 5450, "v3")
KERNEL(lds_32k, 256, 8191, "v3")
