// Measures llama.cpp with every layer on the GPU: llama_rows BACKENDS MODEL ROW NUMBER
// Kernels are skipped, so the logits mean nothing, and each token that is fed back is a fixed one.
#include <llama.h>

#include "measure.h"

enum { PROMPT_TOKENS = 16, WARM_UP_TOKENS = 10, TOKENS = 220 };

static llama_context *context;
static llama_token tokens[PROMPT_TOKENS];

// Asking for the logits waits for the GPU, as a sampler does.
static void decode(int count) {
  EXPECT(llama_decode(context, llama_batch_get_one(tokens, count)) == 0);
  EXPECT(llama_get_logits_ith(context, -1));
}

static void next_token(void) { decode(1); }

static uint64_t wall_time(void) { return now(CLOCK_MONOTONIC); }

// Finishes with the mean for a token. A median would hide the tokens during which a helper thread has the core.
static void generate(uint64_t (*time)(void)) {
  for (int i = 0; i < WARM_UP_TOKENS; i++) next_token();
  print_counters();
  uint64_t start = time();
  for (int i = 0; i < TOKENS; i++) next_token();
  finish((double)(time() - start) / TOKENS, TOKENS);
}

int main(int count, char **words) {
  EXPECT(count == 5);
  ggml_backend_load_all_from_path(words[1]);
  ggml_backend_dev_t devices[2] = {ggml_backend_dev_by_name("ROCm0")};
  EXPECT(devices[0]);
  llama_model_params placement = llama_model_default_params();
  placement.devices = devices, placement.n_gpu_layers = 999;
  llama_model *model = llama_model_load_from_file(words[2], placement);
  EXPECT(model);
  llama_context_params sizes = llama_context_default_params();
  sizes.n_ctx = 256, sizes.n_threads = sizes.n_threads_batch = 1;
  EXPECT(context = llama_init_from_model(model, sizes));
  for (int i = 0; i < PROMPT_TOKENS; i++) tokens[i] = 1000 + i;
  decode(PROMPT_TOKENS);
  if (!strcmp(words[3], "token") || !strcmp(words[3], "token-one-core")) measure(CLOCK_MONOTONIC, 1, next_token, NULL);
  if (!strcmp(words[3], "tokens")) generate(wall_time);
  if (!strcmp(words[3], "tokens-cpu")) generate(runtime_cpu_time);
  EXPECT(!strcmp(words[3], "process"));
  finish(now(CLOCK_MONOTONIC) - strtoull(words[4], NULL, 10), 1);
}
