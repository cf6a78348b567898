#include "kernels/cpu/queue.h"

#include <omp.h>

#include <atomic>
#include <limits>

#include "base/worker.h"

namespace backstay::kernels::cpu {
namespace {

// Orders the queueing of work against the ends of communicators.
using Moment = std::uint64_t;

Moment now() {
  static std::atomic<Moment> last = 0;
  return ++last;
}

}  // namespace

// A communicator's life, as seen by queued work that may outlast it.
class Tenure {
 public:
  explicit Tenure(std::function<void()> abort) : abort_(std::move(abort)) {}

  bool lasted_until(Moment moment) const { return moment < end_; }

  void run(const std::function<void()>& work) {
    const std::scoped_lock lock(running_);
    if (!lasted_until(now())) {
      throw Disconnected("the collectives were aborted");
    }
    work();
  }

  void abort() {
    const std::scoped_lock lock(running_);
    if (lasted_until(now())) {
      abort_();
    }
  }

  void end() {
    const std::scoped_lock lock(running_);
    end_ = now();
  }

 private:
  const std::function<void()> abort_;
  std::mutex running_;
  std::atomic<Moment> end_ = std::numeric_limits<Moment>::max();
};

namespace {

bool concerns(const Failure& failure, Moment asked) {
  return failure.error && (!failure.source || failure.source->lasted_until(asked));
}

class Queue final : public Stream {
 public:
  explicit Queue(std::unique_ptr<Stream> runner) : runner_(std::move(runner)) {
    // A second team of threads would take the cores of the work that this runs beside.
    thread_.post([] { omp_set_num_threads(1); });
  }

  void run(const Operator& op) override {
    post([this, op] { runner_->run(op); });
  }
  void upload(Bytes from, void* to) override {
    post([=, this] { runner_->upload(from, to); });
  }
  void download(const void* from, MutableBytes to) override {
    post([=, this] { runner_->download(from, to); });
  }

  void record(Event& event) override {
    const auto reached = std::make_shared<std::promise<Failure>>();
    static_cast<QueueEvent&>(event).set_mark(reached->get_future());
    thread_.post([this, reached] { reached->set_value(failure_); });
  }

  void wait(const Event& event) override {
    if (const auto mark = static_cast<const QueueEvent&>(event).mark(); mark.valid()) {
      thread_.post([this, mark, asked = now()] {
        if (concerns(mark.get(), asked) && !concerns(failure_, asked)) {
          failure_ = mark.get();
        }
      });
    }
  }

  void synchronize() override {
    thread_.drain();
    failure_.report();
  }

  // Returns what is ready once the work has run or been skipped.
  std::shared_future<void> post_turn(std::shared_ptr<Tenure> tenure,
                                     std::shared_future<void> previous,
                                     std::function<void()> work) {
    const auto done = std::make_shared<std::promise<void>>();
    std::shared_future<void> future = done->get_future();
    thread_.post([this, tenure = std::move(tenure), previous = std::move(previous),
                  work = std::move(work), done, asked = now()] {
      if (previous.valid()) {
        previous.wait();
      }
      const auto turn = [&] { tenure->run(work); };
      if (!attempt(asked, turn, tenure)) {
        tenure->abort();
      }
      done->set_value();
    });
    return future;
  }

 private:
  void post(std::function<void()> work) {
    thread_.post([this, work = std::move(work), asked = now()] { attempt(asked, work, nullptr); });
  }

  bool attempt(Moment asked, const std::function<void()>& work,
               const std::shared_ptr<Tenure>& source) {
    if (concerns(failure_, asked)) {
      return false;
    }
    try {
      work();
      return true;
    } catch (const std::exception&) {
      failure_ = {std::current_exception(), source};
      return false;
    }
  }

  const std::unique_ptr<Stream> runner_;
  // The thread's own, while it has work.
  Failure failure_;
  Worker thread_;
};

}  // namespace

void Failure::report() const {
  if (concerns(*this, now())) {
    std::rethrow_exception(error);
  }
}

bool QueueEvent::reached() const {
  const auto last = mark();
  return !last.valid() || last.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void QueueEvent::synchronize() const {
  if (const auto last = mark(); last.valid()) {
    last.get().report();
  }
}

std::shared_future<Failure> QueueEvent::mark() const {
  const std::scoped_lock lock(mutex_);
  return mark_;
}

void QueueEvent::set_mark(std::shared_future<Failure> mark) {
  const std::scoped_lock lock(mutex_);
  mark_ = std::move(mark);
}

std::unique_ptr<Stream> create_queue(std::unique_ptr<Stream> runner) {
  return std::make_unique<Queue>(std::move(runner));
}

Turns::Turns(std::function<void()> abort) : tenure_(std::make_shared<Tenure>(std::move(abort))) {}

Turns::~Turns() {
  tenure_->end();
}

void Turns::submit(Stream& stream, std::function<void()> work) {
  if (auto* const queue = dynamic_cast<Queue*>(&stream)) {
    last_ = queue->post_turn(tenure_, last_, std::move(work));
    return;
  }
  stream.synchronize();
  if (last_.valid()) {
    last_.wait();
  }
  work();
}

}  // namespace backstay::kernels::cpu
