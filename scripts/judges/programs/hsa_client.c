// A plain HSA program: hsa_client CODE_OBJECT SCENARIO...
// Each scenario checks its results on the host and prints "ok NAME".
#include "hsa_basics.h"

enum { ITEMS = 1 << 14, BYTES = ITEMS * 4 };

static atomic_ullong fault_address;

static unsigned *counting(size_t items, unsigned step) {
  unsigned *values = host(items * 4);
  for (size_t i = 0; i < items; i++) values[i] = i * step;
  return values;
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

// More copies than ROCr's own queue holds. Without SDMA each runs a kernel, whose arguments it keeps by slot.
static void backlog(void) {
  enum { COPIES = 300, PIECE = 16384 };
  char *from = (char *)counting(COPIES * PIECE / 4, 0x01030507), *back = host(COPIES * PIECE);
  char *first = vram(vram_pool, COPIES * PIECE), *second = vram(vram_pool, COPIES * PIECE);
  await(copy(first, gpus[0], from, cpu, COPIES * PIECE, NULL));
  hsa_signal_t done = pending();
  hsa_signal_store_relaxed(done, COPIES);
  for (int i = 0; i < COPIES; i++)
    CALL(hsa_amd_memory_async_copy(second + i * PIECE, gpus[0], first + i * PIECE, gpus[0], PIECE, 0, NULL, done));
  await(copy(back, cpu, second, gpus[0], COPIES * PIECE, &done));
  EXPECT(!memcmp(back, from, COPIES * PIECE));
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

// As with HIP, the queue stamps its signals, and each kind of signal is used again.
static void witness(void) {
  hsa_signal_t signals[] = {{0}, pending()};
  CALL(hsa_amd_profiling_set_profiler_enabled(queue, 1));
  CALL(hsa_amd_signal_create(1, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &signals[0]));
  for (int turn = 0; turn < 4; turn++) {
    hsa_signal_store_screlease(signals[turn % 2], 1);
    submit(&(hsa_barrier_and_packet_t){.completion_signal = signals[turn % 2]}, HSA_PACKET_TYPE_BARRIER_AND, 0);
    await(signals[turn % 2]);
  }
  run_private("private_small.kd");
}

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

// A kernel writes a packet and rings the doorbell.
static void enqueue(void) {
  unsigned *sum = host(BYTES);
  hsa_kernel_dispatch_packet_t *child = host(sizeof *child);
  *child = prepare("add.kd", ITEMS, counting(ITEMS, 2), counting(ITEMS, 3), sum);
  child->header = SYSTEM_FENCES | HSA_PACKET_TYPE_KERNEL_DISPATCH, child->setup = 1;
  hsa_queue_t *second;
  CALL(hsa_queue_create(gpus[0], 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &second));
  await(launch("enqueue.kd", GROUP, second, child, NULL));
  await(child->completion_signal);
  for (unsigned i = 0; i < ITEMS; i++) EXPECT(sum[i] == 5 * i);
  CALL(hsa_queue_destroy(second));
}

static void bad_doorbell(void) {
  hsa_signal_store_screlease(queue->doorbell_signal, 1000);
  pause();
}

static const struct { const char *name; void (*run)(void); } scenarios[] = {
    {"add", add},         {"copies", copies},         {"rectangle", rectangle},   {"scratch", scratch},
    {"witness", witness}, {"timestamps", timestamps}, {"peers", peers},           {"debug-trap", debug_trap},
    {"trap", trap},       {"fault", fault},           {"bad-packet", bad_packet}, {"bad-doorbell", bad_doorbell},
    {"backlog", backlog}, {"enqueue", enqueue},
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
