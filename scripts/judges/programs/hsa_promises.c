// What aqlrt's HSA library promises beyond ROCr: hsa_promises CODE_OBJECT SCENARIO
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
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

// Each process in turn waits for the other, and the last step is the child's GPU's. ROCr passes this too.
static void share_signal(void) {
  hsa_amd_ipc_signal_t handle;
  hsa_signal_t signal;
  int channel[2];
  EXPECT(!pipe(channel));
  pid_t child = fork();
  start(code_path);
  if (!child) {
    EXPECT(read(channel[0], &handle, sizeof handle) == sizeof handle);
    CALL(hsa_amd_ipc_signal_attach(&handle, &signal));
    hsa_signal_subtract_screlease(signal, 1);
    while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 1, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) != 1) {}
    submit(&(hsa_barrier_and_packet_t){.completion_signal = signal}, HSA_PACKET_TYPE_BARRIER_AND, 0);
    await(signal);
    CALL(hsa_signal_destroy(signal));
    _exit(0);
  }
  CALL(hsa_amd_signal_create(3, 0, NULL, HSA_AMD_SIGNAL_IPC, &signal) || hsa_amd_ipc_signal_create(signal, &handle));
  EXPECT(write(channel[1], &handle, sizeof handle) == sizeof handle);
  while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 2, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) != 2) {}
  hsa_signal_store_screlease(signal, 1);
  await(signal);
  expect_success(child);
  CALL(hsa_signal_destroy(signal));
}

// With XNACK. The pages that a range covers in part keep what they hold, and the rest can be used again.
static void discard(void) {
  enum { NO_REGISTER = 1, BYTES = 4 * 4096 };
  hsa_status_t (*discard_batch)(void **, size_t *, uint32_t, uint32_t, hsa_signal_t *, hsa_signal_t) =
      dlsym(RTLD_DEFAULT, "hsa_amd_svm_discard_batch_async");
  unsigned *words;
  start(code_path);
  CALL(hsa_amd_vmem_address_reserve((void **)&words, BYTES, 0, NO_REGISTER));
  for (int i = 0; i < BYTES / 4; i++) words[i] = 7;
  hsa_signal_t gate = pending(), done = pending();
  EXPECT(discard_batch((void *[]){&gate}, (size_t[]){8}, 1, 0, NULL, done) == HSA_STATUS_ERROR_INVALID_ARGUMENT);
  CALL(discard_batch((void *[]){words + 1}, (size_t[]){BYTES - 8}, 1, 1, &gate, done));
  EXPECT(hsa_signal_load_scacquire(done) == 1);
  hsa_signal_store_screlease(gate, 0);
  await(done);
  await(launch("add.kd", GROUP, words, words + 3072, words + 1024));
  EXPECT(words[1024] == 14);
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
  // The newest headers have these attributes.
  enum { HAS_FAULTED = 10, FAULT_ADDRESS };
  bool has_faulted = false;
  void *page = NULL;
  CALL(hsa_amd_queue_get_info(queue, HAS_FAULTED, &has_faulted) || hsa_amd_queue_get_info(queue, FAULT_ADDRESS, &page));
  EXPECT(has_faulted && page == next);
}

// The first GPU becomes the owner of a block of the second's.
static void assigned(void) {
  start(code_path);
  unsigned *far = vram(find_pool(gpus[1], HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED), 4096), *sum = host(4096);
  CALL(hsa_amd_memory_fill(far, 4, GROUP) || hsa_memory_assign_agent(far, gpus[0], HSA_ACCESS_PERMISSION_RO));
  await(launch("add.kd", GROUP, far, far, sum));
  EXPECT(sum[GROUP - 1] == 8);
}

// Two locks start at one address. Whichever the first unlock means, the other is still in use.
static void nested_locks(void) {
  unsigned *words = aligned_alloc(4096, 8192), *seen[2];
  hsa_amd_pointer_info_t info = {sizeof info};
  start(code_path);
  for (int i = 0; i < GROUP; i++) words[i] = 1;
  for (int i = 0; i < 2; i++) CALL(hsa_amd_memory_lock(words, 4096 << i, NULL, 0, (void **)&seen[i]));
  CALL(hsa_amd_memory_unlock(words));
  for (int i = 0; i < 2; i++) await(launch("add.kd", GROUP, seen[i], seen[i], seen[i]));
  CALL(hsa_amd_memory_unlock(words) || hsa_amd_pointer_info(words, &info, NULL, NULL, NULL));
  EXPECT(words[0] == 4 && info.type == HSA_EXT_POINTER_TYPE_UNKNOWN);
}

