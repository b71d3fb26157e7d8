// The products of gemm.h, by rocBLAS.

#define ROCBLAS_BETA_FEATURES_API
#define ROCBLAS_NO_DEPRECATED_WARNINGS
#include <rocblas/rocblas.h>

#include "gemm.h"

class Rocblas {
 public:
  Rocblas() { CHECK(rocblas_create_handle(&handle)); }
  ~Rocblas() { CHECK(rocblas_destroy_handle(handle)); }

  std::vector<int> kernels(Product &product) {
    int count = 0;
    CHECK(call(rocblas_gemm_ex_get_solutions, product, rocblas_gemm_algo_solution_index, 0, nullptr, &count));
    std::vector<int> solutions(count);
    CHECK(call(rocblas_gemm_ex_get_solutions, product, rocblas_gemm_algo_solution_index, 0, solutions.data(), &count));
    // The library lists them in the order of their addresses.
    std::sort(solutions.begin(), solutions.end());
    solutions.insert(solutions.begin(), PREFERRED);
    return solutions;
  }

  void multiply(Product &product, int solution) {
    auto algorithm = solution == PREFERRED ? rocblas_gemm_algo_standard : rocblas_gemm_algo_solution_index;
    CHECK(call(rocblas_gemm_ex, product, algorithm, solution, 0));
  }

 private:
  static constexpr int PREFERRED = 0;
  rocblas_handle handle;

  static rocblas_datatype type(Type type) {
    switch (type) {
      case F16: return rocblas_datatype_f16_r;
      case BF16: return rocblas_datatype_bf16_r;
      case F32: return rocblas_datatype_f32_r;
      case F64: return rocblas_datatype_f64_r;
      case I8: return rocblas_datatype_i8_r;
      case I32: return rocblas_datatype_i32_r;
      case F8: return rocblas_datatype_invalid;
    }
  }

  static rocblas_operation operation(bool transpose) {
    return transpose ? rocblas_operation_transpose : rocblas_operation_none;
  }

  template <class Function, class... Rest>
  int call(Function function, Product &p, Rest... rest) {
    return function(handle, operation(p.transpose_a), operation(p.transpose_b), p.m, p.n, p.k, &p.alpha,
                    p.a.data(), type(p.a.type), p.a.pitch, p.b.data(), type(p.b.type), p.b.pitch, &p.beta,
                    p.c.data(), type(p.c.type), p.c.pitch, p.d.data(), type(p.d.type), p.d.pitch,
                    type(p.precision.sum), rest...);
  }
};

int main(int argc, char **argv) { return check_products<Rocblas>(argc, argv); }
