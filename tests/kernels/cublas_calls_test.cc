// Products, over a mock of cuBLASLt that multiplies fp32 in column-major order, as documented.

#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <vector>

#include "kernels/cpu/run.h"
#include "kernels/cuda/matmul.h"

namespace {

struct Matrix {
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

struct Transposes {
  bool a = false;
  bool b = false;
};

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
  return create(handle, Transposes());
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return destroy(handle);
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t stride) {
  return create(handle, Matrix{rows, columns, stride});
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
                                              const void* value, std::size_t) {
  auto& transposes = behind<Transposes>(product);
  (name == CUBLASLT_MATMUL_DESC_TRANSA ? transposes.a : transposes.b) =
      *static_cast<const std::int32_t*>(value) == CUBLAS_OP_T;
  return CUBLAS_STATUS_SUCCESS;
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
  const Transposes transposes = behind<Transposes>(product);
  const Matrix left = behind<Matrix>(a_layout);
  const Matrix right = behind<Matrix>(b_layout);
  const Matrix out = behind<Matrix>(d_layout);
  for (std::uint64_t row = 0; row < out.rows; ++row) {
    for (std::uint64_t column = 0; column < out.columns; ++column) {
      float sum = 0;
      for (std::uint64_t k = 0; k < (transposes.a ? left.rows : left.columns); ++k) {
        sum +=
            at(a, left.index(row, k, transposes.a)) * at(b, right.index(k, column, transposes.b));
      }
      const std::int64_t index = out.index(row, column);
      static_cast<float*>(d)[index] = at(alpha) * sum + at(beta) * at(c, index);
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

namespace backstay::kernels::cuda {

TEST(CublasCallsTest, EveryFormIsTheCpusRowMajorProduct) {
  std::vector<float> left(3 * 7);
  std::vector<float> right(7 * 5);
  std::iota(left.begin(), left.end(), -4);
  std::iota(right.begin(), right.end(), -20);
  Products products;
  Queue queue(nullptr);
  for (int form = 0; form < 8; ++form) {
    std::vector<float> found(3 * 5, 9);
    std::vector<float> wanted = found;
    Matmul op = {{left.data()},   {right.data()},  {found.data()}, 3, 5, 7,
                 (form & 1) != 0, (form & 2) != 0, (form & 4) != 0};
    products.run(op, queue);
    op.out = {wanted.data()};
    cpu::run(op);
    EXPECT_EQ(found, wanted) << "form " << form;
  }
}

}  // namespace backstay::kernels::cuda
