#include "runtime/coordinator/rounds.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ckpt/wire.h"

namespace backstay::coordinator {

void HoldRound::propose(ckpt::CheckpointId id) {
  Send send{roster_.seated()};
  proto::Hold& hold = *send.command.mutable_hold();
  hold.set_lane(lane_);
  hold.set_round(++round_);
  *hold.mutable_checkpoint() = ckpt::to_proto(id);
  checkpoint_ = id;
  fingerprints_.clear();
  waiting_ = {send.to.begin(), send.to.end()};
  actions_.emplace_back(std::move(send));
}

HoldRound::Answer HoldRound::answer(Node node, const proto::Held& held,
                                    const std::vector<Rank>& pieces) {
  if (!checkpoint_ || held.round() != round_ || !waiting_.contains(roster_.at(node)->id)) {
    return Answer::pending;
  }
  if (!held.held()) {
    lead_ = 2 * lead_ + 1;
    release();
    return Answer::missed;
  }
  for (int index = 0; index < held.fingerprints_size(); ++index) {
    const std::uint32_t fingerprint = held.fingerprints(index);
    if (fingerprints_.try_emplace(pieces.at(index), fingerprint).first->second != fingerprint) {
      throw Error(
          "ranks that should hold piece {} alike differ at step {}, one of them on node {}. That "
          "step was not saved; suspect faulty hardware",
          pieces[index], checkpoint_->step, node);
    }
  }
  waiting_.erase(roster_.at(node)->id);
  if (!waiting_.empty()) {
    return Answer::pending;
  }
  lead_ /= 2;
  return Answer::held;
}

void HoldRound::release() {
  Send send{roster_.seated()};
  send.command.mutable_release()->set_lane(lane_);
  actions_.emplace_back(std::move(send));
  checkpoint_.reset();
}

void CopyRound::start(const ckpt::ManifestHead& head, const Assignment& assignment) {
  head_ = head;
  copiers_.clear();
  waiting_.clear();
  pieces_.clear();
  cost_ = {};
  began_ = now_;
  proto::Copy shared;
  shared.set_tier(static_cast<proto::Tier>(tier_));
  shared.set_round(++round_);
  *shared.mutable_head() = ckpt::to_proto(head);
  for (const auto& [node, fetches] : assignment) {
    Send send{{roster_.at(node)->id}};
    *send.command.mutable_copy() = shared;
    send.command.mutable_copy()->mutable_fetches()->Assign(fetches.begin(), fetches.end());
    actions_.emplace_back(std::move(send));
    copiers_.push_back(roster_.at(node)->id);
    waiting_.insert(node);
  }
}

bool CopyRound::answer(Node node, const proto::Copied& copied) {
  if (!busy() || copied.round() != round_ || waiting_.erase(node) == 0) {
    return false;
  }
  pieces_.push_back(copied.pieces());
  cost_ = std::max(cost_, Seconds(copied.cpu_seconds()));
  copied_ = now_;
  slowest_ = node;
  return true;
}

void CopyRound::cancel() {
  if (!busy()) {
    return;
  }
  Send send{copiers_};
  send.command.mutable_cancel()->set_tier(static_cast<proto::Tier>(tier_));
  actions_.emplace_back(std::move(send));
  end();
}

}  // namespace backstay::coordinator