static void lock_in_place(void *memory, size_t bytes) {
  void *seen;
  CALL(hsa_amd_memory_lock(memory, bytes, NULL, 0, &seen));
  EXPECT(seen == memory);
}

// Three buffers lie end to end, off the pages' borders. The middle one is still there when the others are gone.
static void adjacent_locks(void) {
  enum { WORDS = 3000 };
  start(code_path);
  unsigned *pages = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  unsigned *first = pages + 25, *middle = first + WORDS, *last = middle + WORDS;
  lock_in_place(first, WORDS * 4), lock_in_place(last, 40), lock_in_place(middle, WORDS * 4);
  for (int i = 0; i < WORDS; i++) middle[i] = i;
  CALL(hsa_amd_memory_unlock(first) || hsa_amd_memory_unlock(last) || munmap(pages, 8192));
  await(launch("add.kd", GROUP, middle, middle + WORDS - GROUP, middle + 1000));
  EXPECT(middle[1000] == WORDS - GROUP && middle[1000 + GROUP - 1] == WORDS + GROUP - 2);
  CALL(hsa_amd_memory_unlock(middle));
  lock_in_place(pages + 2048, 32768);
}

// Memory is unmapped and never unlocked. Linux then offers its addresses, which the GPU still has, to allocations.
static void forgotten_lock(void) {
  enum { BYTES = 64 << 20 };
  start(code_path);
  void *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  lock_in_place(memory, BYTES);
  CALL(munmap(memory, BYTES));
  for (int i = 0; i < 200; i++) CALL(hsa_amd_memory_fill(vram(vram_pool, 1 << 19), i, 1));
  check_add();
  CALL(hsa_amd_memory_unlock(memory));
}

static uint32_t mask_in_effect(uint32_t mask) {
  CALL(hsa_amd_queue_cu_set_mask(queue, 32, &mask) || hsa_amd_queue_cu_get_mask(queue, 32, &mask));
  check_add();
  return mask;
}

