// The built-in trainer's rank. An agent starts it, with the resolved options as its arguments.

#include <optional>

#include "base/log.h"
#include "kernels/backend.h"
#include "kernels/self_check.h"
#include "runtime/rank/client.h"
#include "runtime/rank/gpu_index.h"
#include "runtime/train/trainer.h"

namespace backstay::train {
namespace {

// One generation's peers, which the end of the generation aborts.
class GuardedPeers : public Peers {
 public:
  GuardedPeers(rank::Client& client, const TrainOptions& options, kernels::Device& device)
      : Peers(options.layout, device,
              {client.placement().rank, client.placement().ranks, client.placement().address}),
        client_(client) {
    client.on_interrupt([this] { abort(); });
  }
  ~GuardedPeers() {
    client_.on_interrupt(nullptr);
    // All at once: on a GPU, ending one communicator waits for the kernels of the others.
    abort();
  }

 private:
  rank::Client& client_;
};

// A rank's process, from before it knows which rank it is.
class Standby {
 public:
  // A GPU is opened only once the rank is known, so that a standby holds none of its memory.
  explicit Standby(std::span<const std::string> arguments)
      : options_(from_arguments(arguments)), backend_(kernels::load_backend(options_.device)) {
    if (options_.device == "cpu") {
      open_device(0);
    }
  }

  // The agent ends the process when the job is over.
  [[noreturn]] void serve(rank::Client& client) {
    if (client.placement().ranks != options_.layout.ranks) {
      throw Error("the training options are for {} ranks, but the job has {}",
                  options_.layout.ranks, client.placement().ranks);
    }
    if (!device_) {
      open_device(rank::gpu_index(client.placement()));
    }
    const Rank rank = client.placement().rank;
    const ckpt::Layout layout = trainer_->place(rank, [&](const rank::Draft& draft, Seconds cost) {
      if (draft.step == unevaluated_) {
        withheld_ = {draft, cost};
      } else {
        client.publish(draft, cost);
      }
    });
    // Kept after the last step, whose collectives other ranks may still be in.
    std::optional<GuardedPeers> peers;
    while (true) {
      const rank::Start start =
          client.join(layout, {options_.layout.piece_of(rank), options_.layout.group_of(rank)});
      try {
        const Step last = std::max(start.step, Step(options_.max_steps));
        if (start.step < last) {
          train(client, peers.emplace(client, options_, *device_), start, last);
        }
        client.finish(last);
      } catch (const rank::Interrupted&) {
        // The next generation says where to go on from.
        abandon(peers);
      } catch (const BadNumbers& bad) {
        client.reject(bad.rejection);
        abandon(peers);
      }
    }
  }

 private:
  void open_device(int index) {
    device_ = backend_.open(index);
    if (!device_->is_host()) {
      kernels::self_check(*device_, options_.precision(), options_.fp8);
    }
    trainer_.emplace(options_, *device_);
  }

  void abandon(std::optional<GuardedPeers>& peers) try {
    peers.reset();
    trainer_->flush();
  } catch (const BadNumbers&) {
    // The step is not published, so the next generation will come to it again.
  }

  void train(rank::Client& client, Peers& peers, const rank::Start& start, Step last) try {
    peers.connect([&](const std::string& card) { return client.exchange(card); });
    trainer_->resume(start.state, client.slots(), start.amendments);
    const Mark mark = [&](rank::Activity activity) { client.mark(activity); };
    for (Step step = start.step + 1; step <= last; step = step + 1) {
      device_->set_profiling(options_.profiles(step.value, client.placement().rank));
      const kernels::ProfileRange range(*device_, "step");
      trainer_->corrupt(client.take_corruption());
      const double loss = trainer_->compute(step, peers, mark);
      for (const auto& [name, value] : trainer_->figures(step)) {
        client.record(name, value);
      }
      unevaluated_ = options_.evaluates(step.value) ? std::optional(step) : std::nullopt;
      withheld_.reset();
      trainer_->update(client.acquire(step, step == last));
      if (unevaluated_) {
        evaluate(client, peers, mark, step == last);
      }
      if (step == last) {
        trainer_->flush();
      }
      client.end_step(step, loss, trainer_->device_time());
    }
  } catch (const kernels::Disconnected& error) {
    throw rank::Interrupted("{}", error.what());
  }

  void evaluate(rank::Client& client, Peers& peers, const Mark& mark, bool is_last) {
    client.enter_phase("eval");
    client.record("validation_loss", trainer_->evaluate(data::Split::validation, peers, mark));
    if (is_last && trainer_->has(data::Split::test)) {
      client.record("test_loss", trainer_->evaluate(data::Split::test, peers, mark));
    }
    client.leave_phase();
    unevaluated_.reset();
    if (withheld_) {
      client.publish(withheld_->first, withheld_->second);
    }
  }

  const TrainOptions options_;
  kernels::Backend& backend_;
  std::unique_ptr<kernels::Device> device_;
  std::optional<Trainer> trainer_;
  // A step is published only once it is evaluated, or a fault would take the job past that.
  std::optional<Step> unevaluated_;
  std::optional<std::pair<rank::Draft, Seconds>> withheld_;
};

ExitStatus run(const std::vector<std::string>& arguments) {
  std::optional<Standby> standby;
  std::exception_ptr set_up_failure;
  try {
    standby.emplace(arguments);
  } catch (const std::exception&) {
    // Only a client can tell the agent why.
    set_up_failure = std::current_exception();
  }
  rank::Client client;
  ExitStatus status = ExitStatus::finished;
  try {
    if (set_up_failure) {
      std::rethrow_exception(set_up_failure);
    }
    standby->serve(client);
  } catch (const std::exception& error) {
    client.fail(error);
    status = exit_status_of(error);
  }
  // Before the client, whose slots the device may still be using.
  standby.reset();
  return status;
}

}  // namespace
}  // namespace backstay::train

int main(int argc, char** argv) {
  try {
    if (argc < 2) {
      throw backstay::InputError("this program is started by `backstay train`; run that");
    }
    return static_cast<int>(backstay::train::run({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    backstay::log_error(error.what());
    return static_cast<int>(backstay::exit_status_of(error));
  }
}
