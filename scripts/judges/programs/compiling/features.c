#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>

#define KERNEL __attribute__((amdgpu_kernel, visibility("protected"))) void

KERNEL print(double angle, uint32_t limit) {
    uint32_t item = __builtin_amdgcn_workitem_id_x();
    assert(item < limit);
    printf("%u: %.6f\n", item, sin(angle));
}
