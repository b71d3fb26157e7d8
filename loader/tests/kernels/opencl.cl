// build: opencl.hsaco gfx1032 -cl-kernel-arg-info -cl-uniform-work-group-size -w -s

__attribute__((reqd_work_group_size(64, 2, 1)))
kernel void stage(global const float *input, local float4 *staging, uint count) {
    volatile local float fixed[8192];
    fixed[get_local_id(0)] = input[0];
    staging[0].x = fixed[count];
}

kernel void report(int value) { printf("value %d", value); }
