// A plain HSA program: hsa_client CODE_OBJECT SCENARIO...
// Each scenario checks its results on the host and prints "ok NAME".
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

enum { ITEMS = 1 << 14, BYTES = ITEMS * 4, GROUP = 64 };

static hsa_agent_t cpu, gpus[8];
static int gpu_count;
static hsa_executable_t executable;
static hsa_queue_t *queue;
static hsa_amd_memory_pool_t kernarg_pool, vram_pool;
static atomic_uint queue_error;
static atomic_ullong fault_address;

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

static unsigned *counting(size_t items, unsigned step) {
  unsigned *values = host(items * 4);
  for (size_t i = 0; i < items; i++) values[i] = i * step;
  return values;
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
  unsigned fences = HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
                    HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
  unsigned header = type | 1 << HSA_PACKET_HEADER_BARRIER | fences;
  atomic_store_explicit((atomic_uint *)slot, header | setup << 16, memory_order_release);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static hsa_signal_t launch(const char *name, unsigned items, void *first, void *second, void *third) {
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
  submit(&packet, HSA_PACKET_TYPE_KERNEL_DISPATCH, 1);
  return packet.completion_signal;
}

static hsa_signal_t copy(void *to, hsa_agent_t owner, const void *from, hsa_agent_t source, size_t bytes,
                         const hsa_signal_t *after) {
  hsa_signal_t done = pending();
  CALL(hsa_amd_memory_async_copy(to, owner, from, source, bytes, after != NULL, after, done));
  return done;
}

// Copy in, add, copy out, ordered on the GPU alone.
static void add(void) {
  unsigned *a = vram(vram_pool, BYTES), *sum = vram(vram_pool, BYTES), *result = host(BYTES);
  hsa_barrier_and_packet_t barrier = {.dep_signal = {copy(a, gpus[0], counting(ITEMS, 3), cpu, BYTES, NULL)}};
  submit(&barrier, HSA_PACKET_TYPE_BARRIER_AND, 0);
  hsa_signal_t added = launch("add.kd", ITEMS, a, counting(ITEMS, 4), sum);
  await(copy(result, cpu, sum, gpus[0], BYTES, &added));
  for (unsigned i = 0; i < ITEMS; i++) EXPECT(result[i] == 7 * i);
}

static void copies(void) {
  enum { LARGE = (5 << 20) + 3 };
  char *from = (char *)counting(LARGE / 4 + 2, 0x01030507), *back = host(LARGE + 8);
  char *first = vram(vram_pool, LARGE + 8), *second = vram(vram_pool, LARGE + 8);
  await(copy(first + 1, gpus[0], from + 2, cpu, LARGE, NULL));
  await(copy(back + 3, cpu, first + 1, gpus[0], LARGE, NULL));
  EXPECT(!memcmp(back + 3, from + 2, LARGE) && !back[2] && !back[LARGE + 3]);

  // These two run ROCr's own kernels.
  CALL(hsa_amd_memory_fill(first + 8, 0x41414141, 1000));
  CALL(hsa_memory_copy(second, first + 7, 4099));
  char pageable[4099];
  CALL(hsa_memory_copy(pageable, second, sizeof pageable));
  EXPECT(pageable[0] == from[8] && pageable[1] == 'A' && pageable[4000] == 'A');
  EXPECT(!memcmp(pageable + 4001, from + 4009, 98));
}

static void rectangle(void) {
  enum { PITCH = 256, SLICE = 16 * PITCH };
  char *from = (char *)counting(ITEMS, 0x01030507), *to = vram(vram_pool, BYTES), *back = host(BYTES);
  hsa_pitched_ptr_t source = {from, PITCH, SLICE}, target = {to, 2 * PITCH, 2 * SLICE};
  hsa_dim3_t source_at = {5, 2, 1}, target_at = {0, 1, 0}, range = {37, 5, 3};
  hsa_signal_t done = pending();
  CALL(hsa_amd_memory_async_copy_rect(&target, &target_at, &source, &source_at, &range, gpus[0],
                                      hsaHostToDevice, 0, NULL, done));
  await(copy(back, cpu, to, gpus[0], BYTES, &done));
  for (int z = 0; z < 3; z++)
    for (int y = 0; y < 5; y++)
      EXPECT(!memcmp(back + z * 2 * SLICE + (y + 1) * 2 * PITCH, from + (z + 1) * SLICE + (y + 2) * PITCH + 5, 37));
}

static void run_private(const char *name) {
  unsigned *out = host(4096);
  await(launch(name, 1024, out, (void *)3, NULL));
  for (unsigned i = 0; i < 1024; i++) EXPECT(out[i] == 2 * i + 3);
}

static void witness(void) { run_private("private_small.kd"); }

// Scratch is made, grown, lent for one dispatch, and made again.
static void scratch(void) {
  const char *names[] = {"private_small.kd", "private_medium.kd", "private_large.kd", "private_small.kd"};
  for (int i = 0; i < 4; i++) run_private(names[i]);
}

static void timestamps(void) {
  uint64_t before, after, ticks_per_second;
  hsa_amd_profiling_dispatch_time_t time;
  CALL(hsa_amd_profiling_set_profiler_enabled(queue, 1));
  CALL(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &ticks_per_second));
  CALL(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &before));
  hsa_signal_t done = launch("add.kd", ITEMS, host(BYTES), host(BYTES), host(BYTES));
  await(done);
  CALL(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &after));
  CALL(hsa_amd_profiling_get_dispatch_time(gpus[0], done, &time));
  // ROCr pairs the clocks by reading one after the other, and may be descheduled in between.
  uint64_t slack = ticks_per_second / 2;
  EXPECT(before - slack < time.start && time.start < time.end && time.end < after + slack);
}

