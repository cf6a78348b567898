#include <algorithm>
#include <cmath>
#include <utility>

#include "base/bytes.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/run.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace backstay::kernels::cpu::HWY_NAMESPACE {

// Scores exist only as one tile of this many queries by this many keys.
constexpr std::int64_t kQueries = 32;
constexpr std::int64_t kKeys = 128;

// Attention for the heads of one sample that share keys and values, on one thread. Its operands
// are fp32 panels, padded with zeros to whole tiles and vectors.
class Group {
 public:
  Group(const Attention& op, std::int64_t task)
      : op_(op), sample_(task / op.heads.groups), group_(task % op.heads.groups) {
    const std::int64_t length = round_up(sequence_, kKeys);
    float* next = scratch((6 * length + 3 * kQueries) * width_ + 2 * kQueries * kKeys);
    const auto take = [&](std::int64_t rows, std::int64_t columns) {
      return Panel{std::exchange(next, next + rows * columns), columns};
    };
    for (Panel* panel : {&keys_, &values_, &key_sums_, &value_sums_}) {
      *panel = take(length, width_);
    }
    for (Panel* panel : {&key_tiles_, &value_tiles_}) {
      *panel = take(length / kKeys * width_, kKeys);
    }
    for (Panel* panel : {&queries_, &out_gradient_, &sums_}) {
      *panel = take(kQueries, width_);
    }
    scores_ = take(kQueries, kKeys);
    score_gradients_ = take(kQueries, kKeys);

    load(in_qkv(op.qkv, key_head(), 0), 1, keys_, padded_);
    load(in_qkv(op.qkv, value_head(), 0), 1, values_, padded_);
    transpose_tiles(keys_, key_tiles_);
  }

  void forward() {
    for (std::int64_t head = group_ * sharing_; head < (group_ + 1) * sharing_; ++head) {
      for (std::int64_t top = 0; top < sequence_; top += kQueries) {
        forward_queries(head, top);
      }
    }
  }

  void backward(const AttentionBackward& op) {
    transpose_tiles(values_, value_tiles_);
    std::fill_n(key_sums_.data, padded_ * width_, 0.0F);
    std::fill_n(value_sums_.data, padded_ * width_, 0.0F);
    for (std::int64_t head = group_ * sharing_; head < (group_ + 1) * sharing_; ++head) {
      for (std::int64_t top = 0; top < sequence_; top += kQueries) {
        backward_queries(op, head, top);
      }
    }
    store(key_sums_, padded_, 1, in_qkv(op.qkv_gradient, key_head(), 0));
    store(value_sums_, padded_, 1, in_qkv(op.qkv_gradient, value_head(), 0));
  }

 private:
  // One head's rows of an array, from some position to the end of the sample.
  struct Rows {
    Array first;
    std::int64_t step;
    std::int64_t count;

    Array operator[](std::int64_t row) const { return first + row * step; }
  };

  // What the backward pass needs of one query.
  struct Query {
    std::int64_t position = 0;
    float log_sum_exp = 0;
    float mean_gradient = 0;
    Mask mask;
  };

  std::int64_t key_head() const { return op_.heads.queries + group_; }
  std::int64_t value_head() const { return key_head() + op_.heads.groups; }

  Rows rows_of(Array array, std::int64_t step, std::int64_t head, std::int64_t top) const {
    return {array + ((sample_ * sequence_ + top) * step + head * size_), step, sequence_ - top};
  }
  Rows in_qkv(Array array, std::int64_t head, std::int64_t top) const {
    return rows_of(array, op_.heads.row_width(), head, top);
  }
  Rows in_out(Array array, std::int64_t head, std::int64_t top) const {
    return rows_of(array, op_.heads.queries * size_, head, top);
  }
  float* log_sum_exp(std::int64_t head, std::int64_t top) const {
    return op_.log_sum_exp + (sample_ * op_.heads.queries + head) * sequence_ + top;
  }

  bool drops() const { return op_.dropout.rate > 0; }
  Mask mask(std::int64_t head, std::int64_t position) const {
    return mask_of(op_.dropout, sample_, head, position);
  }

