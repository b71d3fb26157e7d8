// Generates text with llama.cpp: tokens BACKENDS MODEL DEVICE PROMPT COUNT
// Prints a line for each step: the likeliest token, and the processor seconds of the step. The first step is the prompt.
#include <llama.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <vector>

#include "../../../scripts/judges/programs/expect.h"

int main(int, char **words) {
  const char *backends = words[1], *path = words[2], *device_name = words[3], *prompt = words[4];
  ggml_backend_load_all_from_path(backends);
  ggml_backend_dev_t devices[2] = {};
  if (strcmp(device_name, "CPU")) EXPECT(devices[0] = ggml_backend_dev_by_name(device_name));
  llama_model_params placement = llama_model_default_params();
  placement.devices = devices, placement.n_gpu_layers = 999;
  llama_model *model = llama_model_load_from_file(path, placement);
  EXPECT(model);
  llama_context_params sizes = llama_context_default_params();
  sizes.n_ctx = 256, sizes.n_threads = sizes.n_threads_batch = 1;
  llama_context *context = llama_init_from_model(model, sizes);
  EXPECT(context);

  const llama_vocab *vocabulary = llama_model_get_vocab(model);
  std::vector<llama_token> tokens(strlen(prompt));
  int count = llama_tokenize(vocabulary, prompt, strlen(prompt), tokens.data(), tokens.size(), false, false);
  EXPECT(count > 0);
  for (int step = 0; step <= atoi(words[5]); step++, count = 1) {
    clock_t before = clock();
    EXPECT(llama_decode(context, llama_batch_get_one(tokens.data(), count)) == 0);
    const float *logits = llama_get_logits_ith(context, -1);
    tokens[0] = std::max_element(logits, logits + llama_vocab_n_tokens(vocabulary)) - logits;
    printf("%d %f\n", tokens[0], double(clock() - before) / CLOCKS_PER_SEC);
  }
  llama_free(context);
  llama_model_free(model);
}
