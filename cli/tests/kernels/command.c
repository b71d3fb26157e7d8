// build: command.bundle gfx1032,gfx942 --compress -s

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void
#define ITEM (__builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x())

struct Record {
    signed char tag;
    double weight;
    short count;
};

KERNEL add(const float *a, const float *b, float *sum, unsigned count) {
    if (ITEM < count)
        sum[ITEM] = a[ITEM] + b[ITEM];
}

KERNEL unpack(struct Record record, _Float16 half, __bf16 brain, double *fields, const int *absent) {
    fields[0] = record.tag;
    fields[1] = record.weight;
    fields[2] = record.count;
    fields[3] = half;
    fields[4] = (float)brain;
    fields[5] = absent == 0;
}

KERNEL shape(unsigned *sizes) {
    sizes[0] = __builtin_amdgcn_grid_size_x();
    sizes[1] = __builtin_amdgcn_grid_size_y();
    sizes[2] = __builtin_amdgcn_workgroup_size_x();
    sizes[3] = __builtin_amdgcn_workgroup_size_y();
}

KERNEL leave_alone(void *buffer) {}

KERNEL wait_for_flag(volatile int *flag) {
    while (!*flag)
        ;
}

// Its name has quotes and an escape character.
KERNEL odd(void) __asm__("odd \"name\" \x1b[31m");
KERNEL odd(void) {}
