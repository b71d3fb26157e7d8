// Starts an HSA runtime, and launches kernels on its first GPU.
#pragma once
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "expect.h"

#define CALL(call) EXPECT((call) == HSA_STATUS_SUCCESS)

enum {
  GROUP = 64,
  SYSTEM_FENCES = HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                  HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE,
};

static hsa_agent_t cpu, gpus[8];
static int gpu_count;
static hsa_code_object_reader_t code;
static hsa_executable_t executable;
static hsa_queue_t *queue;
static hsa_amd_memory_pool_t kernarg_pool, vram_pool;
static atomic_uint queue_error;

static hsa_status_t note_agent(hsa_agent_t agent, void *unused) {
  hsa_device_type_t type;
  CALL(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  *(type == HSA_DEVICE_TYPE_GPU ? &gpus[gpu_count++] : &cpu) = agent;
  return HSA_STATUS_SUCCESS;
}

// On entry the handle holds the flag that the pool must have.
static hsa_status_t match_pool(hsa_amd_memory_pool_t pool, void *data) {
  hsa_amd_memory_pool_t *wanted = data;
  uint32_t flags = 0;
  hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
  if (!(flags & wanted->handle)) return HSA_STATUS_SUCCESS;
  *wanted = pool;
  return HSA_STATUS_INFO_BREAK;
}

static hsa_amd_memory_pool_t find_pool(hsa_agent_t agent, uint32_t flag) {
  hsa_amd_memory_pool_t pool = {flag};
  EXPECT(hsa_amd_agent_iterate_memory_pools(agent, match_pool, &pool) == HSA_STATUS_INFO_BREAK);
  return pool;
}

static void *vram(hsa_amd_memory_pool_t pool, size_t bytes) {
  void *memory;
  CALL(hsa_amd_memory_pool_allocate(pool, bytes, 0, &memory));
  return memory;
}

static void *host(size_t bytes) {
  void *memory = vram(kernarg_pool, bytes);
  CALL(hsa_amd_agents_allow_access(gpu_count, gpus, NULL, memory));
  return memset(memory, 0, bytes);
}

static hsa_signal_t pending(void) {
  hsa_signal_t signal;
  CALL(hsa_signal_create(1, 0, NULL, &signal));
  return signal;
}

static void await(hsa_signal_t signal) {
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED)) {}
}

static void submit(const void *packet, unsigned type, unsigned setup) {
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  while (index - hsa_queue_load_read_index_scacquire(queue) >= queue->size) {}
  char *slot = (char *)queue->base_address + index % queue->size * 64;
  memcpy(slot + 4, (const char *)packet + 4, 60);
  unsigned header = type | 1 << HSA_PACKET_HEADER_BARRIER | SYSTEM_FENCES;
  atomic_store_explicit((atomic_uint *)slot, header | setup << 16, memory_order_release);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static hsa_kernel_dispatch_packet_t prepare(const char *name, unsigned items, void *first, void *second,
                                            void *third) {
  hsa_executable_symbol_t symbol;
  CALL(hsa_executable_get_symbol_by_name(executable, name, &gpus[0], &symbol));
  void **arguments = host(4096);
  arguments[0] = first, arguments[1] = second, arguments[2] = third;
  hsa_kernel_dispatch_packet_t packet = {
      .workgroup_size_x = GROUP, .workgroup_size_y = 1, .workgroup_size_z = 1,
      .grid_size_x = items, .grid_size_y = 1, .grid_size_z = 1,
      .kernarg_address = arguments, .completion_signal = pending()};
  CALL(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &packet.kernel_object));
  CALL(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_PRIVATE_SEGMENT_SIZE,
                                      &packet.private_segment_size));
  return packet;
}

static hsa_signal_t launch(const char *name, unsigned items, void *first, void *second, void *third) {
  hsa_kernel_dispatch_packet_t packet = prepare(name, items, first, second, third);
  submit(&packet, HSA_PACKET_TYPE_KERNEL_DISPATCH, 1);
  return packet.completion_signal;
}

static void note_queue_error(hsa_status_t status, hsa_queue_t *source, void *unused) { queue_error = status; }

static hsa_executable_t load(hsa_code_object_reader_t reader) {
  hsa_executable_t loaded;
  CALL(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &loaded));
  CALL(hsa_executable_load_agent_code_object(loaded, gpus[0], reader, NULL, NULL));
  CALL(hsa_executable_freeze(loaded, NULL));
  return loaded;
}

static void start(const char *code_path) {
  CALL(hsa_init());
  CALL(hsa_iterate_agents(note_agent, NULL));
  EXPECT(gpu_count > 0);
  kernarg_pool = find_pool(cpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT);
  vram_pool = find_pool(gpus[0], HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  CALL(hsa_code_object_reader_create_from_file(open(code_path, O_RDONLY), &code));
  executable = load(code);
  CALL(hsa_queue_create(gpus[0], 64, HSA_QUEUE_TYPE_MULTI, note_queue_error, NULL, 0, 0, &queue));
}
