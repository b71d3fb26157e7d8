// Prints the formats, sizes, descriptors and contents of linear images, for two runtimes to be compared.
//   hsa_images HSA_KERNELS
#define _GNU_SOURCE
#include <dlfcn.h>
#include <hsa/hsa_ext_image.h>

#include "conformance/show.h"

#define GPU gpus[0]
#define LINEAR HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR
#define RW HSA_ACCESS_PERMISSION_RW
#define GEOMETRY(name) HSA_EXT_IMAGE_GEOMETRY_##name
#define FORMAT(order, type) {HSA_EXT_IMAGE_CHANNEL_TYPE_##type, HSA_EXT_IMAGE_CHANNEL_ORDER_##order}
#define EACH_FORMAT for (unsigned order = 0; order < 20; order++) for (unsigned type = 0; type < 16; type++)

enum { ROOM = 1 << 20 };
static unsigned char *memory;

static unsigned hash(const unsigned char *bytes, size_t count) {
  unsigned sum = 2166136261;
  while (count--) sum = (sum ^ *bytes++) * 16777619;
  return sum;
}

static hsa_ext_image_descriptor_t sized(unsigned geometry, hsa_ext_image_format_t format, size_t width) {
  bool is_line = geometry == GEOMETRY(1D) || geometry == GEOMETRY(1DA) || geometry == GEOMETRY(1DB);
  bool is_array = geometry == GEOMETRY(1DA) || geometry == GEOMETRY(2DA) || geometry == GEOMETRY(2DADEPTH);
  return (hsa_ext_image_descriptor_t){geometry, width, is_line ? 0 : 7, geometry == GEOMETRY(3D) ? 5 : 0, is_array ? 6 : 0, format};
}

static hsa_ext_image_t create(hsa_ext_image_descriptor_t shape, size_t pitch, size_t offset) {
  hsa_ext_image_t image;
  CALL(hsa_ext_image_create_with_layout(GPU, &shape, memory + offset, RW, LINEAR, pitch, 0, &image));
  return image;
}

// The address is one that fills every bit of its fields. Nothing is read from it.
static void show_descriptor(hsa_ext_image_descriptor_t shape, size_t pitch) {
  hsa_ext_image_data_info_t info = {};
  hsa_ext_image_t image;
  printf("%s, pitch %zu => ", subject, pitch);
  hsa_status_t status = hsa_ext_image_data_get_info_with_layout(GPU, &shape, RW, LINEAR, pitch, 0, &info);
  if (!status) status = hsa_ext_image_create_with_layout(GPU, &shape, (void *)0x7654ba987f00, RW, LINEAR, pitch, 0, &image);
  if (status) return (void)puts("refused");
  if (shape.geometry != GEOMETRY(1DB)) printf("%zu bytes at %zu:", info.size, info.alignment);
  for (int word = 0; word < 12; word++) printf(" %x", ((unsigned *)image.handle)[word]);
  puts("");
  CALL(hsa_ext_image_destroy(GPU, image));
}

static void check_descriptors(void) {
  for (unsigned geometry = 0; geometry < 8; geometry++) {
    EACH_FORMAT {
      uint32_t mask, with_layout;
      hsa_ext_image_format_t format = {type, order};
      about("geometry %u, order %u, type %u", geometry, order, type);
      CALL(hsa_ext_image_get_capability(GPU, geometry, &format, &mask));
      CALL(hsa_ext_image_get_capability_with_layout(GPU, geometry, &format, LINEAR, &with_layout));
      EXPECT(mask == with_layout);
      SHOW(mask);
      if (mask) show_descriptor(sized(geometry, format, 256), 0);
    }
    const size_t widths[] = {1, 63, 100, 4097, 16384, 16385};
    for (int each = 0; each < 6; each++) {
      about("geometry %u, width %zu", geometry, widths[each]);
      size_t least = (widths[each] * 4 + 255) / 256 * 256;
      hsa_ext_image_descriptor_t shape = sized(geometry, (hsa_ext_image_format_t)FORMAT(DEPTH, FLOAT), widths[each]);
      show_descriptor(shape, least);
      if (each != 1 || geometry == GEOMETRY(1DB)) continue;
      show_descriptor(shape, least + 512);
#ifndef HAS_ASSERTIONS
      show_descriptor(shape, least + 4);
#endif
    }
  }
}

