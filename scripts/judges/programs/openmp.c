// OpenMP target offload on two devices, with mapped arrays, a reduction and a global.
#include <omp.h>

#include "expect.h"

enum { ITEMS = 4096 };
static int values[ITEMS];
int offset = 1;
#pragma omp declare target(offset)

int main(void) {
  EXPECT(omp_get_num_devices() == 2);
  for (int device = 0; device < 2; device++) {
    int on_host = 1;
    long sum = 0;
    offset = 5 + device;
    for (int i = 0; i < ITEMS; i++) values[i] = i;
#pragma omp target update to(offset) device(device)
#pragma omp target map(from : on_host) device(device)
    on_host = omp_is_initial_device();
#pragma omp target teams distribute parallel for num_teams(4) map(tofrom : values) reduction(+ : sum) device(device)
    for (int i = 0; i < ITEMS; i++) sum += values[i] = 2 * values[i] + offset;
    EXPECT(!on_host && values[ITEMS - 1] == 2 * (ITEMS - 1) + offset && sum == (long)ITEMS * (ITEMS - 1 + offset));
  }
  int host = omp_get_initial_device(), *first = omp_target_alloc(sizeof values, 0), *second = omp_target_alloc(sizeof values, 1);
  EXPECT(!omp_target_memcpy(first, values, sizeof values, 0, 0, 0, host));
  EXPECT(!omp_target_memcpy(second, first, sizeof values, 0, 0, 1, 0));
  EXPECT(!omp_target_memcpy(values, second, 4, 0, 4 * 100, host, 1) && values[0] == values[100]);
  puts("ok openmp");
}
