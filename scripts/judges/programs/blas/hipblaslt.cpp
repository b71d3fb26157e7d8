// The products of gemm.h, by hipBLASLt.

#include <hipblaslt/hipblaslt.h>

#include "gemm.h"

static hipDataType data_type(Type type) {
  constexpr hipDataType types[] = {HIP_R_8F_E4M3, HIP_R_16F, HIP_R_16BF, HIP_R_32F, HIP_R_64F, HIP_R_8I, HIP_R_32I};
  return types[type];
}

// A product as the library describes it.
struct Description {
  hipblasLtMatmulDesc_t operation;
  hipblasLtMatrixLayout_t a, b, c, d;

  explicit Description(Product &product)
      : a(layout(product.a)), b(layout(product.b)), c(layout(product.c)), d(layout(product.d)) {
    Type sum = product.precision.sum;
    auto compute = sum == F64 ? HIPBLAS_COMPUTE_64F : sum == I32 ? HIPBLAS_COMPUTE_32I : HIPBLAS_COMPUTE_32F;
    CHECK(hipblasLtMatmulDescCreate(&operation, compute, data_type(sum)));
    set_transpose(HIPBLASLT_MATMUL_DESC_TRANSA, product.transpose_a);
    set_transpose(HIPBLASLT_MATMUL_DESC_TRANSB, product.transpose_b);
  }

  ~Description() {
    CHECK(hipblasLtMatmulDescDestroy(operation));
    for (auto layout : {a, b, c, d}) CHECK(hipblasLtMatrixLayoutDestroy(layout));
  }

 private:
  static hipblasLtMatrixLayout_t layout(const Matrix &matrix) {
    hipblasLtMatrixLayout_t layout;
    CHECK(hipblasLtMatrixLayoutCreate(&layout, data_type(matrix.type), matrix.rows, matrix.columns, matrix.pitch));
    return layout;
  }

  void set_transpose(hipblasLtMatmulDescAttributes_t which, bool transpose) {
    hipblasOperation_t value = transpose ? HIPBLAS_OP_T : HIPBLAS_OP_N;
    CHECK(hipblasLtMatmulDescSetAttribute(operation, which, &value, sizeof value));
  }
};

class Hipblaslt {
 public:
  Hipblaslt() {
    CHECK(hipblasLtCreate(&handle));
    CHECK(hipMalloc(&workspace, WORKSPACE_BYTES));
    CHECK(hipblasLtMatmulPreferenceCreate(&preference));
    CHECK(hipblasLtMatmulPreferenceSetAttribute(preference, HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &WORKSPACE_BYTES,
                                                sizeof WORKSPACE_BYTES));
  }

  ~Hipblaslt() {
    CHECK(hipblasLtMatmulPreferenceDestroy(preference));
    CHECK(hipFree(workspace));
    CHECK(hipblasLtDestroy(handle));
  }

  std::vector<hipblasLtMatmulHeuristicResult_t> kernels(Product &product) {
    Description is(product);
    std::vector<hipblasLtMatmulHeuristicResult_t> found(MOST_KERNELS);
    int count = 0;
    CHECK(hipblasLtMatmulAlgoGetHeuristic(handle, is.operation, is.a, is.b, is.c, is.d, preference, found.size(),
                                          found.data(), &count));
    found.resize(count);
    return found;
  }

  void multiply(Product &p, const hipblasLtMatmulHeuristicResult_t &kernel) {
    Description is(p);
    CHECK(hipblasLtMatmul(handle, is.operation, &p.alpha, p.a.data(), is.a, p.b.data(), is.b, &p.beta, p.c.data(), is.c,
                          p.d.data(), is.d, &kernel.algo, workspace, WORKSPACE_BYTES, nullptr));
  }

 private:
  static constexpr uint64_t WORKSPACE_BYTES = 32 << 20;
  static constexpr int MOST_KERNELS = 4096;
  hipblasLtHandle_t handle;
  hipblasLtMatmulPreference_t preference;
  void *workspace;
};

int main(int argc, char **argv) { return check_products<Hipblaslt>(argc, argv); }
