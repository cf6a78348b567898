#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "base/mapping.h"
#include "runtime/rank/channel.h"

namespace backstay::rank {

// The socket to the agent that started this process. Throws InputError if none did.
Fd inherited_socket();

// The rank's heartbeat agent: a thread that shows the node agent that this process runs, and that
// hears from it whatever the training thread is doing. It ends the process if the agent goes.
// The methods are for the training thread.
class Heartbeat {
 public:
  // Waits until the agent gives this process a rank.
  explicit Heartbeat(Fd socket);
  ~Heartbeat();

  const Placement& placement() const { return placement_; }
  Pulse& pulse() const { return *reinterpret_cast<Pulse*>(pulse_.bytes().data()); }
  // True from an Interrupt until the next Resume.
  bool interrupted() const { return interrupted_.load(std::memory_order_relaxed); }

  // Each is given once.
  Affliction take_affliction() {
    const bool none = affliction_.load(std::memory_order_relaxed) == Affliction::none;
    return none ? Affliction::none : affliction_.exchange(Affliction::none);
  }

  void send(const Message& message);
  // Waits for the agent's next message. Throws Dismissed.
  Delivery next();
  // See Client::on_interrupt.
  void on_interrupt(std::function<void()> abort);
  void on_stack(std::function<std::string()> describe);
  void await_dismissal(Seconds patience);

 private:
  std::optional<Delivery> listen();
  void run();
  void accept(Delivery delivery);
  std::string stack();

  Channel channel_;
  Placement placement_;
  Mapping pulse_;
  std::atomic<bool> interrupted_ = false;
  std::atomic<bool> closing_ = false;
  std::atomic<Affliction> affliction_ = Affliction::none;
  const pthread_t training_thread_ = pthread_self();
  std::mutex sending_;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Delivery> inbox_;
  std::function<void()> abort_;
  std::function<std::string()> describe_stack_;
  std::optional<Dismiss> dismissal_;
  std::thread thread_;
};

}  // namespace backstay::rank
