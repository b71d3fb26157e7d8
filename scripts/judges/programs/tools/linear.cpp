// A tool that has ROCr lay out its opaque images linearly, since the software GPU reads no tiled ones.
#define AMD_INTERNAL_BUILD
#include <hsa/hsa_api_trace.h>

static ImageExtTable images;

// The least pitch that ROCr takes.
static hsa_status_t measure(hsa_agent_t agent, const hsa_ext_image_descriptor_t *image,
                            hsa_access_permission_t access, hsa_ext_image_data_info_t *info, size_t *pitch) {
  hsa_status_t status = HSA_STATUS_ERROR;
  for (size_t bytes = 1; status && bytes <= 16; bytes *= 2) {
    *pitch = (image->width * bytes + 255) / 256 * 256;
    status = images.hsa_ext_image_data_get_info_with_layout_fn(agent, image, access, HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR,
                                                               *pitch, 0, info);
  }
  return status;
}

static hsa_status_t get_info(hsa_agent_t agent, const hsa_ext_image_descriptor_t *image,
                             hsa_access_permission_t access, hsa_ext_image_data_info_t *info) {
  size_t pitch;
  hsa_status_t status = images.hsa_ext_image_data_get_info_fn(agent, image, access, info);
  return status ? status : measure(agent, image, access, info, &pitch);
}

static hsa_status_t create(hsa_agent_t agent, const hsa_ext_image_descriptor_t *image, const void *data,
                           hsa_access_permission_t access, hsa_ext_image_t *handle) {
  size_t pitch;
  hsa_ext_image_data_info_t info;
  if (hsa_status_t status = measure(agent, image, access, &info, &pitch)) return status;
  return images.hsa_ext_image_create_with_layout_fn(agent, image, data, access, HSA_EXT_IMAGE_DATA_LAYOUT_LINEAR,
                                                    pitch, 0, handle);
}

extern "C" bool OnLoad(HsaApiTable *table, uint64_t, uint64_t, const char *const *) {
  images = *table->image_ext_;
  table->image_ext_->hsa_ext_image_data_get_info_fn = get_info;
  table->image_ext_->hsa_ext_image_create_fn = create;
  return true;
}
