kernel void reverse(global int *values, local int *staging) {
    staging[get_local_id(0)] = values[get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    values[get_local_id(0)] = staging[get_local_size(0) - 1 - get_local_id(0)];
}