static void check_samplers(void) {
  for (unsigned modes = 0; modes < 20; modes++) {
    hsa_ext_sampler_t sampler;
    hsa_ext_sampler_descriptor_t wanted = {modes & 1, modes >> 1 & 1, modes / 4};
    CALL(hsa_ext_sampler_create(GPU, &wanted, &sampler));
    unsigned *words = (unsigned *)sampler.handle;
    printf("sampler %u => %x %x %x %x\n", modes, words[0], words[1], words[2], words[3]);
    CALL(hsa_ext_sampler_destroy(GPU, sampler));
    REFUSED(INVALID_ARGUMENT, hsa_ext_sampler_destroy(GPU, sampler));
  }
}

// ROCr clears by a kernel, so this compares the software GPU's conversions with the host's.
static void check_clearing(void) {
  const float floats[][4] = {{0.1f, 0.4f, 0.73f, 0.9f}, {-0.3f, 2, -7, 1}};
  const int integers[][4] = {{1, 20, 100, 77}, {-5, 70000, -70000, 300}};
  EACH_FORMAT {
    uint32_t mask;
    hsa_ext_image_format_t format = {type, order};
    CALL(hsa_ext_image_get_capability(GPU, GEOMETRY(2D), &format, &mask));
    if (!mask) continue;
    about("clearing order %u, type %u", order, type);
    hsa_ext_image_t image = create(sized(GEOMETRY(2D), format, 16), 256, 0);
    memset(memory, 0x55, 512);
    for (unsigned row = 0; row < 2; row++) {
      const void *colour = type >= 8 && type <= 13 ? (void *)integers[row] : floats[row];
      CALL(hsa_ext_image_clear(GPU, image, colour, &(hsa_ext_image_region_t){{0, row, 0}, {1, 1, 1}}));
    }
    printf("%s => ", subject);
    for (int byte = 0; byte < 34; byte++) printf("%02x", memory[byte / 17 * 256 + byte % 17]);
    puts("");
    CALL(hsa_ext_image_destroy(GPU, image));
  }
}

static void check_transfers(void) {
  enum { BYTES = 20000 };
  unsigned char *given = host(BYTES), *taken = host(BYTES);
  for (size_t i = 0; i < BYTES; i++) given[i] = i * 7 + i / 251;
  const hsa_ext_image_format_t formats[] = {FORMAT(R, UNSIGNED_INT8), FORMAT(RG, SIGNED_INT16), FORMAT(RGBA, UNSIGNED_INT32)};
  for (unsigned geometry = 0; geometry <= GEOMETRY(1DB); geometry++) {
    for (int each = 0; each < 3; each++) {
      about("geometry %u, format %d", geometry, each);
      hsa_ext_image_descriptor_t shape = sized(geometry, formats[each], 256);
      hsa_ext_image_data_info_t info;
      if (hsa_ext_image_data_get_info_with_layout(GPU, &shape, RW, LINEAR, 0, 0, &info)) continue;
      hsa_ext_image_t first = create(shape, 0, 0), second = create(shape, 0, ROOM / 2);
      bool has_y = shape.height || shape.array_size, has_z = shape.depth || (shape.height && shape.array_size);
      hsa_ext_image_region_t part = {{3, has_y * 2, has_z}, {21, has_y ? 3 : 1, has_z ? 2 : 1}}, moved = part;
      moved.offset = (hsa_dim3_t){200, has_y, has_z * 3};
      memset(memory, 0, ROOM), memset(taken, 0, BYTES);
      CALL(hsa_ext_image_import(GPU, given, 400, 1600, first, &part));
      // ROCr's kernel for this stores to a buffer as if it were an image.
      if (geometry == GEOMETRY(1DB) && !is_aqlrt) CALL(hsa_ext_image_import(GPU, given, 0, 0, second, &moved));
      else CALL(hsa_ext_image_copy(GPU, first, &part.offset, second, &moved.offset, &part.range));
      CALL(hsa_ext_image_export(GPU, second, taken, 0, 0, &moved));
      MUST(!memcmp(taken, given, 21));
      SHOW(hash(memory, ROOM));
      SHOW(hash(taken, BYTES));
      moved.offset.x = 250;
      REFUSED(INVALID_ARGUMENT, hsa_ext_image_import(GPU, given, 0, 0, first, &moved));
      CALL(hsa_ext_image_destroy(GPU, first) || hsa_ext_image_destroy(GPU, second));
    }
  }
}

