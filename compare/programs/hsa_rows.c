// Measures one piece of work through the HSA C API, on whichever runtime is loaded.
#include "measure.h"

#include "hsa_basics.h"

static unsigned long number;
static hsa_kernel_dispatch_packet_t packet;
static hsa_executable_t latest;
static char **buffers;

static void launch_and_wait(void) {
  hsa_signal_store_relaxed(packet.completion_signal, 1);
  submit(&packet, HSA_PACKET_TYPE_KERNEL_DISPATCH, 1);
  await(packet.completion_signal);
}

static void cycle_signal(void) { CALL(hsa_signal_destroy(pending())); }

static void cycle_host_memory(void) {
  void *memory = vram(kernarg_pool, 4096);
  CALL(hsa_amd_agents_allow_access(1, gpus, NULL, memory));
  CALL(hsa_amd_memory_pool_free(memory));
}

static void cycle_vram(void) { CALL(hsa_amd_memory_pool_free(vram(vram_pool, 4096))); }

static void load_again(void) { latest = load(code); }

static void unload(void) { CALL(hsa_executable_destroy(latest)); }

static void look_up(void) {
  static unsigned long turn;
  char *buffer = buffers[++turn * 7919 % number];
  hsa_amd_pointer_info_t info = {.size = sizeof info};
  CALL(hsa_amd_pointer_info(buffer + 100, &info, NULL, NULL, NULL));
  EXPECT(info.agentBaseAddress == buffer);
}

// Finishes with the percentage of a core that waiting for `signal` takes.
static void wait_in_vain(hsa_signal_t signal) {
  uint64_t ticks_per_second;
  CALL(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &ticks_per_second));
  print_counters();
  uint64_t busy = runtime_cpu_time(), start = now(CLOCK_MONOTONIC), elapsed = 0;
  for (; elapsed < 2000000000; elapsed = now(CLOCK_MONOTONIC) - start) {
    uint64_t ticks = (2.001 - elapsed / 1e9) * ticks_per_second;
    hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, ticks, HSA_WAIT_STATE_BLOCKED);
  }
  finish(100.0 * (runtime_cpu_time() - busy) / elapsed, 1);
}

static hsa_signal_t make_signals(void) {
  for (unsigned long i = 1; i < number; i++) pending();
  return pending();
}

static void make_buffers(void) {
  buffers = calloc(number, sizeof *buffers);
  for (unsigned long i = 0; i < number; i++) buffers[i] = vram(kernarg_pool, 4096);
}

// Times the first loads of a process that has made its own queue. Each executable stays loaded.
static void load_first(const char *code_path) {
  CALL(hsa_init());
  CALL(hsa_iterate_agents(note_agent, NULL));
  CALL(hsa_queue_create(gpus[0], 64, HSA_QUEUE_TYPE_MULTI, note_queue_error, NULL, 0, 0, &queue));
  CALL(hsa_code_object_reader_create_from_file(open(code_path, O_RDONLY), &code));
  print_counters();
  uint64_t began = now(CLOCK_MONOTONIC);
  for (unsigned long i = 0; i < number; i++) load(code);
  finish(now(CLOCK_MONOTONIC) - began, 1);
}

int main(int count, char **words) {
  EXPECT(count == 4);
  const char *row = words[2];
  number = strtoul(words[3], NULL, 10);
  if (!strcmp(row, "first-loads")) load_first(words[1]);
  uint64_t began = now(CLOCK_MONOTONIC);
  start(words[1]);
  packet = prepare("vadd.kd", GROUP, NULL, NULL, NULL);
  launch_and_wait();
  if (!strcmp(row, "start")) finish(now(CLOCK_MONOTONIC) - began, 1);
  if (!strcmp(row, "launch")) measure(CLOCK_THREAD_CPUTIME_ID, 100, launch_and_wait, NULL);
  if (!strcmp(row, "signal")) make_signals(), measure(CLOCK_MONOTONIC, BURST, cycle_signal, NULL);
  if (!strcmp(row, "host")) measure(CLOCK_MONOTONIC, 100, cycle_host_memory, NULL);
  if (!strcmp(row, "vram")) measure(CLOCK_MONOTONIC, BURST, cycle_vram, NULL);
  if (!strcmp(row, "load")) measure(CLOCK_MONOTONIC, 1, load_again, unload);
  if (!strcmp(row, "pointer")) make_buffers(), measure(CLOCK_MONOTONIC, BURST, look_up, NULL);
  EXPECT(!strcmp(row, "wait"));
  wait_in_vain(make_signals());
}
