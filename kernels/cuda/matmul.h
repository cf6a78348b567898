#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>
#include <map>

#include "kernels/cuda/operands.h"

namespace backstay::kernels::cuda {

// One stream's matrix products, through cuBLASLt. Each form gets the heuristic's first algorithm,
// never a timed one, so that every process on a like GPU computes the same bits.
class Products {
 public:
  Products();

  void run(const Operands& operands, Queue& queue);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product;
    Layout left;
    Layout right;
    Layout out;
    cublasLtMatmulHeuristicResult_t choice = {};
  };

  static Layout describe(DType type, std::int64_t rows, std::int64_t columns, bool transposed);
  Plan make_plan(const Operands& operands) const;

  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  DeviceMemory workspace_;
  std::map<std::array<std::int64_t, 10>, Plan> plans_;
};

}  // namespace backstay::kernels::cuda
