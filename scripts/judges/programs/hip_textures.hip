// Arrays, textures and surfaces: hip_textures SCENARIO...
// The expected values follow the appendix "Texture Fetching" of CUDA's programming guide.
#include <hip/hip_runtime.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "expect.h"

#define CALL(call) EXPECT((call) == 0)

constexpr int width = 20, height = 6, depth = 3, probes = 64;

static float texel(int x, int y, int z) { return x * x + 50 * y + 1000 * z; }

template <class T> static T *shared(int count) {
  T *memory;
  CALL(hipHostMalloc(&memory, count * sizeof(T)));
  return memory;
}

static hipTextureObject_t texture_of(hipResourceDesc resource, hipTextureDesc modes = {}) {
  hipTextureObject_t texture;
  CALL(hipCreateTextureObject(&texture, &resource, &modes, nullptr));
  return texture;
}

static hipResourceDesc resource_of(hipArray_t array) { return {hipResourceTypeArray, {.array = {array}}}; }

static bool is_gfx90a() {
  hipDeviceProp_t gpu;
  CALL(hipGetDeviceProperties(&gpu, 0));
  return !strncmp(gpu.gcnArchName, "gfx90a", 6);
}

// An array of floats with 1, 2 or 3 axes.
static hipArray_t filled(int axes, unsigned flags = 0) {
  std::vector<float> values;
  for (int i = 0; i < width * height * depth; i++) values.push_back(texel(i % width, i / width % height, i / width / height));
  hipArray_t array;
  hipChannelFormatDesc format = hipCreateChannelDesc<float>();
  CALL(hipMalloc3DArray(&array, &format, make_hipExtent(width, axes > 1 ? height : 0, axes > 2 ? depth : 0), flags));
  hipMemcpy3DParms copy = {.srcPtr = make_hipPitchedPtr(values.data(), width * 4, width, height), .dstArray = array};
  copy.extent = make_hipExtent(width, axes > 1 ? height : 1, axes > 2 ? depth : 1), copy.kind = hipMemcpyHostToDevice;
  CALL(hipMemcpy3D(&copy));
  return array;
}

__global__ void sample(hipTextureObject_t texture, int axes, const float3 *at, float *found) {
  float x = at[threadIdx.x].x, y = at[threadIdx.x].y, z = at[threadIdx.x].z;
  found[threadIdx.x] = axes == 1 ? tex1D<float>(texture, x) : axes == 2 ? tex2D<float>(texture, x, y) : tex3D<float>(texture, x, y, z);
}

// The index that a mode gives, or -1 for the border.
static int addressed(int index, int size, hipTextureAddressMode mode) {
  int folded = (index % (2 * size) + 2 * size) % (2 * size);
  switch (mode) {
  case hipAddressModeWrap: return folded % size;
  case hipAddressModeMirror: return folded < size ? folded : 2 * size - 1 - folded;
  case hipAddressModeClamp: return std::min(std::max(index, 0), size - 1);
  default: return index >= 0 && index < size ? index : -1;
  }
}

static float filtered(const float at[3], int axes, bool is_linear, hipTextureAddressMode mode) {
  const int sizes[] = {width, height, depth};
  float sum = 0;
  for (int corner = 0; corner < (is_linear ? 1 << axes : 1); corner++) {
    int index[3] = {};
    float weight = 1;
    for (int axis = 0; axis < axes; axis++) {
      float position = at[axis] - (is_linear ? 0.5f : 0), fraction = position - floorf(position);
      index[axis] = addressed((int)floorf(position) + (corner >> axis & 1), sizes[axis], mode);
      weight *= index[axis] < 0 ? 0 : !is_linear ? 1 : corner >> axis & 1 ? fraction : 1 - fraction;
    }
    sum += weight * texel(index[0], index[1], index[2]);
  }
  return sum;
}

static void filters() {
  float *at = shared<float>(3 * probes), *found = shared<float>(probes), in_texels[probes][3];
  const int sizes[] = {width, height, depth};
  for (int axes = 1; axes <= 3; axes++) {
    hipArray_t array = filled(axes);
    for (auto mode : {hipAddressModeWrap, hipAddressModeClamp, hipAddressModeMirror, hipAddressModeBorder}) {
      for (bool is_linear : {false, true}) {
        // HIP refuses this, since the GPU cannot do it.
        if (axes == 3 && is_linear && is_gfx90a()) continue;
        bool is_normalised = mode == hipAddressModeWrap || mode == hipAddressModeMirror;
        // Odd sixteenths of a texel are exact in the filter's weights, and are on no texel's edge.
        for (int i = 0; i < 3 * probes; i++) {
          int size = sizes[i % 3];
          in_texels[i / 3][i % 3] = (rand() % (8 * size + 32) * 2 + 1) / 16.f - 2;
          at[i] = in_texels[i / 3][i % 3] / (is_normalised ? size : 1);
        }
        hipTextureDesc modes = {{mode, mode, mode}, is_linear ? hipFilterModeLinear : hipFilterModePoint};
        modes.normalizedCoords = is_normalised;
        hipTextureObject_t texture = texture_of(resource_of(array), modes);
        sample<<<1, probes>>>(texture, axes, (float3 *)at, found);
        CALL(hipDeviceSynchronize() || hipDestroyTextureObject(texture));
        for (int i = 0; i < probes; i++) EXPECT(fabsf(found[i] - filtered(in_texels[i], axes, is_linear, mode)) < 0.01f);
      }
    }
    CALL(hipFreeArray(array));
  }
}

