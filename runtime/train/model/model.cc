#include "runtime/train/model/model.h"

#include <set>

namespace backstay::train {

using kernels::Array;

Model::Model(const TrainOptions& options, const Seat& seat, const ParameterMap& map,
             std::span<const PoolArrays> pools, kernels::Device& device, kernels::Stream& stream)
    : map_(map),
      wiring_(options, seat, device, pools),
      schedule_(schedule_of(seat.stage, options.layout.pipeline, options.layout.legs,
                            options.micro_batches())),
      residual_(wiring_),
      legs_(options.layout.legs) {
  Array angles;
  if (options.architecture.positions == Positions::rotary) {
    const std::vector<float> table = rope_angles(options.architecture);
    angles = wiring_.fresh(std::ssize(table), DType::f32);
    stream.upload(std::as_bytes(std::span(table)), angles.data);
    stream.synchronize();
  }
  for (std::size_t index = 0; index < legs_.size(); ++index) {
    Leg::Shared shared = {map, residual_, angles};
    if (seat.stage == 0 && index == 0) {
      shared.embedding = &embedding_.emplace(wiring_, residual_, map, stream);
    }
    if (seat.stage == options.layout.pipeline - 1 && index == legs_.size() - 1) {
      shared.head = &head_.emplace(wiring_, map);
    }
    while (std::ssize(legs_[index]) < schedule_.depths[index]) {
      legs_[index].emplace_back(wiring_, shared, map.legs[index]);
    }
  }
  warm_up(stream);
}

// A device prepares code for each shape of product and of attention on first use. So each runs
// once, on zeros.
void Model::warm_up(kernels::Stream& stream) {
  std::set<std::array<std::int64_t, 6>> products;
  std::set<std::size_t> attentions;
  Pass pass = {stream};
  pass.filter = [&](const kernels::Operator& op) {
    if (const auto* product = std::get_if<kernels::Matmul>(&op)) {
      return products
          .insert({product->rows, product->columns, product->depth, product->left_transposed,
                   product->right_transposed, product->accumulate})
          .second;
    }
    const bool attends = std::holds_alternative<kernels::Attention>(op) ||
                         std::holds_alternative<kernels::AttentionBackward>(op);
    return attends && attentions.insert(op.index()).second;
  };
  pass.batch.row_ids = static_cast<std::int32_t*>(wiring_.fresh(wiring_.rows, DType::i32).data);
  for (const bool accumulate : {false, wiring_.options.micro_batches() > 1}) {
    pass.batch.accumulate = accumulate;
    for (std::deque<Leg>& copies : legs_) {
      copies.front().forward(pass);
      copies.front().backward(pass);
    }
  }
  stream.synchronize();
}

void Model::run(Pass& pass) {
  std::vector<MicroBatch> batches;
  pass.needs_weights(0);
  if (pass.training) {
    clear_gradients(pass);
  }
  for (const Turn& turn : schedule_.turns) {
    transfer(pass, turn);
    if (!turn.task || (turn.task->backward && !pass.training)) {
      continue;
    }
    if (turn.task->micro_batch == std::ssize(batches)) {
      batches.push_back(pass.load(turn.task->micro_batch));
    }
    pass.batch = batches[turn.task->micro_batch];
    if (turn.task->backward) {
      leg_of(*turn.task).backward(pass);
    } else {
      leg_of(*turn.task).forward(pass);
    }
  }
  if (pass.training) {
    pass.made_gradients(0);
  }
}

// Those of bucket 0 are only added to. But a tied head, which starts its pool, writes first.
void Model::clear_gradients(const Pass& pass) const {
  const std::optional<Extent>& head = map_.head.weight;
  for (Extent extent : map_.buckets.front()) {
    if (head && head->pool == extent.pool && head->window.begin == extent.window.begin) {
      extent.window.begin = head->window.end;
    }
    if (extent.window.size() > 0) {
      pass.run(kernels::Zero{wiring_.gradients(extent), extent.window.size()});
    }
  }
}

void Model::transfer(const Pass& pass, const Turn& turn) {
  const std::int64_t stages = wiring_.options.layout.pipeline;
  const auto neighbour = [&](bool earlier) {
    return (wiring_.seat.stage + (earlier ? stages - 1 : 1)) % stages;
  };
  const auto messages = [&](const std::vector<Task>& tasks, bool leaving) {
    std::vector<kernels::Message> all;
    for (const Task& task : tasks) {
      const Leg& leg = leg_of(task);
      if (pass.training || !task.backward) {
        all.push_back(message(neighbour(task.backward == leaving),
                              leaving ? leg.outgoing(task.backward) : leg.incoming(task.backward),
                              wiring_.own_size));
      }
    }
    return all;
  };
  const auto sends = messages(turn.sends, true);
  const auto receives = messages(turn.receives, false);
  if (!sends.empty() || !receives.empty()) {
    pass.transfer(Circle::pipeline, sends, receives);
  }
}

Leg& Model::leg_of(const Task& task) {
  std::deque<Leg>& copies = legs_[task.leg];
  return copies[task.micro_batch % std::ssize(copies)];
}

}  // namespace backstay::train