// The units of a GPU's XCCs take turns in a mask, and none of them is left without one.
static void sparse_masks(void) {
  uint32_t xccs;
  start(code_path);
  CALL(hsa_agent_get_info(gpus[0], (hsa_agent_info_t)HSA_AMD_AGENT_INFO_NUM_XCC, &xccs));
  EXPECT(mask_in_effect(0x300) == (xccs == 8 ? 0x3FC : 0x300) && mask_in_effect(0) == UINT32_MAX);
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

// So many blocks are in use that the shared one lies in a slab. It outlives its owner's use, and no other takes its place.
static void share_among_many(void) {
  enum { COUNT = 9000, BYTES = GROUP * 4 };
  hsa_amd_ipc_memory_t handle;
  unsigned *shared, words[GROUP];
  int down[2], up[2];
  char token = 0;
  EXPECT(!pipe(down) && !pipe(up));
  pid_t child = fork();
  start(code_path);
  if (!child) {
    EXPECT(read(down[0], &handle, sizeof handle) == sizeof handle);
    CALL(hsa_amd_ipc_memory_attach(&handle, BYTES, 0, NULL, (void **)&shared));
    await(launch("add.kd", GROUP, shared, shared, shared));
    EXPECT(write(up[1], &token, 1) == 1 && read(down[0], &token, 1) == 1);
    CALL(hsa_memory_copy(words, shared, BYTES) || hsa_amd_ipc_memory_detach(shared));
    _exit(words[0] != 42 || words[GROUP - 1] != 42);
  }
  for (int i = 0; i < COUNT; i++) shared = vram(vram_pool, BYTES);
  CALL(hsa_amd_memory_fill(shared, 21, GROUP) || hsa_amd_ipc_memory_create(shared, BYTES, &handle));
  EXPECT(write(down[1], &handle, sizeof handle) == sizeof handle && read(up[0], &token, 1) == 1);
  CALL(hsa_memory_copy(words, shared, BYTES));
  EXPECT(words[0] == 42);
  int dmabuf;
  uint64_t offset;
  CALL(hsa_amd_portable_export_dmabuf(shared + 1, 4, &dmabuf, &offset));
  // The software GPU's dma-buf is a plain file.
  EXPECT(offset > 4096 && pread(dmabuf, words, 8, offset - 8) == 8 && words[0] != 42 && words[1] == 42);
  CALL(hsa_amd_portable_close_dmabuf(dmabuf) || hsa_amd_memory_pool_free(shared));
  for (int i = 0; i < 600; i++) CALL(hsa_amd_memory_fill(vram(vram_pool, BYTES), 1, GROUP));
  EXPECT(write(down[1], &token, 1) == 1);
  expect_success(child);
}

// More small blocks than a process can have mappings. The first GPU can still be let into the last of them.
static void many_blocks(void) {
  enum { COUNT = 70000 };
  static char *blocks[COUNT];
  hsa_amd_ipc_memory_t handle;
  start(code_path);
  hsa_amd_memory_pool_t far_pool = find_pool(gpus[1], HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
  for (int i = 0; i < COUNT; i++) blocks[i] = vram(far_pool, GROUP * 4);
  CALL(hsa_amd_memory_fill(blocks[COUNT - 1], 7, GROUP) || hsa_amd_memory_fill(blocks[COUNT - 2], 8, GROUP));
  CALL(hsa_amd_agents_allow_access(1, gpus, NULL, blocks[COUNT - 2]));
  CALL(hsa_amd_ipc_memory_create(blocks[0], GROUP * 4, &handle) || hsa_amd_agents_allow_access(1, gpus, NULL, blocks[COUNT - 1]));
  CALL(hsa_amd_memory_pool_free(blocks[COUNT - 2]));
  blocks[COUNT - 2] = NULL;
  await(launch("add.kd", GROUP, blocks[COUNT - 1], blocks[COUNT - 1], blocks[COUNT - 1]));
  unsigned word;
  EXPECT(!hsa_memory_copy(&word, blocks[COUNT - 1], 4) && word == 14);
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

// A finished packet's signal is destroyed, and its handle names a new one by the time that the queue traps.
static void reused_handle(void) {
  start(code_path);
  unsigned *words = host(4096), *far = vram(vram_pool, 4096);
  hsa_signal_t finished = launch("add.kd", GROUP, words, words, words);
  await(finished);
  CALL(hsa_signal_destroy(finished) || hsa_amd_memory_fill(far, 7, 1));
  hsa_signal_t reused = pending(), copied = pending(), lost[2] = {pending(), pending()};
  EXPECT(reused.handle == finished.handle);
  CALL(hsa_amd_memory_async_copy(words, cpu, far, gpus[0], 4, 1, &reused, copied));

  hsa_signal_t trapped = launch("trap.kd", GROUP, NULL, NULL, NULL);
  CALL(hsa_amd_memory_async_copy(far + 1, gpus[0], words, cpu, 4, 1, &trapped, lost[0]));
  CALL(hsa_amd_memory_async_copy(words + 1, cpu, far, gpus[0], 4, 1, &lost[0], lost[1]));
  EXPECT(wait_once(trapped) == 1 && wait_once(lost[0]) == 1 && hsa_signal_load_scacquire(copied) == 1);
  hsa_signal_store_screlease(reused, 0);
  EXPECT(wait_once(copied) == 0 && wait_once(lost[1]) == 1 && words[0] == 7 && words[1] == 0);
}

static void add(void) { start(code_path), check_add(); }

static void agents(void) {
  char name[64];
  if (hsa_init() == HSA_STATUS_ERROR_OUT_OF_RESOURCES) return (void)puts("no runtime");
  CALL(hsa_iterate_agents(note_agent, NULL));
  for (int i = 0; i < gpu_count; i++) EXPECT(!hsa_agent_get_info(gpus[i], HSA_AGENT_INFO_NAME, name) && puts(name));
}

// Each lock outlives one that it overlaps, and a copy runs past the end of the lock in which it starts.
static void overlapping_locks(void) {
  enum { WORDS = 4096 };
  start(code_path);
  unsigned *words = malloc(3 * WORDS * 4), *copy = vram(vram_pool, 2 * WORDS * 4), last;
  for (int i = 0; i < 3 * WORDS; i++) words[i] = i;
  lock_in_place(words, WORDS * 4), lock_in_place(words + 100, 2 * WORDS * 4), lock_in_place(words + WORDS, 2 * WORDS * 4);
  hsa_signal_t done = pending();
  CALL(hsa_amd_memory_async_copy(copy, gpus[0], words + 100, cpu, 2 * WORDS * 4, 0, NULL, done));
  await(done);
  CALL(hsa_memory_copy(&last, copy + 2 * WORDS - 1, 4));
  EXPECT(last == 2 * WORDS + 99);
  CALL(hsa_amd_memory_unlock(words) || hsa_amd_memory_unlock(words + WORDS));
  await(launch("add.kd", GROUP, words + 100, words + WORDS, words + 200));
  EXPECT(words[200] == WORDS + 100);
  CALL(hsa_amd_memory_unlock(words + 100));
}

// So llama.cpp locks its weights.
static void read_only_lock(void) {
  start(code_path);
  unsigned *sum = host(4096), *words = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  words[1024] = 21;
  CALL(mprotect(words, 8192, PROT_READ));
  lock_in_place(words, 8192);
  await(launch("add.kd", GROUP, words + 1024, words + 1024, sum));
  EXPECT(sum[0] == 42);
}

static hsa_amd_gpu_memory_error_info_t memory_error;

static hsa_status_t note_memory_error(const hsa_amd_event_t *event, void *unused) {
  if (event->event_type == HSA_AMD_GPU_MEMORY_ERROR_EVENT) memory_error = event->memory_error;
  return HSA_STATUS_SUCCESS;
}

// ROCr passes this too.
static void freed_ring(void) {
  start(code_path);
  CALL(hsa_amd_register_system_event_handler(note_memory_error, NULL));
  EXPECT(hsa_memory_free(queue->base_address) == HSA_STATUS_ERROR);
  EXPECT(memory_error.virtual_address == (uintptr_t)queue->base_address && memory_error.agent.handle == cpu.handle);
  EXPECT(memory_error.error_reason_mask == HSA_AMD_MEMORY_ERROR_MEMORY_IN_USE);
  check_add();
}

static void unhandled_free(void) {
  start(code_path);
  hsa_amd_memory_pool_free(queue->base_address);
}

// A queue of one packet is rounded up, and works.
static void small_queue(void) {
  start(code_path);
  CALL(hsa_queue_create(gpus[0], 1, HSA_QUEUE_TYPE_SINGLE, NULL, NULL, 0, 0, &queue));
  EXPECT(queue->size == 64);
  for (int i = 0; i < 70; i++) check_add();
}

// The files that a debugger finds by the symbol, which must be those in memory.
static int listed_files(void) {
  const struct r_debug *list = dlsym(RTLD_DEFAULT, "_amdgpu_r_debug");
  EXPECT(list && list->r_version >= 9 && list->r_state == RT_CONSISTENT && list->r_brk);
  int count = 0;
  for (const struct link_map *file = list->r_map; file; file = file->l_next, count++) {
    EXPECT(strstr(file->l_name, "://") && file->l_addr);
    EXPECT(file->l_next == NULL || file->l_next->l_prev == file);
  }
  return count;
}

// ROCr passes this too.
static void listed_code(void) {
  start(code_path);
  EXPECT(listed_files() == 1);
  hsa_executable_t second = load(code);
  EXPECT(listed_files() == 2);
  CALL(hsa_executable_destroy(executable));
  EXPECT(listed_files() == 1);
  CALL(hsa_executable_destroy(second));
  EXPECT(listed_files() == 0);
}

static void refusals(void) {
  uint64_t value;
  EXPECT(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP, &value));
  start(code_path);
  EXPECT(hsa_agent_get_info(gpus[0], 0xBEEF, &value) && hsa_amd_memory_pool_free(&value));
  EXPECT(hsa_amd_spm_acquire(gpus[0]) && hsa_amd_portable_close_dmabuf(-1));
}

int main(int count, char **words) {
#define SCENARIO(name) if (!strcmp(words[2], #name)) return name(), puts("ok " #name), 0;
  code_path = words[1];
  SCENARIO(restart) SCENARIO(share) SCENARIO(successor) SCENARIO(failed_copy) SCENARIO(handled_trap)
  SCENARIO(unhandled_trap) SCENARIO(unhandled_fault) SCENARIO(many_blocks) SCENARIO(threads) SCENARIO(absent)
  SCENARIO(add) SCENARIO(agents) SCENARIO(assigned) SCENARIO(nested_locks) SCENARIO(adjacent_locks)
  SCENARIO(forgotten_lock) SCENARIO(overlapping_locks) SCENARIO(read_only_lock)
  SCENARIO(sparse_masks) SCENARIO(reused_handle) SCENARIO(freed_ring) SCENARIO(unhandled_free)
  SCENARIO(small_queue) SCENARIO(refusals) SCENARIO(share_among_many) SCENARIO(share_signal) SCENARIO(discard)
  SCENARIO(listed_code)
  return 1;
}