__global__ void fetch(hipTextureObject_t texture, float4 *found) { found[threadIdx.x] = tex1Dfetch<float4>(texture, threadIdx.x); }

static void linear_memory() {
  uchar4 *bytes = shared<uchar4>(probes);
  float4 *found = shared<float4>(probes);
  for (int i = 0; i < probes; i++) bytes[i] = make_uchar4(i, 255 - i, 0, 255);
  hipResourceDesc resource = {hipResourceTypeLinear, {.linear = {bytes, hipCreateChannelDesc<uchar4>(), probes * 4}}};
  fetch<<<1, probes>>>(texture_of(resource, {.readMode = hipReadModeNormalizedFloat}), found);
  CALL(hipDeviceSynchronize());
  for (int i = 0; i < probes; i++) EXPECT(found[i] == make_float4(i / 255.f, (255 - i) / 255.f, 0, 1));
}

__global__ void read_rows(hipTextureObject_t texture, short2 *found) {
  found[blockIdx.x * width + threadIdx.x] = tex2D<short2>(texture, threadIdx.x, blockIdx.x);
}

static void pitched() {
  short2 *rows, *given = shared<short2>(width * height), *found = shared<short2>(width * height);
  size_t pitch;
  for (int i = 0; i < width * height; i++) given[i] = make_short2(i, -100 * i);
  CALL(hipMallocPitch((void **)&rows, &pitch, width * 4, height));
  CALL(hipMemcpy2D(rows, pitch, given, width * 4, width * 4, height, hipMemcpyDefault));
  hipResourceDesc resource = {hipResourceTypePitch2D, {.pitch2D = {rows, hipCreateChannelDesc<short2>(), width, height, pitch}}};
  read_rows<<<height, width>>>(texture_of(resource), found);
  CALL(hipDeviceSynchronize());
  EXPECT(!memcmp(given, found, width * height * 4));
}

__global__ void read_other_ways(hipTextureObject_t plane, hipTextureObject_t layers, float4 *found) {
  float x = threadIdx.x;
  found[2 * threadIdx.x] = make_float4(tex2DLayered<float>(layers, x + 0.5f, 4.5f, threadIdx.x % depth), 0, 0, 0);
#ifndef __gfx90a__
  found[2 * threadIdx.x].y = tex2DLod<float>(plane, x + 0.5f, 1.5f, 0);
  // HIP numbers red 1.
  found[2 * threadIdx.x + 1] = tex2Dgather<float4>(plane, x + 1, 3, 1);
#endif
}

static void layers_and_gathers() {
  float4 *found = shared<float4>(2 * width);
  hipTextureDesc modes = {{hipAddressModeClamp, hipAddressModeClamp, hipAddressModeClamp}};
  read_other_ways<<<1, width - 1>>>(texture_of(resource_of(filled(2)), modes),
                                    texture_of(resource_of(filled(3, hipArrayLayered)), modes), found);
  CALL(hipDeviceSynchronize());
  for (int x = 0; x < width - 1; x++) {
    EXPECT(found[2 * x].x == texel(x, 4, x % depth));
    // This GPU has no instructions for levels or gathers.
    if (is_gfx90a()) continue;
    EXPECT(found[2 * x].y == texel(x, 1, 0));
    EXPECT(found[2 * x + 1] == make_float4(texel(x, 3, 0), texel(x + 1, 3, 0), texel(x + 1, 2, 0), texel(x, 2, 0)));
  }
}

__global__ void mirror(hipSurfaceObject_t from, hipSurfaceObject_t to) {
  float value;
  surf2Dread(&value, from, threadIdx.x * 4, blockIdx.x);
  surf2Dwrite(-value, to, (width - 1 - threadIdx.x) * 4, blockIdx.x);
}

static void surfaces() {
  hipArray_t arrays[] = {filled(2, hipArraySurfaceLoadStore), filled(2, hipArraySurfaceLoadStore)};
  hipSurfaceObject_t objects[2];
  float found[height][width];
  for (int i = 0; i < 2; i++) {
    hipResourceDesc resource = resource_of(arrays[i]);
    CALL(hipCreateSurfaceObject(&objects[i], &resource));
  }
  mirror<<<height, width>>>(objects[0], objects[1]);
  CALL(hipMemcpy2DFromArray(found, width * 4, arrays[1], 0, 0, width * 4, height, hipMemcpyDeviceToHost));
  for (int i = 0; i < width * height; i++) EXPECT(found[i / width][i % width] == -texel(width - 1 - i % width, i / width, 0));
}

// For the checker: every work-item writes one texel.
__global__ void collide(hipSurfaceObject_t to) { surf2Dwrite((float)threadIdx.x, to, 0, 0); }

static void race() {
  hipSurfaceObject_t surface;
  hipResourceDesc resource = resource_of(filled(2, hipArraySurfaceLoadStore));
  CALL(hipCreateSurfaceObject(&surface, &resource));
  collide<<<2, 64>>>(surface);
  CALL(hipDeviceSynchronize());
}

int main(int count, char **words) {
  for (int word = 1; word < count; word++) {
#define SCENARIO(name) if (!strcmp(words[word], #name)) name(), puts("ok " #name), fflush(stdout);
    SCENARIO(filters) SCENARIO(linear_memory) SCENARIO(pitched) SCENARIO(layers_and_gathers) SCENARIO(surfaces)
    SCENARIO(race)
  }
}
