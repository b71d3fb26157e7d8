// Measures one piece of work through HIP's module API.
#include "measure.h"

#include <hip/hip_runtime_api.h>

#define CALL(call) EXPECT((call) == hipSuccess)

static hipFunction_t vadd;
static hipStream_t stream;
static hipGraphExec_t graph;
static void *buffers[3];
static unsigned items = 64;

static void launch(void) {
  void *arguments[] = {&buffers[0], &buffers[1], &buffers[2], &items};
  CALL(hipModuleLaunchKernel(vadd, 1, 1, 1, items, 1, 1, 0, stream, arguments, NULL));
}

static void replay(void) { CALL(hipGraphLaunch(graph, stream)); }

static void synchronize(void) { CALL(hipStreamSynchronize(stream)); }

// A polling emulator takes the ring's cache lines away after every launch, which a card does not. This
// spins, because a core that has been idle starts the next burst with cold caches and at an uncertain speed.
static void let_the_emulator_sleep(void) {
  synchronize();
  for (uint64_t start = now(CLOCK_MONOTONIC); now(CLOCK_MONOTONIC) - start < 25000000;) {}
}

static void record(void) {
  hipGraph_t recorded;
  CALL(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  for (int i = 0; i < BURST; i++) launch();
  CALL(hipStreamEndCapture(stream, &recorded));
  CALL(hipGraphInstantiate(&graph, recorded, NULL, NULL, 0));
}

int main(int count, char **words) {
  EXPECT(count == 4);
  hipModule_t module;
  CALL(hipModuleLoad(&module, words[1]));
  CALL(hipModuleGetFunction(&vadd, module, "vadd"));
  CALL(hipStreamCreate(&stream));
  for (int i = 0; i < 3; i++) CALL(hipMalloc(&buffers[i], items * 4));
  if (!strcmp(words[2], "enqueue")) {
    for (int i = 0; i < 20 * BURST; i++) launch();
    measure(CLOCK_MONOTONIC, BURST, launch, let_the_emulator_sleep);
  }
  if (!strcmp(words[2], "graph")) record(), measure(CLOCK_MONOTONIC, 1, replay, synchronize);
  EXPECT(!strcmp(words[2], "process"));
  launch();
  synchronize();
  finish(now(CLOCK_MONOTONIC) - strtoull(words[3], NULL, 10), 1);
}
