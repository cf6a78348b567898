#include <algorithm>
#include <compare>
#include <map>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "base/bytes.h"
#include "kernels/cpu/fp8.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

// oneDNN may divide a sum among its threads by their number. So the output is cut into tiles by
// its shape alone, and each tile is one single-threaded product over the whole depth.
namespace backstay::kernels::cpu {
namespace {

// How a matrix lies in memory: `step` elements from row to row, or if it is transposed from
// column to column.
struct Form {
  DType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t step;
  bool transposed = false;

  auto operator<=>(const Form&) const = default;
  std::int64_t lines() const { return transposed ? columns : rows; }
  std::int64_t line_length() const { return transposed ? rows : columns; }
};

struct Matrix {
  void* data;
  Form form;

  Array line(std::int64_t index) const { return Array{data, form.type} + index * form.step; }
};

Matrix dense(Array array, std::int64_t rows, std::int64_t columns, bool transposed) {
  return {array.data, {array.type, rows, columns, transposed ? rows : columns, transposed}};
}

Matrix part(Matrix whole, std::int64_t top, std::int64_t rows, std::int64_t left,
            std::int64_t columns) {
  whole.data = (whole.form.transposed ? whole.line(left) + top : whole.line(top) + left).data;
  whole.form.rows = std::min(rows, whole.form.rows - top);
  whole.form.columns = std::min(columns, whole.form.columns - left);
  return whole;
}

void copy_matrix(const Matrix& from, const Matrix& to) {
  for (std::int64_t line = 0; line < from.form.lines(); ++line) {
    copy(from.line(line), to.line(line), from.form.line_length());
  }
}

const dnnl::engine& engine() {
  static const dnnl::engine instance(dnnl::engine::kind::cpu, 0);
  return instance;
}

dnnl::memory::desc describe(const Form& form) {
  using Type = dnnl::memory::data_type;
  using Dims = dnnl::memory::dims;
  return {{form.rows, form.columns},
          form.type == DType::bf16 ? Type::bf16 : Type::f32,
          form.transposed ? Dims{1, form.step} : Dims{form.step, 1}};
}

struct Product {
  Matrix left;
  Matrix right;
  Matrix out;
  bool accumulate;
  float* bias;  // optional
};

// All that a primitive depends on.
struct Problem {
  Form left;
  Form right;
  Form out;
  bool accumulate = false;
  bool biased = false;

  auto operator<=>(const Problem&) const = default;
  dnnl::memory::desc bias() const {
    return biased ? describe({DType::f32, 1, out.columns, out.columns}) : dnnl::memory::desc();
  }
};

// Empty if oneDNN has no such product.
dnnl::matmul::primitive_desc plan(const Problem& problem, bool allow_empty) {
  dnnl::primitive_attr attributes;
  if (problem.accumulate) {
    dnnl::post_ops after;
    after.append_sum();
    attributes.set_post_ops(after);
  }
  const auto left = describe(problem.left);
  const auto right = describe(problem.right);
  const auto out = describe(problem.out);
#if DNNL_VERSION_MAJOR >= 3
  return {engine(), left, right, problem.bias(), out, attributes, allow_empty};
#else
  return {{left, right, problem.bias(), out}, attributes, engine(), allow_empty};
#endif
}

bool has_fast_bf16() {
  static const bool answer = [] {
    const Form square = {DType::bf16, 64, 64, 64};
    const auto found = plan({square, square, square}, true);
    return found && !std::string_view(found.impl_info_str()).starts_with("ref");
  }();
  return answer;
}

class Primitive {
 public:
  explicit Primitive(const Problem& problem) : matmul_(plan(problem, false)) {
    arguments_[DNNL_ARG_SRC] = {describe(problem.left), engine(), nullptr};
    arguments_[DNNL_ARG_WEIGHTS] = {describe(problem.right), engine(), nullptr};
    arguments_[DNNL_ARG_DST] = {describe(problem.out), engine(), nullptr};
    if (problem.biased) {
      arguments_[DNNL_ARG_BIAS] = {problem.bias(), engine(), nullptr};
    }
  }

  void run(const Product& product) {
    arguments_[DNNL_ARG_SRC].set_data_handle(product.left.data);
    arguments_[DNNL_ARG_WEIGHTS].set_data_handle(product.right.data);
    arguments_[DNNL_ARG_DST].set_data_handle(product.out.data);
    if (product.bias != nullptr) {
      arguments_[DNNL_ARG_BIAS].set_data_handle(product.bias);
    }
    matmul_.execute(stream_, arguments_);
    stream_.wait();
  }

