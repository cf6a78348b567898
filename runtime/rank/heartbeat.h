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

// The rank's heartbeat agent: a thread that shows the node agent that this process runs, and that
// hears from it whatever the training thread is doing. It ends the process if the agent goes.
// The methods are for the training thread.
class Heartbeat {
 public:
  // Waits until the agent gives this process a rank.
  Heartbeat();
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
  // Waits for the agent's next message.
  Delivery next();
  // See Client::on_interrupt.
  void on_interrupt(std::function<void()> abort);

 private:
  std::optional<Delivery> listen();
  void run();
  void accept(Delivery delivery);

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
  std::thread thread_;
};

}  // namespace backstay::rank
