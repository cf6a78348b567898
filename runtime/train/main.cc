// The built-in trainer's rank. An agent starts it, with the resolved options as its argument.

#include <optional>

#include "base/log.h"
#include "runtime/rank/client.h"
#include "runtime/train/trainer.h"

namespace backstay::train {
namespace {

// One generation's communicator, which the end of the generation aborts.
class Peers {
 public:
  Peers(rank::Client& client, kernels::Device& device) : client_(client) {
    const rank::Placement& placement = client.placement();
    communicator_ =
        device.create_communicator({placement.rank, placement.ranks, placement.address});
    client.on_interrupt([this] { communicator_->abort(); });
  }
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;
  ~Peers() { client_.on_interrupt(nullptr); }

  kernels::Communicator& communicator() const { return *communicator_; }

 private:
  rank::Client& client_;
  std::unique_ptr<kernels::Communicator> communicator_;
};

// The part of a rank that is made before it knows which rank it is.
class Standby {
 public:
  explicit Standby(const std::string& json)
      : options_(from_json(json)),
        device_(kernels::open_device(options_.device)),
        trainer_(options_, *device_) {}

  void serve(rank::Client& client) {
    if (client.placement().ranks != options_.ranks) {
      throw Error("the training options are for {} ranks, but the job has {}", options_.ranks,
                  client.placement().ranks);
    }
    const ckpt::Layout layout = trainer_.place(client.placement().rank);
    while (const auto start = client.join(layout)) {
      try {
        const Step last = std::max(start->step, Step(options_.max_steps));
        if (start->step < last) {
          train(client, *start, last);
        }
        client.finish(last);
      } catch (const rank::Interrupted&) {
        // The next generation says where to go on from.
      }
    }
  }

 private:
  void train(rank::Client& client, const rank::Start& start, Step last) try {
    const Peers peers(client, *device_);
    peers.communicator().connect([&](const std::string& card) { return client.exchange(card); });
    trainer_.resume(start.state);
    const Trainer::Mark mark = [&](rank::Phase phase) { client.mark(phase); };
    for (Step step = start.step + 1; step <= last; step = step + 1) {
      const double loss = trainer_.compute(step, peers.communicator(), mark);
      const rank::Draft draft = client.acquire(step, step == last);
      trainer_.update(draft);
      client.publish(draft);
      client.end_step(step, loss);
    }
  } catch (const kernels::Disconnected& error) {
    throw rank::Interrupted("{}", error.what());
  }

  const TrainOptions options_;
  const std::unique_ptr<kernels::Device> device_;
  Trainer trainer_;
};

ExitStatus run(const std::string& json) {
  std::optional<Standby> standby;
  std::exception_ptr set_up_failure;
  try {
    standby.emplace(json);
  } catch (const std::exception&) {
    // Only a client can tell the agent why.
    set_up_failure = std::current_exception();
  }
  rank::Client client;
  try {
    if (set_up_failure) {
      std::rethrow_exception(set_up_failure);
    }
    standby->serve(client);
    return ExitStatus::finished;
  } catch (const std::exception& error) {
    client.fail(error);
    return exit_status_of(error);
  }
}

}  // namespace
}  // namespace backstay::train

int main(int argc, char** argv) {
  try {
    if (argc != 2) {
      throw backstay::InputError("this program is started by `backstay train`; run that");
    }
    return static_cast<int>(backstay::train::run(argv[1]));
  } catch (const std::exception& error) {
    backstay::log_error(error.what());
    return static_cast<int>(backstay::exit_status_of(error));
  }
}
