// Memory that the host and GPUs use together, and workgroups that wait for each other: hip_together SCENARIO...
#include <hip/hip_runtime.h>
#include <hip/hip_cooperative_groups.h>

#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

#include "expect.h"

#define CALL(call) EXPECT((call) == 0)

constexpr int items = 3000, bytes = items * 4;

__global__ void twice(int *to, const int *from) {
  int item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item < items) to[item] = 2 * from[item];
}

static int *numbered(void *memory) {
  for (int i = 0; i < items; i++) ((int *)memory)[i] = i;
  return (int *)memory;
}

static void expect_doubled(int *to, const int *from) {
  twice<<<(items + 255) / 256, 256>>>(to, from);
  CALL(hipDeviceSynchronize());
  for (int i = 0; i < items; i++) EXPECT(to[i] == 2 * i);
}

static int attribute(hipDeviceAttribute_t name) {
  int value;
  CALL(hipDeviceGetAttribute(&value, name, 0));
  return value;
}

static int advice(const void *memory, hipMemRangeAttribute name) {
  int value;
  CALL(hipMemRangeGetAttribute(&value, 4, name, memory, bytes));
  return value;
}

__managed__ int variable[items];

static void managed() {
  int *from, *to, copied[items];
  EXPECT(attribute(hipDeviceAttributeManagedMemory) && attribute(hipDeviceAttributeConcurrentManagedAccess));
  CALL(hipMallocManaged(&from, bytes) || hipMallocManaged(&to, bytes));
  CALL(hipMemAdvise(numbered(from), bytes, hipMemAdviseSetReadMostly, 0));
  CALL(hipMemAdvise(to, bytes, hipMemAdviseSetPreferredLocation, 0) || hipMemPrefetchAsync(from, bytes, 0, 0));
  expect_doubled(to, from);
  EXPECT(advice(from, hipMemRangeAttributeReadMostly) && !advice(to, hipMemRangeAttributeReadMostly));
  EXPECT(advice(to, hipMemRangeAttributePreferredLocation) == 0);
  EXPECT(advice(from, hipMemRangeAttributeLastPrefetchLocation) == 0);
  CALL(hipMemPrefetchAsync(from, bytes, hipCpuDeviceId, 0) || hipDeviceSynchronize());
  EXPECT(advice(from, hipMemRangeAttributeLastPrefetchLocation) == hipCpuDeviceId);

  int *vram;
  CALL(hipMalloc(&vram, bytes) || hipMemcpy(vram, to, bytes, hipMemcpyDefault) || hipMemset(to, 0, bytes));
  CALL(hipMemcpy(from, vram, bytes, hipMemcpyDefault) || hipMemcpy(copied, from, bytes, hipMemcpyDefault));
  CALL(hipDeviceSynchronize());
  EXPECT(to[7] == 0 && copied[items - 1] == 2 * (items - 1));
  expect_doubled(variable, numbered(from));
  CALL(hipFree(from) || hipFree(to));
}

// As llama.cpp does with its weights.
static void mapped_file() {
  int values[items], *to, file = memfd_create("weights", 0);
  EXPECT(write(file, numbered(values), bytes) == bytes);
  int *weights = (int *)mmap(nullptr, bytes, PROT_READ, MAP_SHARED, file, 0);
  CALL(hipHostRegister(weights, bytes, hipHostRegisterPortable | hipHostRegisterReadOnly) || hipHostMalloc(&to, bytes));
  expect_doubled(to, weights);
  CALL(hipHostUnregister(weights) || munmap(weights, bytes));
}

// Two ranges share a page, and one outlives the other.
static void overlapping() {
  int *from = numbered(malloc(3 * bytes)), *to = from + items, *seen;
  CALL(hipHostRegister(from, bytes, 0) || hipHostRegister(to, bytes, 0) || hipHostGetDevicePointer((void **)&seen, to, 0));
  EXPECT(seen == to);
  expect_doubled(to, from);
  CALL(hipHostUnregister(from));
  expect_doubled(numbered(to), to);
}

