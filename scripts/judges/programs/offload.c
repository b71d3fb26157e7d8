// LLVM's liboffload adds two vectors on every AMD GPU: offload CODE_OBJECT, which is that of hsa_kernels.c.
#include <stdbool.h>
// It needs `bool`.
#include <OffloadAPI.h>

#include "expect.h"

#define CALL(call) EXPECT((call) == OL_SUCCESS)

enum { GROUPS = 4, ITEMS = 64 * GROUPS, BYTES = 4 * ITEMS };
static ol_device_handle_t host, gpus[8];
static int gpu_count;
static char code[1 << 20];

static bool note_device(ol_device_handle_t device, void *unused) {
  ol_platform_handle_t platform;
  ol_platform_backend_t backend;
  CALL(olGetDeviceInfo(device, OL_DEVICE_INFO_PLATFORM, sizeof platform, &platform));
  CALL(olGetPlatformInfo(platform, OL_PLATFORM_INFO_BACKEND, sizeof backend, &backend));
  if (backend == OL_PLATFORM_BACKEND_AMDGPU) gpus[gpu_count++] = device;
  if (backend == OL_PLATFORM_BACKEND_HOST) host = device;
  return true;
}

static void add(ol_device_handle_t gpu, size_t code_size) {
  ol_program_handle_t program;
  ol_symbol_handle_t kernel;
  ol_queue_handle_t queue;
  unsigned values[ITEMS], seven = 7;
  void *buffers[3];
  CALL(olCreateProgram(gpu, code, code_size, &program));
  CALL(olGetSymbol(program, "add", OL_SYMBOL_KIND_KERNEL, &kernel));
  CALL(olCreateQueue(gpu, &queue));
  for (int i = 0; i < 3; i++) CALL(olMemAlloc(gpu, OL_ALLOC_TYPE_DEVICE, BYTES, &buffers[i]));
  for (int i = 0; i < ITEMS; i++) values[i] = 3 * i;
  ol_kernel_launch_size_args_t size = {1, {GROUPS, 1, 1}, {64, 1, 1}, 0};
  CALL(olMemFill(queue, buffers[1], sizeof seven, &seven, BYTES));
  CALL(olMemcpy(queue, buffers[0], gpu, values, host, BYTES));
  CALL(olLaunchKernel(queue, gpu, kernel, buffers, sizeof buffers, &size));
  CALL(olMemcpy(queue, values, host, buffers[2], gpu, BYTES));
  CALL(olSyncQueue(queue));
  for (int i = 0; i < ITEMS; i++) EXPECT(values[i] == 3 * i + seven);
  for (int i = 0; i < 3; i++) CALL(olMemFree(buffers[i]));
  CALL(olDestroyQueue(queue));
  CALL(olDestroyProgram(program));
}

int main(int count, char **words) {
  size_t code_size = fread(code, 1, sizeof code, fopen(words[1], "r"));
  CALL(olInit());
  CALL(olIterateDevices(note_device, 0));
  EXPECT(gpu_count == 2);
  for (int gpu = 0; gpu < gpu_count; gpu++) add(gpus[gpu], code_size);
  CALL(olShutDown());
  puts("ok liboffload");
}