  HWY_FLATTEN void load(Rows from, float factor, Panel to, std::int64_t rows) const {
    const std::int64_t present = std::min(rows, from.count);
    for (std::int64_t row = 0; row < present; ++row) {
      const Array source = from[row];
      float* const target = to.row(row);
      for_lanes(size_,
                [&](Lanes at) { store_whole(at.load(source) * real(factor), {target}, at.first); });
    }
    std::fill(to.row(present), to.row(rows), 0.0F);
  }

  HWY_FLATTEN void store(Panel from, std::int64_t rows, float factor, Rows to) const {
    for (std::int64_t row = 0; row < std::min(rows, to.count); ++row) {
      scale({from.row(row)}, factor, to[row], size_);
    }
  }

  // The transpose of the kKeys rows from `key` on, a multiple of kKeys.
  Panel tile(Panel tiles, std::int64_t key) const { return tiles.from(key / kKeys * width_); }

  void transpose_tiles(Panel from, Panel tiles) const {
    const auto offsets = hn::Iota(kIntegers, 0) * hn::Set(kIntegers, width_);
    for (std::int64_t key = 0; key < padded_; key += kLanes) {
      const Panel to = tile(tiles, key).from(0, key % kKeys);
      for (std::int64_t element = 0; element < size_; ++element) {
        hn::StoreU(hn::GatherIndex(kReals, from.row(key) + element, offsets), kReals,
                   to.row(element));
      }
    }
  }

  // Softmax is taken online: each tile rescales what earlier ones added if it has a higher score.
  HWY_FLATTEN void forward_queries(std::int64_t head, std::int64_t top) {
    load(in_qkv(op_.qkv, head, top), scale_, queries_, kQueries);
    float most[kQueries];
    float total[kQueries];
    for (std::int64_t key = 0; key <= top; key += kKeys) {
      const std::int64_t keys = std::min(kKeys, top + kQueries - key);
      multiply({queries_, tile(key_tiles_, key), scores_, kQueries, keys, size_});
      for (std::int64_t row = 0; row < kQueries; ++row) {
        float* const scores = scores_.row(row);
        std::fill(scores + std::min(keys, top + row + 1 - key), scores + keys, kMasked);
        const float here = largest({scores}, keys);
        if (key == 0) {
          most[row] = here;
          total[row] = 0;
        } else if (here > most[row]) {
          const float shrink = std::exp(std::exchange(most[row], here) - here);
          total[row] *= shrink;
          scale({sums_.row(row)}, shrink, {sums_.row(row)}, width_);
        }
      }
      for (std::int64_t row = 0; row < kQueries; ++row) {
        total[row] += exponentiate({scores_.row(row)}, most[row], {scores_.row(row)}, keys);
      }
      for (std::int64_t row = 0; drops() && row < kQueries; ++row) {
        drop_all(mask(head, top + row), key, {scores_.row(row)}, {scores_.row(row)}, keys);
      }
      multiply({scores_, values_.from(key), sums_, kQueries, width_, keys, key > 0});
    }
    const Rows out = in_out(op_.out, head, top);
    for (std::int64_t row = 0; row < std::min(kQueries, out.count); ++row) {
      scale({sums_.row(row)}, 1 / total[row], out[row], size_);
      log_sum_exp(head, top)[row] = most[row] + std::log(total[row]);
    }
  }