// ROCr gives its kernels for this their arguments in the wrong order. The values are those of IEC 61966-2-1.
static void check_gamma(void) {
  hsa_ext_image_t plain = create(sized(GEOMETRY(2D), (hsa_ext_image_format_t)FORMAT(RGBA, UNORM_INT8), 64), 0, 0);
  hsa_ext_image_t curved = create(sized(GEOMETRY(2D), (hsa_ext_image_format_t)FORMAT(SRGBA, UNORM_INT8), 64), 0, 4096);
  hsa_dim3_t first = {}, second = {1}, one = {1, 1, 1};
  memcpy(memory + 4096, (unsigned char[]){0, 128, 188, 99}, 4);
  CALL(hsa_ext_image_copy(GPU, curved, &first, plain, &first, &one));
  CALL(hsa_ext_image_copy(GPU, plain, &first, curved, &second, &one));
  EXPECT(!memcmp(memory, (unsigned char[]){0, 55, 128, 99}, 4) && !memcmp(memory + 4096, memory + 4100, 4));
}

// ROCr tiles opaque images, and 6.3.3 lacks the newer functions.
static void check_ours_alone(void) {
  struct { hsa_ext_image_descriptor_t shape; size_t levels; } wanted = {{GEOMETRY(3D), 1100, 1000, 5, 0, FORMAT(R, FLOAT)}, 1};
  hsa_status_t (*measure)(hsa_agent_t, void *, int, void *) = dlsym(RTLD_DEFAULT, "hsa_ext_image_data_get_info_v2");
  hsa_status_t (*make)(hsa_agent_t, void *, void *, int, void *) = dlsym(RTLD_DEFAULT, "hsa_ext_image_create_v2");
  hsa_status_t (*destroy)(hsa_agent_t, hsa_ext_image_t) = dlsym(RTLD_DEFAULT, "hsa_ext_image_destroy_v2");
  hsa_status_t (*make_sampler)(hsa_agent_t, void *, void *) = dlsym(RTLD_DEFAULT, "hsa_ext_sampler_create_v2");
  hsa_ext_image_data_info_t info, newer;
  hsa_ext_image_t image, view;
  hsa_ext_images_1_pfn_t table;
  CALL(hsa_system_get_major_extension_table(HSA_EXTENSION_IMAGES, 1, sizeof table, &table));
  CALL(hsa_ext_image_data_get_info(GPU, &wanted.shape, RW, &info) || measure(GPU, &wanted, RW, &newer));
  EXPECT(info.size == newer.size && info.size >= 22000000);
  void *data = vram(vram_pool, info.size);
  CALL(hsa_ext_image_create(GPU, &wanted.shape, data, RW, &image) || make(GPU, &wanted, data, RW, &view));

  // This is more than is staged at a time.
  hsa_ext_image_region_t whole = {{}, {1100, 1000, 5}};
  unsigned *given = malloc(22000000), *taken = malloc(22000000);
  for (unsigned i = 0; i < 5500000; i++) given[i] = i;
  CALL(table.hsa_ext_image_import(GPU, given, 0, 0, image, &whole));
  CALL(table.hsa_ext_image_export(GPU, view, taken, 0, 0, &whole));
  EXPECT(!memcmp(given, taken, 22000000));
  CALL(table.hsa_ext_image_destroy(GPU, image) || destroy(GPU, view));

  REFUSED(INVALID_ARGUMENT, hsa_ext_image_destroy(GPU, image));
  REFUSED(INVALID_ARGUMENT, hsa_ext_image_create(GPU, &wanted.shape, data + 4, RW, &image));
  wanted.levels = 2;
  EXPECT(make(GPU, &wanted, data, RW, &image) == (hsa_status_t)HSA_EXT_STATUS_ERROR_IMAGE_SIZE_UNSUPPORTED);
  unsigned *sampler, modes[] = {1, 0, HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_EDGE, HSA_EXT_SAMPLER_ADDRESSING_MODE_REPEAT,
                                HSA_EXT_SAMPLER_ADDRESSING_MODE_CLAMP_TO_BORDER};
  CALL(make_sampler(GPU, modes, &sampler));
  EXPECT(sampler[0] == (2 | 0 << 3 | 6 << 6));
}

int main(int count, char **words) {
  const char *version;
  uint32_t widest;
  start(words[1]);
  CALL(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_BUILD_VERSION, &version));
  is_aqlrt = !strncmp(version, "aqlrt", 5);
  printf("runtime => %s\n", is_aqlrt ? "aqlrt" : "ROCr");
  CALL(hsa_amd_image_get_info_max_dim(GPU, (hsa_agent_info_t)HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS, &widest));
  SHOW(widest);
  memory = host(ROOM);
  check_descriptors();
  check_samplers();
  check_clearing();
  check_transfers();
  if (is_aqlrt && count > 2) check_gamma(), check_ours_alone();
}