// It needs XNACK.
static void pageable() {
  static int global[items];
  int local[items];
  EXPECT(attribute(hipDeviceAttributePageableMemoryAccess));
  expect_doubled(local, numbered(global));
  for (size_t size : {bytes, 40 << 20, bytes, 40 << 20}) {
    int *memory = (int *)malloc(size);
    expect_doubled(memory + size / 4 - items, numbered(local));
    free(memory);
  }
}

// Each round moves every value on by one workgroup.
__global__ void rotate(int *values, int rounds) {
  auto grid = cooperative_groups::this_grid();
  for (int round = 0; round < rounds; round++) {
    int next = values[(grid.thread_rank() + blockDim.x) % grid.size()];
    grid.sync();
    values[grid.thread_rank()] = next + 1;
    grid.sync();
  }
}

static void cooperative() {
  constexpr int lds = 60000, size = 128;
  int *values, rounds = 3, each;
  EXPECT(attribute(hipDeviceAttributeCooperativeLaunch));
  CALL(hipOccupancyMaxActiveBlocksPerMultiprocessor(&each, rotate, size, lds));
  int most = each * attribute(hipDeviceAttributeMultiprocessorCount);
  void *arguments[] = {&values, &rounds};
  for (int groups : {5, most}) {
    int count = groups * size, *seen = new int[count];
    for (int i = 0; i < count; i++) seen[i] = 10 * i;
    CALL(hipMalloc(&values, count * 4) || hipMemcpy(values, seen, count * 4, hipMemcpyDefault));
    CALL(hipLaunchCooperativeKernel((void *)rotate, groups, size, arguments, lds, 0));
    CALL(hipMemcpy(seen, values, count * 4, hipMemcpyDefault));
    for (int i = 0; i < count; i++) EXPECT(seen[i] == (i + rounds * size) % count * 10 + rounds);
  }
  EXPECT(hipLaunchCooperativeKernel((void *)rotate, 3 * most, size, arguments, lds, 0) == hipErrorCooperativeLaunchTooLarge);
}

// Each GPU takes the other's values.
__global__ void exchange(int *values) {
  auto grids = cooperative_groups::this_multi_grid();
  int item = cooperative_groups::this_grid().thread_rank(), own = grids.grid_rank();
  values[own * 128 + item] = 1000 * own + item;
  grids.sync();
  int other = values[(1 - own) * 128 + item];
  grids.sync();
  values[own * 128 + item] = other;
}

static void two_grids() {
  int *values;
  void *arguments[] = {&values};
  hipLaunchParams launches[2];
  EXPECT(attribute(hipDeviceAttributeCooperativeMultiDeviceLaunch));
  CALL(hipHostMalloc(&values, bytes, hipHostMallocCoherent | hipHostMallocPortable));
  for (int gpu = 0; gpu < 2; gpu++) {
    launches[gpu] = {(void *)exchange, 2, 64, arguments, 0};
    CALL(hipSetDevice(gpu) || hipStreamCreate(&launches[gpu].stream));
  }
  CALL(hipLaunchCooperativeKernelMultiDevice(launches, 2, 0));
  for (auto &launch : launches) CALL(hipStreamSynchronize(launch.stream));
  for (int i = 0; i < 256; i++) EXPECT(values[i] == 1000 * (1 - i / 128) + i % 128);
}

// It lacks the barrier between its load and its store.
__global__ void careless(int *values) {
  auto grid = cooperative_groups::this_grid();
  grid.sync();
  values[grid.thread_rank()] = values[(grid.thread_rank() + blockDim.x) % grid.size()];
}

static void race() {
  int *values;
  void *arguments[] = {&values};
  CALL(hipMalloc(&values, bytes) || hipMemset(values, 0, bytes));
  CALL(hipLaunchCooperativeKernel((void *)careless, 4, 64, arguments, 0, 0) || hipDeviceSynchronize());
}

int main(int count, char **words) {
  for (int word = 1; word < count; word++) {
#define SCENARIO(name) if (!strcmp(words[word], #name)) name(), puts("ok " #name), fflush(stdout);
    SCENARIO(managed) SCENARIO(mapped_file) SCENARIO(overlapping) SCENARIO(pageable) SCENARIO(cooperative)
    SCENARIO(two_grids) SCENARIO(race)
  }
}
