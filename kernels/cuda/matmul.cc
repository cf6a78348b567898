#include "kernels/cuda/matmul.h"

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"

// cuBLAS is column-major, and so sees each of our matrices transposed. It is asked for
// out^T = right^T x left^T: its A is our right operand, and its B our left.
namespace backstay::kernels::cuda {
namespace {

// NVIDIA's advice for Hopper.
constexpr std::uint64_t kWorkspaceBytes = 32 * kMiB;
// An expert has a new number of rows on each step.
constexpr std::size_t kMostPlans = 4096;

void check(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error("cuBLASLt cannot {}: {}", action, cublasLtGetStatusString(status));
  }
}

// The largest power of two, up to 256, that divides all the addresses.
std::uint32_t alignment_of(const Matmul& op) {
  std::uintptr_t bits = 256;
  for (const Array& array : {op.left, op.right, op.out, op.bias}) {
    bits |= reinterpret_cast<std::uintptr_t>(array.data);
  }
  return bits & -bits;
}

auto preferences_for(const Matmul& op) {
  cublasLtMatmulPreference_t made = nullptr;
  check(cublasLtMatmulPreferenceCreate(&made), "hold preferences");
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preferences(made);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(made, name, &value, sizeof value),
          "take a preference");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // A product that is split along its depth must add its parts in fp32, in a pass of their own.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(name, alignment_of(op));
  }
  return preferences;
}

cudaDataType native(DType type) {
  switch (type) {
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::f16:
      return CUDA_R_16F;
    case DType::f8_e4m3:
      return CUDA_R_8F_E4M3;
    default:
      return CUDA_R_32F;
  }
}

template <class Value>
void set(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t name,
         std::type_identity_t<Value> value) {
  check(cublasLtMatmulDescSetAttribute(product, name, &value, sizeof value), "describe a product");
}

void set_addresses(cublasLtMatmulDesc_t product, const Operands& operands) {
  if (operands.op.bias) {
    set<const void*>(product, CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.op.bias.data);
  }
  if (operands.op.fp8 != Fp8::off) {
    set<const void*>(product, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, operands.right_scales);
    set<const void*>(product, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, operands.left_scales);
  }
}

void set_modes(cublasLtMatmulDesc_t product, const Matmul& op) {
  const auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<std::int32_t>(product, CUBLASLT_MATMUL_DESC_TRANSA, operation(op.right_transposed));
  set<std::int32_t>(product, CUBLASLT_MATMUL_DESC_TRANSB, operation(op.left_transposed));
  if (op.bias) {
    set<std::uint32_t>(product, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  }
  if (op.fp8 != Fp8::off) {
    constexpr auto kRuns = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    constexpr auto kTiles = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    set<std::int32_t>(product, CUBLASLT_MATMUL_DESC_A_SCALE_MODE,
                      op.fp8 == Fp8::tiles ? kTiles : kRuns);
    set<std::int32_t>(product, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, kRuns);
  }
}

}  // namespace

Products::Products() : workspace_(allocate_memory(kWorkspaceBytes)) {
  cublasLtHandle_t made = nullptr;
  check(cublasLtCreate(&made), "start");
  handle_.reset(made);
}

void Products::run(const Operands& operands, Queue& queue) {
  const Matmul& op = operands.op;
  const std::array<std::int64_t, 10> form = {op.rows,
                                             op.columns,
                                             op.depth,
                                             op.left_transposed,
                                             op.right_transposed,
                                             static_cast<int>(op.left.type),
                                             static_cast<int>(op.out.type),
                                             static_cast<bool>(op.bias),
                                             static_cast<int>(op.fp8),
                                             alignment_of(op)};
  auto found = plans_.find(form);
  if (found == plans_.end()) {
    if (plans_.size() == kMostPlans) {
      plans_.clear();
    }
    found = plans_.emplace(form, make_plan(operands)).first;
  }
  const Plan& plan = found->second;
  set_addresses(plan.product.get(), operands);
  const float alpha = 1;
  const float beta = op.accumulate ? 1 : 0;
  check(cublasLtMatmul(handle_.get(), plan.product.get(), &alpha, op.right.data, plan.right.get(),
                       op.left.data, plan.left.get(), &beta, op.out.data, plan.out.get(),
                       op.out.data, plan.out.get(), &plan.choice.algo, workspace_.get(),
                       kWorkspaceBytes, queue.stream()),
        "multiply");
}

// Takes the sizes of one of our matrices, as the product uses it.
Products::Layout Products::describe(DType type, std::int64_t rows, std::int64_t columns,
                                    bool transposed) {
  if (transposed) {
    std::swap(rows, columns);
  }
  cublasLtMatrixLayout_t made = nullptr;
  check(cublasLtMatrixLayoutCreate(&made, native(type),
                                   /*rows=*/columns, /*cols=*/rows, /*ld=*/columns),
        "describe a matrix");
  return Layout(made);
}

Products::Plan Products::make_plan(const Operands& operands) const {
  const Matmul& op = operands.op;
  Plan plan = {.left = describe(op.left.type, op.rows, op.depth, op.left_transposed),
               .right = describe(op.right.type, op.depth, op.columns, op.right_transposed),
               .out = describe(op.out.type, op.rows, op.columns, false)};
  cublasLtMatmulDesc_t product = nullptr;
  check(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describe a product");
  plan.product.reset(product);
  set_modes(product, op);
  // The heuristic looks at their alignment.
  set_addresses(product, operands);

  int choices = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle_.get(), product, plan.right.get(), plan.left.get(),
                                       plan.out.get(), plan.out.get(), preferences_for(op).get(), 1,
                                       &plan.choice, &choices),
        "choose an algorithm");
  if (choices == 0) {
    throw InputError("cuBLASLt has no {} product of {} x {} x {}; make the sizes multiples of 8",
                     name_of(op.left.type), op.rows, op.columns, op.depth);
  }
  return plan;
}

}  // namespace backstay::kernels::cuda
