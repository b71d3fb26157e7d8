// Matrix products at odd sizes, and what the host says that they are.
//
// The elements are integers so small that every partial sum is exact. So the order of summation does not
// matter, and a result must equal the host's.
#pragma once

#include <hip/hip_runtime_api.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

// Every status of HIP and its libraries is zero for success.
#define CHECK(call)                                                      \
  do {                                                                   \
    if (int status = (call)) {                                           \
      fprintf(stderr, "line %d: %s gives %d\n", __LINE__, #call, status); \
      exit(1);                                                           \
    }                                                                    \
  } while (0)

enum Type { F8, F16, BF16, F32, F64, I8, I32 };

struct Precision {
  const char *name;
  Type factor, result, sum;
  int largest_factor;
};

constexpr Precision PRECISIONS[] = {
    {"f16", F16, F16, F32, 3},         {"f16-sums", F16, F16, F16, 2}, {"f16-to-f32", F16, F32, F32, 200},
    {"bf16", BF16, BF16, F32, 1},      {"bf16-to-f32", BF16, F32, F32, 200},
    {"f32", F32, F32, F32, 200},       {"f64", F64, F64, F64, 1 << 22},
    {"int8", I8, I32, I32, 127},       {"fp8-to-f32", F8, F32, F32, 15},
};

struct Shape {
  int m, n, k;
};

// The first is smaller than any tile. The last has even sizes, which the widest loads ask for, and yet fills no tile.
constexpr Shape SHAPES[] = {{3, 5, 7}, {67, 35, 131}, {129, 1, 33}, {72, 40, 96}};
constexpr int ALPHA = 2, BETA = -3;

inline size_t size_of(Type type) {
  constexpr size_t sizes[] = {1, 2, 2, 4, 8, 1, 4};
  return sizes[type];
}

// The bits of an integer that a float with these fields holds exactly.
inline uint64_t float_bits(int64_t value, int exponent_bits, int fraction_bits) {
  if (value == 0) return 0;
  int exponent;
  double fraction = 2 * std::frexp(std::abs(value), &exponent) - 1;
  uint64_t biased = exponent - 2 + (1 << (exponent_bits - 1));
  uint64_t sign = value < 0;
  return (sign << exponent_bits | biased) << fraction_bits | uint64_t(std::ldexp(fraction, fraction_bits));
}

inline uint64_t encode(Type type, int64_t value) {
  switch (type) {
    case F8: return float_bits(value, 4, 3);
    case F16: return float_bits(value, 5, 10);
    case BF16: return float_bits(value, 8, 7);
    case F32: return float_bits(value, 8, 23);
    case F64: return float_bits(value, 11, 52);
    case I8: return uint8_t(value);
    case I32: return uint32_t(value);
  }
}

// A column-major matrix on the GPU. Filler lies between its columns and around it.
class Matrix {
 public:
  const Type type;
  const int rows, columns, pitch;
  std::vector<int64_t> values;

  Matrix(Type type, int rows, int columns)
      : type(type), rows(rows), columns(columns), pitch(rows + (rows % 2 ? 2 : 8)), values(rows * columns) {
    CHECK(hipMalloc(&memory, bytes()));
  }
  Matrix(const Matrix &) = delete;
  ~Matrix() { CHECK(hipFree(memory)); }

  void *data() const { return (char *)memory + MARGIN; }
  int64_t &at(int row, int column) { return values[column * rows + row]; }
  void erase() { upload(std::vector<uint8_t>(bytes(), FILLER)); }

  void randomise(std::mt19937 &random, int largest) {
    for (int64_t &value : values) value = int64_t(random() % (2 * largest + 1)) - largest;
    upload(image());
  }

  // How the GPU's copy differs from `values`, if it does.
  std::string difference() const {
    std::vector<uint8_t> wanted = image(), found(bytes());
    CHECK(hipMemcpy(found.data(), memory, bytes(), hipMemcpyDeviceToHost));
    size_t size = size_of(type);
    uint64_t sign = type == I32 ? 0 : 1ull << (8 * size - 1);
    for (size_t offset = 0; offset < bytes(); offset += size) {
      uint64_t got = 0, expected = 0;
      memcpy(&got, &found[offset], size);
      memcpy(&expected, &wanted[offset], size);
      if (got == expected || (expected == 0 && got == sign)) continue;
      long index = (long(offset) - long(MARGIN)) / long(size);
      char text[100];
      snprintf(text, sizeof text, "row %ld of column %ld is %#lx, not %#lx", index % pitch, index / pitch, got, expected);
      return text;
    }
    return "";
  }

 private:
  static constexpr size_t MARGIN = 4096;
  // This is a large number in every type. It is no NaN, since some kernels multiply what lies past a column by zero.
  static constexpr uint8_t FILLER = 0x5b;
  void *memory;

  size_t bytes() const { return 2 * MARGIN + size_of(type) * pitch * columns; }
  void upload(const std::vector<uint8_t> &from) { CHECK(hipMemcpy(memory, from.data(), bytes(), hipMemcpyHostToDevice)); }

  std::vector<uint8_t> image() const {
    std::vector<uint8_t> image(bytes(), FILLER);
    for (size_t index = 0; index < values.size(); index++) {
      uint64_t bits = encode(type, values[index]);
      memcpy(&image[MARGIN + size_of(type) * (index / rows * pitch + index % rows)], &bits, size_of(type));
    }
    return image;
  }
};

// D = ALPHA A B + BETA C. The values of `d` are the host's result.
struct Product : Shape {
  const Precision &precision;
  const bool transpose_a, transpose_b;
  const uint64_t alpha, beta;
  Matrix a, b, c, d;

  Product(const Precision &precision, Shape shape, bool transpose_a, bool transpose_b)
      : Shape(shape), precision(precision), transpose_a(transpose_a), transpose_b(transpose_b),
        alpha(encode(precision.sum, ALPHA)), beta(encode(precision.sum, BETA)),
        a(precision.factor, transpose_a ? k : m, transpose_a ? m : k),
        b(precision.factor, transpose_b ? n : k, transpose_b ? k : n),
        c(precision.result, m, n), d(precision.result, m, n) {
    std::mt19937 random(m);
    for (Matrix *matrix : {&a, &b, &c}) matrix->randomise(random, precision.largest_factor);
    for (int row = 0; row < m; row++)
      for (int column = 0; column < n; column++) {
        int64_t sum = 0;
        for (int i = 0; i < k; i++)
          sum += (transpose_a ? a.at(i, row) : a.at(row, i)) * (transpose_b ? b.at(column, i) : b.at(i, column));
        d.at(row, column) = ALPHA * sum + BETA * c.at(row, column);
      }
  }
};

// Takes the arguments `OTHERS PRECISION...`. Each product is computed by the kernel that the library prefers and by
// as many as OTHERS more, spread evenly over those that it has. Prints how many results of each precision were right.
//
// `Library` has `kernels(product)`, which lists the preferred one first, and `multiply(product, kernel)`.
template <class Library>
int check_products(int argc, char **argv) {
  Library library;
  size_t others = atoi(argv[1]);
  int wrong = 0;
  for (const Precision &precision : PRECISIONS) {
    if (std::find(argv + 2, argv + argc, std::string(precision.name)) == argv + argc) continue;
    int right = 0;
    for (Shape shape : SHAPES)
      for (int transposes = 0; transposes < 4; transposes++) {
        Product product(precision, shape, transposes & 1, transposes & 2);
        auto kernels = library.kernels(product);
        size_t count = std::min(kernels.size(), others + 1);
        for (size_t turn = 0; turn < count; turn++) {
          size_t index = turn * kernels.size() / count;
          // This comes first, so that a log which ends in a fault names its kernel.
          fprintf(stderr, "%s %c%c %dx%dx%d, kernel %zu of %zu\n", precision.name, "NT"[product.transpose_a],
                  "NT"[product.transpose_b], shape.m, shape.n, shape.k, index, kernels.size());
          product.d.erase();
          library.multiply(product, kernels[index]);
          std::string difference = product.d.difference();
          if (!difference.empty()) fprintf(stderr, "wrong: %s\n", difference.c_str());
          ++(difference.empty() ? right : wrong);
        }
      }
    printf("%s %d\n", precision.name, right);
  }
  return wrong != 0;
}