 private:
  dnnl::matmul matmul_;
  dnnl::stream stream_{engine()};
  std::unordered_map<int, dnnl::memory> arguments_;
};

void multiply_directly(const Product& product) {
  // Tiles have few shapes, except that an expert's weight gradient has any depth.
  constexpr std::size_t kMostPrimitives = 1024;
  // A primitive's working memory belongs to the thread that made it.
  thread_local std::map<Problem, Primitive> primitives;
  if (primitives.size() > kMostPrimitives) {
    primitives.clear();
  }
  const Problem problem = {product.left.form, product.right.form, product.out.form,
                           product.accumulate, product.bias != nullptr};
  primitives.try_emplace(problem, problem).first->second.run(product);
}

// Takes through fp32 what oneDNN can't take as it is: f16, and on some processors bf16. Products of
// either are exact in fp32.
void multiply(const Product& product, bool fast_bf16) {
  const auto wide_size = [&](const Matrix& matrix) {
    const DType type = matrix.form.type;
    const bool native = type == DType::f32 || (type == DType::bf16 && fast_bf16);
    return native ? 0 : matrix.form.rows * matrix.form.columns;
  };
  float* next =
      scratch(wide_size(product.left) + wide_size(product.right) + wide_size(product.out));
  const auto widen = [&](const Matrix& narrow, bool filled) {
    if (wide_size(narrow) == 0) {
      return narrow;
    }
    const Matrix wide =
        dense({next}, narrow.form.rows, narrow.form.columns, narrow.form.transposed);
    next += wide_size(narrow);
    if (filled) {
      copy_matrix(narrow, wide);
    }
    return wide;
  };
  const Product wide = {widen(product.left, true), widen(product.right, true),
                        widen(product.out, product.accumulate), product.accumulate, product.bias};
  multiply_directly(wide);
  if (wide.out.data != product.out.data) {
    copy_matrix(wide.out, product.out);
  }
}

// Divides `length` into an even number of nearly equal tiles of at most `most`, or leaves it whole.
std::int64_t tile_length(std::int64_t length, std::int64_t most) {
  const std::int64_t tiles = length <= most ? 1 : round_up(divide_up(length, most), 2);
  return round_up(divide_up(length, tiles), 32);
}

struct Tile {
  std::int64_t rows;
  std::int64_t columns;
};

// oneDNN repacks both operands for each tile, which favours large square tiles. But its fastest
// kernel takes only dense operands, so whole rows win while the right operand stays in the cache.
Tile tile_of(const Matmul& op) {
  constexpr std::int64_t kSide = 512;
  const bool cached = op.columns * op.depth * size_of(op.right.type) <= kMiB;
  if (op.columns <= kSide || (cached && !op.left_transposed)) {
    return {tile_length(op.rows, op.rows > kSide / 2 ? kSide / 2 : kSide / 4), op.columns};
  }
  return {tile_length(op.rows, kSide), tile_length(op.columns, kSide)};
}

void multiply_tiles(const Matmul& op, float* bias) {
  const Matrix left = dense(op.left, op.rows, op.depth, op.left_transposed);
  const Matrix right = dense(op.right, op.depth, op.columns, op.right_transposed);
  const Matrix out = dense(op.out, op.rows, op.columns, false);
  const bool fast_bf16 = op.left.type == DType::bf16 && has_fast_bf16();

  const Tile size = tile_of(op);
  const std::int64_t across = divide_up(op.columns, size.columns);
  parallel_for(divide_up(op.rows, size.rows) * across, [&](std::int64_t tile) {
    const std::int64_t top = tile / across * size.rows;
    const std::int64_t first = tile % across * size.columns;
    multiply(
        {part(left, top, size.rows, 0, op.depth), part(right, 0, op.depth, first, size.columns),
         part(out, top, size.rows, first, size.columns), op.accumulate,
         bias == nullptr ? nullptr : bias + first},
        fast_bf16);
  });
}

}  // namespace

void run(const Matmul& op) {
  constexpr std::int64_t kCacheLine = 64;
  const bool fp8 = op.fp8 != Fp8::off;
  const std::int64_t bias_size = op.bias ? round_up(op.columns, kCacheLine) : 0;
  const std::int64_t left_size = fp8 ? round_up(op.rows * op.depth, kCacheLine) : 0;
  const std::int64_t right_size = fp8 ? op.depth * op.columns : 0;
  float* const room = shared_scratch(bias_size + divide_up(left_size + right_size, 2));
  if (op.bias) {
    copy(op.bias, {room}, op.columns);
  }
  Matmul plain = op;
  if (fp8) {
    plain.left = {room + bias_size, DType::bf16};
    plain.right = plain.left + left_size;
    round_to_fp8(op, plain.left, plain.right);
  }
  multiply_tiles(plain, op.bias ? room : nullptr);
}

}  // namespace backstay::kernels::cpu