  HWY_FLATTEN void backward_queries(const AttentionBackward& op, std::int64_t head,
                                    std::int64_t top) {
    load(in_qkv(op_.qkv, head, top), scale_, queries_, kQueries);
    load(in_out(op.out_gradient, head, top), 1, out_gradient_, kQueries);
    Query queries[kQueries];
    for (std::int64_t row = 0; row < kQueries; ++row) {
      queries[row] = recall(head, top, row);
    }
    for (std::int64_t key = 0; key <= top; key += kKeys) {
      const std::int64_t keys = std::min(kKeys, top + kQueries - key);
      multiply({queries_, tile(key_tiles_, key), scores_, kQueries, keys, size_});
      multiply({out_gradient_, tile(value_tiles_, key), score_gradients_, kQueries, keys, size_});
      for (std::int64_t row = 0; row < kQueries; ++row) {
        if (drops()) {
          softmax_backward<true>(row, key, keys, queries[row]);
        } else {
          softmax_backward<false>(row, key, keys, queries[row]);
        }
      }
      multiply({score_gradients_, keys_.from(key), sums_, kQueries, width_, keys, key > 0});
      multiply({score_gradients_.transposed(), queries_, key_sums_.from(key), keys, width_,
                kQueries, true});
      multiply({scores_.transposed(), out_gradient_, value_sums_.from(key), keys, width_, kQueries,
                true});
    }
    store(sums_, kQueries, scale_, in_qkv(op.qkv_gradient, head, top));
  }

  Query recall(std::int64_t head, std::int64_t top, std::int64_t row) const {
    Query query = {top + row};
    if (query.position < sequence_) {
      const Array out = in_out(op_.out, head, top)[row];
      Real dot = real(0);
      for_lanes(size_, [&](Lanes at) {
        dot = fused(at.load(out), at.load({out_gradient_.row(row)}), dot);
      });
      query.log_sum_exp = log_sum_exp(head, top)[row];
      query.mean_gradient = sum_of(dot);
      query.mask = drops() ? mask(head, query.position) : Mask();
    }
    return query;
  }

  // Turns a row's scores into probabilities, and the gradients likewise the other way.
  template <bool kDrops>
  void softmax_backward(std::int64_t row, std::int64_t first_key, std::int64_t keys,
                        Query query) const {
    const Array scores = {scores_.row(row)};
    const Array gradients = {score_gradients_.row(row)};
    for (std::int64_t key = 0; key < keys; key += kLanes) {
      const Word positions = Lanes{first_key + key, kLanes}.indices();
      const Real share = if_less(word(query.position), positions, real(0),
                                 exp(load_whole(scores, key) - real(query.log_sum_exp)));
      const Real kept = kDrops ? drop(query.mask, positions, real(1)) : real(1);
      store_whole(share * kept, scores, key);
      store_whole(share * (load_whole(gradients, key) * kept - real(query.mean_gradient)),
                  gradients, key);
    }
  }

  static constexpr float kMasked = -1e30F;

  const Attention& op_;
  const std::int64_t sample_;
  const std::int64_t group_;
  const std::int64_t sharing_ = op_.heads.queries / op_.heads.groups;
  const std::int64_t sequence_ = op_.heads.sequence;
  const std::int64_t padded_ = round_up(sequence_, kQueries);
  const std::int64_t size_ = op_.heads.size;
  const std::int64_t width_ = round_up(size_, kLanes);
  const float scale_ = 1 / std::sqrt(static_cast<float>(size_));

  // The whole sequence's.
  Panel keys_, values_, key_tiles_, value_tiles_, key_sums_, value_sums_;
  // The current queries'. `sums_` is their output, or in the backward pass their gradient.
  Panel queries_, out_gradient_, sums_, scores_, score_gradients_;
};

void attend(const Attention& op, std::int64_t task) {
  Group(op, task).forward();
}

void attend_backward(const AttentionBackward& op, std::int64_t task) {
  Group(op.forward, task).backward(op);
}

}  // namespace backstay::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backstay::kernels::cpu {

HWY_EXPORT(attend);
HWY_EXPORT(attend_backward);

void run(const Attention& op) {
  parallel_for(op.heads.batch * op.heads.groups, [&](std::int64_t task) {
    HWY_DYNAMIC_DISPATCH(attend)(op, task);
  });
}

void run(const AttentionBackward& op) {
  parallel_for(op.forward.heads.batch * op.forward.heads.groups, [&](std::int64_t task) {
    HWY_DYNAMIC_DISPATCH(attend_backward)(op, task);
  });
}

}  // namespace backstay::kernels::cpu
#endif
