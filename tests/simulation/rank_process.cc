#include "tests/simulation/rank_process.h"

#include <algorithm>

namespace backstay::simulation {

RankProcess::RankProcess(World& world, Host& host, Listener& agent, Rank rank, int ranks)
    : world_(world),
      process_{host},
      agent_(agent),
      rank_(rank),
      ranks_(ranks),
      bell_(world.loop, process_) {
  world.loop.spawn(run());
}

void RankProcess::resume(const proto::Resume& order, std::optional<ckpt::CheckpointId> start,
                         std::shared_ptr<Slots> slots) {
  next_ = {order, start, std::move(slots)};
  interrupted_ = exchanged_ = false;
  proceeds_ = 0;
  paces_.clear();
  bell_.ring();
}

void RankProcess::tell(const proto::Command& command) {
  exchanged_ = exchanged_ || command.has_exchanged();
  proceeds_ += command.has_proceed() ? 1 : 0;
  if (command.has_pace()) {
    paces_.push_back(command.pace());
  }
  bell_.ring();
}

void RankProcess::interrupt() {
  interrupted_ = true;
  bell_.ring();
}

void RankProcess::kill() {
  halt();
  leave_peers();
}

Task<> RankProcess::run() {
  Loop& loop = world_.loop;
  co_await loop.sleep(process_,
                      world_.scenario.start_up_time * loop.random.seconds(0.5, 1).count());
  while (true) {
    agent_.on_park(rank_);
    while (!next_) {
      co_await bell_;
    }
    Start start = std::move(*next_);
    next_.reset();
    const bool finished = co_await train(std::move(start));
    if (!finished) {
      leave_peers();
    }
    co_await loop.sleep(process_, loop.random.seconds(0, 0.01));
  }
}

Task<bool> RankProcess::train(Start start) {
  Step step = load(start);
  const proto::Resume& order = start.order;
  const Step last = world_.scenario.spec.last_step;
  std::int64_t review = order.review();
  bool goes_on = true;
  if (step < last) {
    agent_.on_offer(rank_);
    goes_on = co_await await([this] { return exchanged_; });
  }
  while (goes_on && step < last) {
    step = step + 1;
    goes_on = co_await take_step(step);
    if (goes_on && std::ranges::count(order.pauses(), step.value) > 0) {
      goes_on = co_await await([this] { return proceeds_ > 0; });
      --proceeds_;
    }
    if (goes_on && review == step.value) {
      goes_on = co_await await([this] { return !paces_.empty(); });
    }
    if (goes_on && review == step.value) {
      stride_ = paces_.front().stride();
      review = paces_.front().next_review();
      paces_.pop_front();
    }
    goes_on = goes_on && !interrupted_;
  }
  if (goes_on) {
    agent_.on_finish(rank_, step);
  }
  co_return goes_on;
}

Step RankProcess::load(const Start& start) {
  generation_ = Generation(start.order.lineage().generation());
  slots_ = start.slots;
  stride_ = start.order.stride();
  amendments_ = amendments_of(start.order);
  collectives_ = 0;
  const auto slot = start.checkpoint ? slots_->table.find(*start.checkpoint) : std::nullopt;
  current_slot_ = slot.value_or(0);
  kept_slot_ = stride_ > 0 ? slot : std::nullopt;
  kept_step_ = start.checkpoint ? start.checkpoint->step : Step(0);
  const Piece piece = slot ? slots_->contents[*slot] : Piece{{}, slots_->piece, slots_->pieces};
  state_ = piece.state;
  world_.referee.on_rank_start(generation_, rank_, kept_step_, piece, slots_->pieces);
  peers_ = &world_.peers[generation_];
  peers_->members.push_back({process_.host, bell_});
  return kept_step_;
}

Task<bool> RankProcess::take_step(Step step) {
  Loop& loop = world_.loop;
  const Scenario& scenario = world_.scenario;
  const Instant began = loop.now();
  communicating_ = false;
  co_await loop.sleep(process_, scenario.step_time * loop.random.seconds(0.4, 0.7).count());
  while (stuck_) {
    co_await bell_;
  }
  const bool reduced = co_await reduce(step);
  if (!reduced || !compute(step)) {
    co_return false;
  }
  current_slot_ = claim_slot();
  const bool last = step == scenario.spec.last_step;
  const bool keeps = stride_ > 0 && (last || on_stride(step));
  const bool is_snapshot = last || on_stride(step) || slots_->table.is_held(step);
  co_await loop.sleep(process_, scenario.step_time * loop.random.seconds(0, 0.3).count());
  slots_->contents[current_slot_] = {state_, slots_->piece, slots_->pieces};
  if (is_snapshot) {
    slots_->table.publish(current_slot_, {generation_, step});
  }
  if (keeps) {
    kept_slot_ = current_slot_;
    kept_step_ = step;
  }
  world_.referee.on_rank_step({generation_, step}, state_);
  proto::Progress done;
  done.set_step(step.value);
  done.set_seconds((loop.now() - began).count());
  done.set_snapshot_seconds(is_snapshot ? scenario.snapshot_time.count() : 0);
  done.set_kept(kept_step_.value);
  done.set_loss(state_.batch == scenario.spiky_batch ? 10 : 1);
  agent_.on_step(rank_, done);
  co_return true;
}

Task<bool> RankProcess::reduce(Step step) {
  Loop& loop = world_.loop;
  communicating_ = true;
  ++collectives_;
  // No rank's part gets through a cut.
  while (!interrupted_ && !peers_->broken) {
    Instant open;
    for (const Peers::Member& peer : peers_->members) {
      open = std::max(open, world_.network.parted_until(process_.host, peer.host));
    }
    if (open <= loop.now()) {
      peers_->enter(step, ranks_);
      break;
    }
    loop.after(process_, open - loop.now(), [this] { bell_.ring(); });
    co_await bell_;
  }
  while (!interrupted_ && !peers_->broken && peers_->completed < step) {
    co_await bell_;
  }
  communicating_ = false;
  co_return !interrupted_ && peers_->completed >= step;
}

Task<bool> RankProcess::await(std::function<bool()> arrived) {
  communicating_ = true;
  ++collectives_;
  while (!interrupted_ && !arrived()) {
    co_await bell_;
  }
  co_return !interrupted_;
}

// Returns false if the step's numbers are rejected.
bool RankProcess::compute(Step step) {
  const std::int64_t batch = rank::batch_of(step, amendments_);
  if (peers_->flaw == Peers::Flaw::at_once || batch == world_.scenario.nan_batch ||
      step == state_.goes_bad_at) {
    agent_.on_rejection(step);
    return false;
  }
  state_.digest = mix(mix(state_.digest + generation_.value) + batch);
  state_.batch = batch;
  state_.goes_bad_at = peers_->flaw == Peers::Flaw::later ? step + 3 : state_.goes_bad_at;
  return true;
}

int RankProcess::claim_slot() {
  const auto claim = [this](int slot) { return slot != kept_slot_ && slots_->table.claim(slot); };
  if (claim(current_slot_)) {
    return current_slot_;
  }
  for (int slot = 0; slot < slots_->size; ++slot) {
    if (claim(slot)) {
      return slot;
    }
  }
  world_.referee.fail(Invariant::bounded, "rank {} has no free slot", rank_);
  return current_slot_;
}

// Its connections close, which its peers learn once they can be reached.
void RankProcess::leave_peers() {
  Peers* const peers = std::exchange(peers_, nullptr);
  if (peers == nullptr) {
    return;
  }
  Instant told = world_.loop.now();
  for (const Peers::Member& peer : peers->members) {
    told = std::max(told, world_.network.cut_until(process_.host, peer.host));
  }
  world_.loop.after(world_.nature, told - world_.loop.now(), [peers] { peers->abort(); });
}

}  // namespace backstay::simulation
