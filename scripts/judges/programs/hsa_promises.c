// What aqlrt's HSA library promises beyond ROCr: hsa_promises CODE_OBJECT SCENARIO
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>

#include "hsa_basics.h"

static const char *code_path;

static void check_add(void) {
  unsigned *ones = host(4096), *sum = host(4096);
  for (int i = 0; i < GROUP; i++) ones[i] = 1;
  hsa_signal_t done = launch("add.kd", GROUP, ones, ones, sum);
  await(done);
  EXPECT(sum[GROUP - 1] == 2);
  CALL(hsa_amd_memory_pool_free(ones) || hsa_amd_memory_pool_free(sum) || hsa_signal_destroy(done));
}

static void expect_success(pid_t child) {
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

// Everything is left for hsa_shut_down to release. A child can then start afresh too.
static void restart(void) {
  for (int round = 0; round < 3; round++, gpu_count = 0) {
    start(code_path);
    check_add();
    CALL(hsa_shut_down());
  }
  pid_t child = fork();
  if (child) return expect_success(child);
  start(code_path);
  check_add();
  _exit(0);
}

// The child adds a buffer of its parent's to itself, and finds nothing of the block's earlier owner past its end.
static void share(void) {
  enum { BYTES = GROUP * 4 };
  hsa_amd_ipc_memory_t handles[2];
  unsigned *shared, words[1024];
  int channel[2];
  EXPECT(!pipe(channel));
  pid_t child = fork();
  start(code_path);
  if (!child) {
    EXPECT(read(channel[0], handles, sizeof handles) == sizeof handles);
    EXPECT(hsa_amd_ipc_memory_attach(&handles[1], BYTES, 0, NULL, (void **)&shared) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    EXPECT(hsa_amd_ipc_memory_attach(handles, 4097, 0, NULL, (void **)&shared) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
    CALL(hsa_amd_ipc_memory_attach(handles, 4096, 0, NULL, (void **)&shared));
    await(launch("add.kd", GROUP, shared, shared, shared));
    CALL(hsa_memory_copy(words, shared, 4096));
    EXPECT(words[GROUP - 1] == 42 && words[GROUP] == 0 && words[1023] == 0);
    CALL(hsa_amd_ipc_memory_detach(shared));
    _exit(0);
  }
  void *earlier = vram(vram_pool, 4096), *withdrawn = vram(vram_pool, BYTES);
  CALL(hsa_amd_memory_fill(earlier, 0x5EC2E7, 1024) || hsa_amd_memory_pool_free(earlier));
  EXPECT((shared = vram(vram_pool, BYTES)) == earlier);
  CALL(hsa_amd_memory_fill(shared, 21, GROUP) || hsa_amd_ipc_memory_create(shared, BYTES, handles));
  CALL(hsa_amd_ipc_memory_create(withdrawn, BYTES, &handles[1]) || hsa_amd_memory_pool_free(withdrawn));
  EXPECT(write(channel[1], handles, sizeof handles) == sizeof handles);
  expect_success(child);
  CALL(hsa_memory_copy(words, shared, BYTES));
  EXPECT(words[0] == 42);
}

static atomic_ullong fault_address;

static hsa_status_t note_fault(const hsa_amd_event_t *event, void *unused) {
  EXPECT(event->event_type == HSA_AMD_GPU_MEMORY_FAULT_EVENT && event->memory_fault.agent.handle == gpus[0].handle);
  fault_address = event->memory_fault.virtual_address;
  return HSA_STATUS_SUCCESS;
}

static hsa_signal_value_t wait_once(hsa_signal_t signal) {
  return hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED);
}

// The first GPU is let into one block of the second's. It faults on the block's next owner, and the wait ends.
static void successor(void) {
  start(code_path);
  CALL(hsa_amd_register_system_event_handler(note_fault, NULL));
  hsa_amd_memory_pool_t far_pool = find_pool(gpus[1], HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  void *opened = vram(far_pool, 4096), *next;
  CALL(hsa_amd_agents_allow_access(1, gpus, NULL, opened));
  await(launch("add.kd", GROUP, opened, opened, opened));
  CALL(hsa_amd_memory_pool_free(opened));
  EXPECT((next = vram(far_pool, 4096)) == opened);
  EXPECT(wait_once(launch("add.kd", GROUP, next, next, next)) == 1 && fault_address == (uintptr_t)next);
}

static void failed_copy(void) {
  start(code_path);
  CALL(hsa_amd_register_system_event_handler(note_fault, NULL));
  hsa_signal_t done = pending();
  CALL(hsa_amd_memory_async_copy(vram(vram_pool, 4096), gpus[0], aligned_alloc(4096, 4096), cpu, 64, 0, NULL, done));
  EXPECT(wait_once(done) == 1 && fault_address);
}

static void handled_trap(void) {
  start(code_path);
  EXPECT(wait_once(launch("trap.kd", GROUP, NULL, NULL, NULL)) == 1 && queue_error == HSA_STATUS_ERROR_EXCEPTION);
}

// These two are aborted before their wait can return.
static void unhandled_trap(void) {
  start(code_path);
  CALL(hsa_queue_create(gpus[0], 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
  wait_once(launch("trap.kd", GROUP, NULL, NULL, NULL));
}

static void unhandled_fault(void) {
  start(code_path);
  char *buffer = vram(vram_pool, 4000);
  wait_once(launch("add.kd", GROUP, buffer, buffer, buffer + 4096));
}

// More small blocks than a process can have mappings.
static void many_blocks(void) {
  enum { COUNT = 70000 };
  static char *blocks[COUNT];
  hsa_amd_ipc_memory_t handle;
  start(code_path);
  for (int i = 0; i < COUNT; i++) blocks[i] = vram(vram_pool, 100);
  CALL(hsa_amd_memory_fill(blocks[COUNT - 1], 7, 25) || hsa_amd_memory_fill(blocks[COUNT - 2], 8, 25));
  CALL(hsa_amd_ipc_memory_create(blocks[0], 100, &handle) || hsa_amd_agents_allow_access(1, gpus, NULL, blocks[COUNT - 1]));
  EXPECT(hsa_amd_ipc_memory_create(blocks[COUNT - 1], 100, &handle) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
  unsigned word;
  EXPECT(!hsa_memory_copy(&word, blocks[COUNT - 1], 4) && word == 7);
  for (int i = 0; i < COUNT; i++) CALL(hsa_amd_memory_pool_free(blocks[i]));
}

static void *work(void *unused) {
  for (unsigned round = 0; round < 100; round++) {
    unsigned *near = vram(vram_pool, 4096), word = 0;
    hsa_executable_t own = load(code);
    check_add();
    CALL(hsa_amd_memory_fill(near, round, 1024) || hsa_memory_copy(&word, near + 1023, 4));
    EXPECT(word == round);
    CALL(hsa_amd_memory_pool_free(near) || hsa_executable_destroy(own));
  }
  return NULL;
}

static void threads(void) {
  pthread_t workers[4];
  start(code_path);
  for (int i = 0; i < 4; i++) EXPECT(!pthread_create(&workers[i], NULL, work, NULL));
  for (int i = 0; i < 4; i++) EXPECT(!pthread_join(workers[i], NULL));
}

// The names of the functions come on stdin.
static void absent(void) {
  char name[128];
  start(code_path);
  while (scanf("%127s", name) == 1) EXPECT(((hsa_status_t(*)(void))dlsym(RTLD_DEFAULT, name))() == HSA_STATUS_ERROR);
}

static void add(void) { start(code_path), check_add(); }

static void agents(void) {
  char name[64];
  if (hsa_init() == HSA_STATUS_ERROR_OUT_OF_RESOURCES) return (void)puts("no runtime");
  CALL(hsa_iterate_agents(note_agent, NULL));
  for (int i = 0; i < gpu_count; i++) EXPECT(!hsa_agent_get_info(gpus[i], HSA_AGENT_INFO_NAME, name) && puts(name));
}

int main(int count, char **words) {
#define SCENARIO(name) if (!strcmp(words[2], #name)) return name(), puts("ok " #name), 0;
  code_path = words[1];
  SCENARIO(restart) SCENARIO(share) SCENARIO(successor) SCENARIO(failed_copy) SCENARIO(handled_trap)
  SCENARIO(unhandled_trap) SCENARIO(unhandled_fault) SCENARIO(many_blocks) SCENARIO(threads) SCENARIO(absent)
  SCENARIO(add) SCENARIO(agents)
  return 1;
}