static void peers(void) {
  hsa_amd_memory_pool_t far_pool = find_pool(gpus[1], HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  unsigned *far = vram(far_pool, BYTES), *near = vram(vram_pool, BYTES), *sum = host(BYTES);
  CALL(hsa_amd_agents_allow_access(2, gpus, NULL, far));
  CALL(hsa_amd_agents_allow_access(2, gpus, NULL, near));
  hsa_signal_t uploaded = copy(far, gpus[1], counting(ITEMS, 3), cpu, BYTES, NULL);
  await(copy(near, gpus[0], far, gpus[1], BYTES, &uploaded));
  await(launch("add.kd", ITEMS, near, far, sum));
  for (unsigned i = 0; i < ITEMS; i++) EXPECT(sum[i] == 6 * i);
}

static void debug_trap(void) {
  unsigned *out = host(4096);
  await(launch("debug_trap.kd", GROUP, out, NULL, NULL));
  EXPECT(out[0] == 1 && out[GROUP - 1] == 1);
}

static void note_queue_error(hsa_status_t status, hsa_queue_t *source, void *unused) { queue_error = status; }

static void trap(void) {
  hsa_signal_t done = launch("trap.kd", GROUP, NULL, NULL, NULL);
  while (!queue_error) usleep(1000);
  EXPECT(queue_error == HSA_STATUS_ERROR_EXCEPTION && hsa_signal_load_scacquire(done) == 1);
}

static void bad_packet(void) {
  hsa_kernel_dispatch_packet_t packet = {.workgroup_size_x = 64, .workgroup_size_y = 1, .workgroup_size_z = 1};
  submit(&packet, HSA_PACKET_TYPE_KERNEL_DISPATCH, 1);
  while (!queue_error) usleep(1000);
  EXPECT(queue_error == HSA_STATUS_ERROR_INVALID_CODE_OBJECT);
}

static hsa_status_t note_fault(const hsa_amd_event_t *event, void *unused) {
  if (event->event_type == HSA_AMD_GPU_MEMORY_FAULT_EVENT) fault_address = event->memory_fault.virtual_address;
  return HSA_STATUS_SUCCESS;
}

// The CPU can reach this memory, and the GPU was never given it.
static void fault(void) {
  char *unmapped = aligned_alloc(4096, 4096);
  CALL(hsa_amd_register_system_event_handler(note_fault, NULL));
  launch("add.kd", GROUP, host(4096), host(4096), unmapped + 256);
  while (!fault_address) usleep(1000);
  EXPECT(fault_address == (uintptr_t)unmapped);
}

static void bad_doorbell(void) {
  hsa_signal_store_screlease(queue->doorbell_signal, 1000);
  pause();
}

static void start(const char *code_path) {
  CALL(hsa_init());
  CALL(hsa_iterate_agents(note_agent, NULL));
  EXPECT(gpu_count > 0);
  kernarg_pool = find_pool(cpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT);
  vram_pool = find_pool(gpus[0], HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  hsa_code_object_reader_t reader;
  CALL(hsa_code_object_reader_create_from_file(open(code_path, O_RDONLY), &reader));
  CALL(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  CALL(hsa_executable_load_agent_code_object(executable, gpus[0], reader, NULL, NULL));
  CALL(hsa_executable_freeze(executable, NULL));
  CALL(hsa_queue_create(gpus[0], 64, HSA_QUEUE_TYPE_MULTI, note_queue_error, NULL, 0, 0, &queue));
}

static const struct { const char *name; void (*run)(void); } scenarios[] = {
    {"add", add},         {"copies", copies},         {"rectangle", rectangle},   {"scratch", scratch},
    {"witness", witness}, {"timestamps", timestamps}, {"peers", peers},           {"debug-trap", debug_trap},
    {"trap", trap},       {"fault", fault},           {"bad-packet", bad_packet}, {"bad-doorbell", bad_doorbell},
};

int main(int count, char **words) {
  start(words[1]);
  for (int word = 2; word < count; word++)
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
      if (!strcmp(words[word], scenarios[i].name)) {
        scenarios[i].run();
        printf("ok %s\n", words[word]);
        fflush(stdout);
      }
  // After a fault the GPU runs nothing more, and an orderly end would wait for it.
  if (fault_address) _exit(0);
  CALL(hsa_queue_destroy(queue));
  CALL(hsa_executable_destroy(executable));
  CALL(hsa_shut_down());
}
