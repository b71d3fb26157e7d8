// The kernels of the bindings' examples and tests.
// build: example.bundle portable --compress -cl-kernel-arg-info -w -s

kernel void vadd(global const float *a, global const float *b, global float *sum, uint count) {
    size_t item = get_global_id(0);
    if (item < count)
        sum[item] = a[item] + b[item];
}

kernel void scale(global float *values, float factor) { values[get_global_id(0)] *= factor; }

typedef struct {
    char tag;
    double weight;
} Record;

kernel void unpack(Record record, int2 pair, global double *fields, global const int *absent) {
    fields[0] = record.tag;
    fields[1] = record.weight;
    fields[2] = pair.x - pair.y;
    fields[3] = absent == 0;
}

__attribute__((reqd_work_group_size(4, 2, 1)))
kernel void reverse(global uint *values, local uint *staging) {
    size_t item = get_local_linear_id();
    staging[item] = values[item];
    barrier(CLK_LOCAL_MEM_FENCE);
    values[item] = staging[7 - item] + get_global_offset(1);
}

global int counter = 40;

kernel void count(void) { atomic_inc(&counter); }

// Runs until another stream's `raise` does, which must get the flag by its address.
kernel void await(global atomic_int *flag) {
    while (!__opencl_atomic_load(flag, memory_order_acquire, memory_scope_all_svm_devices))
        __builtin_amdgcn_s_sleep(64);
}

kernel void raise(ulong flag) {
    __opencl_atomic_store((global atomic_int *)flag, 1, memory_order_release, memory_scope_all_svm_devices);
}

kernel void trap(void) { __builtin_trap(); }
