// Signals, waits, handlers and queues.
#include <pthread.h>

#include "show.h"

#define ORDERINGS(check, ...) \
  check(relaxed, __VA_ARGS__) check(acquire, __VA_ARGS__) check(release, __VA_ARGS__) check(acq_rel, __VA_ARGS__) \
  check(scacquire, __VA_ARGS__) check(screlease, __VA_ARGS__) check(scacq_screl, __VA_ARGS__)
#define OPERATION(ordering, name, expected)          \
  hsa_signal_store_relaxed(signal, 0x10000000C);     \
  hsa_signal_##name##_##ordering(signal, 10);        \
  MUST(hsa_signal_load_relaxed(signal) == (expected));
#define SWAPS(ordering, ...)                                                \
  hsa_signal_store_screlease(signal, 1);                                    \
  MUST(hsa_signal_exchange_##ordering(signal, 2) == 1);                     \
  MUST(hsa_signal_cas_##ordering(signal, 1, 5) == 2 && hsa_signal_cas_##ordering(signal, 2, -3) == 2); \
  MUST(hsa_signal_load_scacquire(signal) == -3);
#define INDICES(ordering, ...)                                                 \
  hsa_queue_store_write_index_relaxed(soft, 3);                                \
  MUST(hsa_queue_add_write_index_##ordering(soft, 2) == 3);                    \
  MUST(hsa_queue_cas_write_index_##ordering(soft, 4, 9) == 5 && hsa_queue_cas_write_index_##ordering(soft, 5, 7) == 5); \
  MUST(hsa_queue_load_write_index_relaxed(soft) == 7);

enum { EQ, NE, LT, GTE, BLOCKED = HSA_WAIT_STATE_BLOCKED, ACTIVE = HSA_WAIT_STATE_ACTIVE, BRIEFLY = 2000000 };

static void check_operations(void) {
  hsa_signal_t signal = pending();
  about("operations");
  ORDERINGS(OPERATION, add, 0x100000016)
  ORDERINGS(OPERATION, subtract, 0x100000002)
  ORDERINGS(OPERATION, and, 8)
  ORDERINGS(OPERATION, or, 0x10000000E)
  ORDERINGS(OPERATION, xor, 0x100000006)
  ORDERINGS(SWAPS)
  MUST((hsa_signal_store_release(signal, 4), hsa_signal_load_acquire(signal) == 4));
  MUST((hsa_signal_silent_store_relaxed(signal, 5), ((amd_signal_t *)signal.handle)->value == 5));
  MUST((hsa_signal_silent_store_screlease(signal, 6), hsa_signal_wait_relaxed(signal, EQ, 6, UINT64_MAX, ACTIVE) == 6));
  MUST(hsa_signal_wait_acquire(signal, NE, 0, UINT64_MAX, BLOCKED) == 6);
  MUST(hsa_signal_wait_scacquire(signal, GTE, 6, UINT64_MAX, BLOCKED) == 6);
  MUST(hsa_signal_wait_scacquire(signal, LT, 6, BRIEFLY, BLOCKED) == 6);
  SHOW(((amd_signal_t *)signal.handle)->kind);
  SHOW(hsa_signal_destroy(signal));
  REFUSED(INVALID_SIGNAL, hsa_signal_destroy(signal));
  REFUSED(INVALID_SIGNAL, hsa_signal_destroy(WILD(signal)));
  SHOW(hsa_signal_destroy(NO(signal)));
  SHOW(hsa_signal_create(0, 0, NULL, NULL));
  SHOW(hsa_signal_create(0, 1, NULL, &signal));
  SHOW(hsa_signal_create(0, 2, (hsa_agent_t[]){cpu, cpu}, &signal));
  SHOW(hsa_amd_signal_create(0, 0, NULL, HSA_AMD_SIGNAL_IPC, &signal));
}

static void *clear_soon(void *signal) {
  usleep(20000);
  hsa_signal_subtract_screlease((hsa_signal_t){(uintptr_t)signal}, 1);
  return NULL;
}

static void *overwrite_soon(void *pointer) {
  usleep(20000);
  return *(volatile hsa_signal_value_t *)pointer = 0, NULL;
}

static void soon(void *(*action)(void *), uintptr_t argument) {
  pthread_t thread;
  EXPECT(!pthread_create(&thread, NULL, action, (void *)argument) && !pthread_detach(thread));
}

static void check_waits(void) {
  hsa_signal_t signals[] = {pending(), pending(), pending()}, found, quiet;
  hsa_signal_condition_t conditions[] = {HSA_SIGNAL_CONDITION_EQ, HSA_SIGNAL_CONDITION_LT, HSA_SIGNAL_CONDITION_EQ};
  hsa_signal_value_t values[] = {0, 1, 0}, met = 9, all[3];
  volatile hsa_signal_value_t *pointer;
  hsa_signal_group_t group;
  about("waits");
  // ROCr 7.2 crashes when this wait times out.
  if (is_aqlrt || HSA_AMD_INTERFACE_VERSION_MINOR < 15)
    EXPECT(hsa_amd_signal_wait_any(3, signals, conditions, values, BRIEFLY, BLOCKED, &met) == UINT32_MAX);
  soon(clear_soon, signals[1].handle);
  MUST(hsa_amd_signal_wait_any(3, signals, conditions, values, UINT64_MAX, BLOCKED, &met) == 1 && met == 0);
  SHOW(hsa_signal_group_create(0, signals, 1, &cpu, &group));
  SHOW(hsa_signal_group_create(3, signals, 1, &NO(agent), &group));
  SHOW(hsa_signal_group_create(3, signals, 1, &cpu, &group));
  MUST(!hsa_signal_group_wait_any_relaxed(group, conditions, values, ACTIVE, &found, &met) && found.handle == signals[1].handle);
  hsa_signal_store_relaxed(signals[1], 1);
  soon(clear_soon, signals[2].handle);
  MUST(!hsa_signal_group_wait_any_scacquire(group, conditions, values, BLOCKED, &found, &met) && found.handle == signals[2].handle);
  SHOW(hsa_signal_group_destroy(group));
  SHOW(hsa_signal_group_destroy(NO(signal_group)));

  SHOW(hsa_amd_signal_value_pointer(signals[0], &pointer));
  SHOW(hsa_amd_signal_create(1, 0, NULL, HSA_AMD_SIGNAL_AMD_GPU_ONLY, &quiet) ?: hsa_amd_signal_value_pointer(quiet, &pointer));
  soon(overwrite_soon, (uintptr_t)pointer);
  MUST(hsa_signal_wait_scacquire(quiet, EQ, 0, UINT64_MAX, BLOCKED) == 0);
  SHOW(hsa_signal_create(1, 1, gpus, &quiet) ?: hsa_amd_signal_value_pointer(quiet, &pointer));
  SHOW(hsa_amd_signal_async_handler(quiet, EQ, 0, STOP, NULL));

  // ROCr 6.4 adds this one.
  uint32_t (*wait_all)(uint32_t, void *, void *, void *, uint64_t, int, void *) = dlsym(RTLD_DEFAULT, "hsa_amd_signal_wait_all");
  if (!is_aqlrt) return;
  EXPECT(wait_all(3, signals, conditions, values, BRIEFLY, BLOCKED, all) == UINT32_MAX);
  hsa_signal_store_relaxed(signals[1], -4);
  soon(clear_soon, signals[0].handle);
  EXPECT(wait_all(3, signals, conditions, values, UINT64_MAX, BLOCKED, all) == 0 && !all[0] && all[1] == -4 && !all[2]);
}

// Counts its signal down from 3, and then says so on another.
static bool count_down(hsa_signal_value_t now, void *data) {
  hsa_signal_t *signals = data;
  hsa_signal_store_screlease(signals[now == 1], now - 1);
  return now > 1;
}

static void clear(void *signal) { hsa_signal_store_screlease(*(hsa_signal_t *)signal, 0); }

static void check_handlers(void) {
  static hsa_signal_t signals[2];
  about("handlers");
  CALL(hsa_signal_create(0, 0, NULL, &signals[0]));
  signals[1] = pending();
  SHOW(hsa_amd_signal_async_handler(signals[0], NE, 0, NULL, NULL));
  SHOW(hsa_amd_signal_async_handler(NO(signal), NE, 0, count_down, NULL));
  SHOW(hsa_amd_signal_async_handler(signals[0], NE, 0, count_down, signals));
  hsa_signal_store_screlease(signals[0], 3);
  await(signals[1]);
  MUST(hsa_signal_load_scacquire(signals[0]) == 1);
  SHOW(hsa_amd_async_function(NULL, NULL));
  SHOW(hsa_amd_async_function(clear, signals));
  await(signals[0]);
}

static void show_queue(const hsa_queue_t *shown) {
  SHOW(shown->type);
  SHOW(shown->features);
  SHOW(shown->size);
  SHOW(((const amd_queue_t *)shown)->queue_properties);
  SHOW(((const amd_queue_t *)shown)->group_segment_aperture_base_hi);
  SHOW(((const amd_queue_t *)shown)->private_segment_aperture_base_hi);
  MUST(((const uint16_t *)shown->base_address)[32 * (shown->size - 1)] == HSA_PACKET_TYPE_INVALID);
  MUST(!hsa_queue_load_read_index_relaxed(shown) && !hsa_queue_load_write_index_scacquire(shown) && shown->id != queue->id);
}

static void check_soft_queue(void) {
  hsa_region_t region = {kernarg_pool.handle};
  hsa_signal_t bell = pending();
  hsa_queue_t *soft;
  about("soft queue");
  SHOW(hsa_soft_queue_create(region, 3, HSA_QUEUE_TYPE_SINGLE, 2, bell, &soft));
  SHOW(hsa_soft_queue_create(region, 4, HSA_QUEUE_TYPE_COOPERATIVE, 2, bell, &soft));
  SHOW(hsa_soft_queue_create(region, 4, HSA_QUEUE_TYPE_SINGLE, 0, bell, &soft));
  SHOW(hsa_soft_queue_create(region, 4, HSA_QUEUE_TYPE_SINGLE, 2, NO(signal), &soft));
  MUST(!hsa_soft_queue_create(region, 4, HSA_QUEUE_TYPE_SINGLE, 2, bell, &soft) && soft->doorbell_signal.handle == bell.handle);
  show_queue(soft);
  ORDERINGS(INDICES)
  MUST((hsa_queue_store_write_index_release(soft, 1), hsa_queue_load_write_index_acquire(soft) == 1));
  MUST((hsa_queue_store_write_index_screlease(soft, 2), ((amd_queue_t *)soft)->write_dispatch_id == 2));
  MUST((hsa_queue_store_read_index_relaxed(soft, 3), hsa_queue_load_read_index_acquire(soft) == 3));
  MUST((hsa_queue_store_read_index_release(soft, 4), hsa_queue_load_read_index_scacquire(soft) == 4));
  MUST((hsa_queue_store_read_index_screlease(soft, 5), ((amd_queue_t *)soft)->read_dispatch_id == 5));
  SHOW(hsa_amd_queue_set_priority(soft, HSA_AMD_QUEUE_PRIORITY_LOW));
  SHOW(hsa_queue_inactivate(soft));
  SHOW(hsa_queue_destroy(soft));
}

static void check_queues(void) {
  hsa_queue_t *made;
  hsa_agent_t owner;
  uint32_t mask[16];
  about("queue");
#define CREATE(agent, size, type, private_size, result) hsa_queue_create(agent, size, type, NULL, NULL, private_size, UINT32_MAX, result)
  SHOW(CREATE(gpus[0], 64, 0, 0, NULL));
  SHOW(CREATE(gpus[0], 96, 0, 0, &made));
  SHOW(CREATE(gpus[0], 32, 0, 0, &made) ?: made->size);
  SHOW(CREATE(gpus[0], 0, 0, 0, &made));
  SHOW(CREATE(gpus[0], 1 << 18, 0, 0, &made));
  SHOW(CREATE(gpus[0], 64, 3, 0, &made));
  SHOW(CREATE(gpus[0], 64, 0, 1 << 20, &made));
  SHOW(CREATE(cpu, 64, 0, 0, &made));
  SHOW(CREATE(NO(agent), 64, 0, 0, &made));
  MUST(!CREATE(gpus[0], 128, HSA_QUEUE_TYPE_SINGLE, 64, &made));
  show_queue(made);
  SHOW(((amd_signal_t *)made->doorbell_signal.handle)->kind);
  MUST(!hsa_amd_queue_get_info(made, HSA_AMD_QUEUE_INFO_AGENT, &owner) && owner.handle == gpus[0].handle);
  QUERIES(1, 1, true, hsa_amd_queue_get_info, made);
  SHOW(hsa_amd_queue_get_info(made, 99, value));
  SHOW(hsa_amd_queue_set_priority(made, HSA_AMD_QUEUE_PRIORITY_HIGH));
  SHOW(hsa_amd_queue_set_priority(made, 3));
  SHOW(hsa_amd_queue_cu_get_mask(made, 512, mask) ?: mask[0] ^ mask[3] ^ mask[9] ^ mask[15]);
  SHOW(hsa_amd_queue_cu_get_mask(made, 31, mask));
  SHOW(hsa_amd_queue_cu_set_mask(made, 31, mask));
  SHOW(hsa_amd_queue_cu_set_mask(made, 32, NULL));
  SHOW(hsa_amd_queue_cu_set_mask(made, 32, (uint32_t[]){0x1FF}));
  SHOW(hsa_amd_queue_cu_set_mask(made, 32, (uint32_t[]){0xFF00}) ?: hsa_amd_queue_cu_get_mask(made, 64, mask) ?: *(uint64_t *)mask);
  SHOW(hsa_amd_queue_cu_set_mask(made, 32, (uint32_t[]){0}));
  SHOW(hsa_amd_queue_cu_set_mask(made, 32, (uint32_t[]){3}));
  SHOW(hsa_amd_queue_cu_set_mask(made, 0, NULL) ?: hsa_amd_queue_cu_get_mask(made, 32, mask) ?: *mask);
  SHOW(hsa_queue_inactivate(made));
  SHOW(hsa_queue_inactivate(NULL));
  SHOW(hsa_queue_destroy(made));
  SHOW(hsa_queue_destroy(NULL));
  REFUSED(INVALID_QUEUE, hsa_queue_destroy(made));
}
