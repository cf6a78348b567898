// The coordinator's decisions on how a script's job pauses and ends.

#include <utility>

#include "runtime/coordinator/coordinator.h"

namespace backstay::coordinator {

void Coordinator::on_exited() {
  if (recovery_.on_exited()) {
    warn_if_nothing_is_saved();
    // A script that was asked to stop may exit with 0 to say that it has.
    script_has_exited_ = !std::exchange(stopping_, true);
    wind_down();
  }
}

// No further step will come, so the newest that the agents have is the one to save. With none, the
// ranks are left running, so that they can be told to stop.
void Coordinator::wind_down() {
  if (budget_.highest() > Step(0) || disks_.has_committed()) {
    end_generation();
  }
}

// Its last step is saved. What it does after its training loop is up to it.
void Coordinator::let_script_go_on() {
  disks_.reopen();
  proto::Command command;
  command.mutable_proceed();
  broadcast(std::move(command));
}

void Coordinator::watch_script() {
  constexpr Seconds kPatienceForAJoin{300};
  constexpr Seconds kPatienceForAStep{5};
  if (timeline_.now - began_ >= kPatienceForAJoin) {
    warn_if_nothing_is_saved();
  }
  // It may have left its loop without a word, or be in a long evaluation, and time may be short.
  if (spec_.runs_script() && stopping_ && timeline_.training && !disks_.halted() &&
      spec_.interval(ckpt::Tier::memory).on() &&
      timeline_.now - step_awaited_since_ > kPatienceForAStep + 2 * watchdog_.step_time()) {
    wind_down();
  }
}

// For all that is known, it will never join.
bool Coordinator::runs_unjoined() const {
  return recovery_.launched() && timeline_.lineage.generation == Generation() &&
         budget_.highest() == Step(0) && !disks_.has_committed();
}

void Coordinator::warn_if_nothing_is_saved() {
  if (spec_.program == Program::script && spec_.max_restarts > 0 && runs_unjoined() &&
      !std::exchange(said_nothing_is_saved_, true)) {
    actions_.emplace_back(report::Warning{
        "restarts are on, but nothing is saved: the script has made no backstay.Job so far, so a "
        "restart goes back to its own checkpoints, or to the beginning"});
  }
}

// Once a script's ranks are being ended, those that notice a peer's end are not at fault.
bool Coordinator::is_ending_ranks() const {
  return spec_.runs_script() && !recovery_.launched();
}

}  // namespace backstay::coordinator
