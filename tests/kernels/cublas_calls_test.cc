// Products, over a mock of cuBLASLt that multiplies in column-major order, as documented.

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/cpu/run.h"
#include "kernels/cuda/matmul.h"
#include "tests/kernels/scaled_fp8.h"

namespace {

struct Matrix {
  cudaDataType type;
  std::uint64_t rows;
  std::uint64_t columns;
  std::int64_t stride;

  std::int64_t index(std::uint64_t row, std::uint64_t column, bool transposed = false) const {
    if (transposed) {
      std::swap(row, column);
    }
    EXPECT_TRUE(row < rows && column < columns);
    return column * stride + row;
  }
};

struct Operand {
  std::int32_t operation = CUBLAS_OP_N;
  std::int32_t scale_mode = CUBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F;
  const float* scales = nullptr;

  bool transposed() const { return operation == CUBLAS_OP_T; }

  std::vector<float> values(const void* data, const Matrix& layout) const {
    if (layout.type != CUDA_R_8F_E4M3) {
      std::vector<float> wide(layout.columns * layout.stride);
      const auto type = layout.type == CUDA_R_32F   ? backstay::DType::f32
                        : layout.type == CUDA_R_16F ? backstay::DType::f16
                                                    : backstay::DType::bf16;
      backstay::kernels::cpu::copy({const_cast<void*>(data), type}, {wide.data()}, wide.size());
      return wide;
    }
    const bool tiled = scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    EXPECT_TRUE(tiled || scale_mode == CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F);
    return backstay::kernels::decode_fp8(data, scales, layout.columns, layout.rows, tiled);
  }
};

struct Description {
  Operand a;
  Operand b;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

int live_descriptions = 0;

template <class Mock>
Mock& behind(void* handle) {
  return *static_cast<Mock*>(handle);
}

template <class Handle, class Mock>
cublasStatus_t create(Handle* handle, Mock mock) {
  *handle = reinterpret_cast<Handle>(new (std::malloc(sizeof mock)) Mock(mock));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t destroy(void* handle) {
  std::free(handle);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  *memory = std::malloc(bytes);
  return cudaSuccess;
}
cudaError_t cudaFree(void* memory) {
  std::free(memory);
  return cudaSuccess;
}
cudaError_t cudaStreamSynchronize(cudaStream_t) {
  return cudaSuccess;
}
const char* cudaGetErrorString(cudaError_t) {
  return "mock error";
}
const char* cublasLtGetStatusString(cublasStatus_t) {
  return "mock error";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return create(handle, 0);
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  return destroy(handle);
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  return create(handle, 0);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return destroy(handle);
}
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* handle, cublasComputeType_t,
                                        cudaDataType_t) {
  ++live_descriptions;
  return create(handle, Description());
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  --live_descriptions;
  return destroy(handle);
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t stride) {
  return create(handle, Matrix{type, rows, columns, stride});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return destroy(handle);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void*, std::size_t size) {
  const std::size_t wanted = name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4;
  return size == wanted ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t size) {
  auto& description = behind<Description>(product);
  const auto take = [&]<class Field>(cublasLtMatmulDescAttributes_t own, Field& field) {
    return name == own && size == sizeof(Field) && std::memcpy(&field, value, size) != nullptr;
  };
  const bool known = take(CUBLASLT_MATMUL_DESC_TRANSA, description.a.operation) ||
                     take(CUBLASLT_MATMUL_DESC_TRANSB, description.b.operation) ||
                     take(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, description.a.scale_mode) ||
                     take(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, description.b.scale_mode) ||
                     take(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, description.a.scales) ||
                     take(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, description.b.scales) ||
                     take(CUBLASLT_MATMUL_DESC_EPILOGUE, description.epilogue) ||
                     take(CUBLASLT_MATMUL_DESC_BIAS_POINTER, description.bias);
  return known ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t[], int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t product, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t*, void*, std::size_t, cudaStream_t) {
  const auto at = [](const void* floats, std::int64_t index = 0) {
    return static_cast<const float*>(floats)[index];
  };
  const Description& how = behind<Description>(product);
  const Matrix left = behind<Matrix>(a_layout);
  const Matrix right = behind<Matrix>(b_layout);
  const Matrix out = behind<Matrix>(d_layout);
  const std::vector<float> a_values = how.a.values(a, left);
  const std::vector<float> b_values = how.b.values(b, right);
  for (std::uint64_t row = 0; row < out.rows; ++row) {
    for (std::uint64_t column = 0; column < out.columns; ++column) {
      float sum = 0;
      for (std::uint64_t k = 0; k < (how.a.transposed() ? left.rows : left.columns); ++k) {
        sum += a_values[left.index(row, k, how.a.transposed())] *
               b_values[right.index(k, column, how.b.transposed())];
      }
      const std::int64_t index = out.index(row, column);
      const float bias = how.epilogue == CUBLASLT_EPILOGUE_BIAS ? how.bias[row] : 0;
      static_cast<float*>(d)[index] = at(alpha) * sum + at(beta) * at(c, index) + bias;
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

namespace backstay::kernels::cuda {

class CublasCallsTest : public testing::Test {
 protected:
  // Both products go to fp32 outputs that start out alike.
  void expect_same(Operands operands, Matmul plain) {
    std::vector<float> found(plain.rows * plain.columns, 9);
    std::vector<float> wanted = found;
    operands.op.out = {found.data()};
    plain.out = {wanted.data()};
    products_.run(operands, queue_);
    cpu::run(plain);
    EXPECT_EQ(found, wanted);
  }

  // Small whole numbers, whose sums are exact in any order.
  Array numbers(std::size_t count, int first, DType type = DType::f32) {
    std::vector<float> values(count);
    std::iota(values.begin(), values.end(), first);
    const Array made = {arrays_.emplace_back(count).data(), type};
    cpu::copy({values.data()}, made, count);
    return made;
  }

 private:
  Products products_;
  Queue queue_{nullptr};
  std::vector<std::vector<float>> arrays_;
};

TEST_F(CublasCallsTest, EveryFormIsTheCpusRowMajorProduct) {
  for (const DType type : {DType::f32, DType::bf16, DType::f16}) {
    for (int form = 0; form < 8; ++form) {
      SCOPED_TRACE(form);
      const Matmul op = {
          numbers(21, -4, type), numbers(35, -20, type), {}, 3, 5, 7, (form & 1) != 0,
          (form & 2) != 0,       (form & 4) != 0};
      expect_same({op}, op);
    }
  }
}

TEST_F(CublasCallsTest, EachProductOfAFormGetsItsOwnBias) {
  Matmul op = {numbers(21, -4), numbers(35, -20), {}, 3, 5, 7};
  const Array biases = numbers(16, 1);
  for (const Array bias : {Array(), biases + 1, biases + 9, Array()}) {
    op.bias = bias;
    expect_same({op}, op);
  }
}

TEST_F(CublasCallsTest, EachFp8OperandGetsItsOwnScales) {
  constexpr std::int64_t kDepth = 256;
  std::vector<std::uint8_t> codes(136 * kDepth);
  for (std::size_t i = 0; i < codes.size(); ++i) {
    codes[i] = 0x38 + i % 3 * 8 + (i % 5 < 2 ? 0x80 : 0);
  }
  const Array operand = {codes.data(), DType::f8_e4m3};
  for (const Fp8 fp8 : {Fp8::runs, Fp8::tiles, Fp8::runs}) {
    const auto* const left_scales = static_cast<float*>(numbers(16, 1).data);
    const auto* const right_scales = static_cast<float*>(numbers(272, 3).data);
    auto left = decode_fp8(codes.data(), left_scales, 8, kDepth, false);
    auto right = decode_fp8(codes.data(), right_scales, 136, kDepth, fp8 == Fp8::tiles);
    expect_same({{operand, operand, {}, 8, 136, kDepth, false, true, false, {}, fp8},
                 left_scales,
                 right_scales},
                {{left.data()}, {right.data()}, {}, 8, 136, kDepth, false, true});
  }
}

TEST_F(CublasCallsTest, PlansForEverNewShapesAreForgotten) {
  constexpr int kShapes = 5000;
  Products products;
  Queue queue(nullptr);
  const Array in = numbers(kShapes, 0);
  const Array out = numbers(1, 0);
  for (int depth = 1; depth <= kShapes; ++depth) {
    products.run({{in, in, out, 1, 1, depth}}, queue);
  }
  EXPECT_LT(live_descriptions, kShapes);
}

}  // namespace backstay::kernels::cuda
