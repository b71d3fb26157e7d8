// GPT-2 for one token at a time. A group has 256 work-items, and every width is a multiple of 64.

constexpr int GROUP = 256, HEAD = 64, CONTEXT = 1024;

// What changes from one token to the next. It is in a buffer, so that the graph stays the same.
struct Step {
    unsigned token, position;
};

// Combines a value from each work-item of the group, and gives them all the result.
template <class Combine> __device__ float reduce(float value, Combine combine) {
    __shared__ float parts[GROUP / 32];
    for (int distance = 16; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor(value, distance, 32));
    __syncthreads();
    if (threadIdx.x % 32 == 0)
        parts[threadIdx.x / 32] = value;
    __syncthreads();
    value = parts[0];
    for (int part = 1; part < GROUP / 32; part++)
        value = combine(value, parts[part]);
    return value;
}

__device__ float sum(float value) {
    return reduce(value, [](float a, float b) { return a + b; });
}

// A work-item for each element of x.
__global__ void embed(float *x, const float *tokens, const float *positions, const Step *step, unsigned width) {
    unsigned i = blockIdx.x * GROUP + threadIdx.x;
    if (i < width)
        x[i] = tokens[step->token * width + i] + positions[step->position * width + i];
}

// One group.
__global__ void layer_norm(float *out, const float *x, const float *weight, const float *bias, unsigned width) {
    float total = 0, squares = 0;
    for (unsigned i = threadIdx.x; i < width; i += GROUP)
        total += x[i];
    float mean = sum(total) / width;
    for (unsigned i = threadIdx.x; i < width; i += GROUP)
        squares += (x[i] - mean) * (x[i] - mean);
    float scale = rsqrtf(sum(squares) / width + 1e-5f);
    for (unsigned i = threadIdx.x; i < width; i += GROUP)
        out[i] = (x[i] - mean) * scale * weight[i] + bias[i];
}

// A group makes 64 elements of x * weight + bias. Each work-item sums four columns over a sixteenth of the rows.
template <class Store> __device__ void linear(const float *x, const float *weight, const float *bias, unsigned rows, Store store) {
    __shared__ float4 parts[16][16];
    unsigned slice = threadIdx.x / 16, quad = threadIdx.x % 16, quads = gridDim.x * 16;
    float4 part = {};
    for (unsigned row = slice; row < rows; row += 16)
        part += x[row] * ((const float4 *)weight)[row * quads + blockIdx.x * 16 + quad];
    parts[slice][quad] = part;
    __syncthreads();
    if (threadIdx.x < 64) {
        unsigned column = blockIdx.x * 64 + threadIdx.x;
        float total = bias[column];
        for (auto &each : parts)
            total += ((float *)each)[threadIdx.x];
        store(column, total);
    }
}

__global__ void project(float *out, const float *x, const float *weight, const float *bias, unsigned rows) {
    linear(x, weight, bias, rows, [=](unsigned i, float y) { out[i] = y; });
}

__global__ void project_and_add(float *out, const float *x, const float *weight, const float *bias, unsigned rows) {
    linear(x, weight, bias, rows, [=](unsigned i, float y) { out[i] += y; });
}

__global__ void project_and_gelu(float *out, const float *x, const float *weight, const float *bias, unsigned rows) {
    linear(x, weight, bias, rows, [=](unsigned i, float y) { out[i] = y / 2 * (1 + tanhf(0.7978846f * (y + 0.044715f * y * y * y))); });
}

// A group for each head. It adds this token's key and value to the cache, and attends to all that are there.
__global__ void attend(float *out, const float *qkv, float *keys, float *values, const Step *step) {
    __shared__ float weights[CONTEXT];
    unsigned width = gridDim.x * HEAD, head = blockIdx.x * HEAD, own = head + threadIdx.x, last = step->position;
    if (threadIdx.x < HEAD) {
        keys[last * width + own] = qkv[width + own];
        values[last * width + own] = qkv[2 * width + own];
    }
    __syncthreads();

    float highest = -INFINITY, total = 0;
    for (unsigned past = threadIdx.x; past <= last; past += GROUP) {
        float score = 0;
        for (unsigned i = head; i < head + HEAD; i++)
            score += qkv[i] * keys[past * width + i];
        weights[past] = score / sqrtf(HEAD);
        highest = fmaxf(highest, weights[past]);
    }
    highest = reduce(highest, [](float a, float b) { return fmaxf(a, b); });
    for (unsigned past = threadIdx.x; past <= last; past += GROUP)
        total += weights[past] = expf(weights[past] - highest);
    total = sum(total);

    if (threadIdx.x < HEAD) {
        float mixed = 0;
        for (unsigned past = 0; past <= last; past++)
            mixed += weights[past] * values[past * width + own];
        out[own] = mixed / total;
    }
}

// 16 work-items for each token of the vocabulary.
__global__ void unembed(float *logits, const float *x, const float *tokens, unsigned width, unsigned count) {
    unsigned token = (blockIdx.x * GROUP + threadIdx.x) / 16;
    if (token >= count)
        return;
    float4 products = {};
    for (unsigned quad = threadIdx.x % 16; quad < width / 4; quad += 16)
        products += ((const float4 *)x)[quad] * ((const float4 *)(tokens + token * width))[quad];
    float logit = products.x + products.y + products.z + products.w;
    for (int distance = 8; distance > 0; distance /= 2)
        logit += __shfl_xor(logit, distance, 16);
    if (threadIdx.x % 16 == 0)
        logits[token] = logit;
}
