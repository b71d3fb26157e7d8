// What the measuring programs share. Each is run as PROGRAM CODE_OBJECT ROW NUMBER, and prints lines of JSON:
// the machine's counters before the work (left out if the work is the start-up), its counters after, and the result.
#pragma once
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <glob.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "expect.h"

enum { BURST = 1000, WARM_UP_BURSTS = 5, BURSTS = 41 };

static uint64_t now(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// The CPU nanoseconds of every thread but the emulator's, which stand for a card.
static uint64_t runtime_cpu_time(void) {
  uint64_t total = 0;
  glob_t threads;
  EXPECT(!glob("/proc/self/task/*/comm", 0, NULL, &threads));
  for (size_t i = 0; i < threads.gl_pathc; i++) {
    char name[16];
    int id;
    FILE *file = fopen(threads.gl_pathv[i], "r");
    EXPECT(file && fscanf(file, "%15s", name) == 1 && sscanf(threads.gl_pathv[i], "/proc/self/task/%d", &id) == 1);
    fclose(file);
    // This is how Linux numbers a thread's CPU clock; see `make_thread_cpuclock`.
    if (strcmp(name, "aqlrt-gpu")) total += now((clockid_t)(~(unsigned)id << 3 | 6));
  }
  globfree(&threads);
  return total;
}

static void print_counters(void) {
  void (*print)(void) = (void (*)(void))dlsym(RTLD_DEFAULT, "aqlrt_preload_print_counters");
  EXPECT(print);
  print();
}

// Ends the program, since shutting down is not part of any row.
static void finish(double value, unsigned operations) {
  unsigned long peak_kib = 0;
  char line[256];
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %lu", &peak_kib);
  print_counters();
  printf("{\"value\": %f, \"operations\": %u, \"peak_kib\": %lu}\n", value, operations, peak_kib);
  fflush(stdout);
  _exit(0);
}

static int rising(const void *left, const void *right) {
  return (*(const uint64_t *)left > *(const uint64_t *)right) - (*(const uint64_t *)left < *(const uint64_t *)right);
}

// Finishes with the median nanoseconds of one `operation`. `settle` follows each burst, and is not timed.
static void measure(clockid_t clock, unsigned operations, void (*operation)(void), void (*settle)(void)) {
  uint64_t times[BURSTS];
  // The emulator spins for a while after a packet, which would make unmapping memory slower.
  usleep(50000);
  for (int burst = -WARM_UP_BURSTS; burst < BURSTS; burst++) {
    if (burst == 0) print_counters();
    uint64_t start = now(clock);
    for (unsigned i = 0; i < operations; i++) operation();
    if (burst >= 0) times[burst] = now(clock) - start;
    if (settle) settle();
  }
  qsort(times, BURSTS, sizeof *times, rising);
  finish((double)times[BURSTS / 2] / operations, BURSTS * operations);
}
