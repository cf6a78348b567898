#include "tests/simulation/loop.h"

#include <algorithm>

namespace backstay::simulation {

bool Loop::is_later(const Event& left, const Event& right) {
  return left.at != right.at ? left.at > right.at : left.order > right.order;
}

void Loop::after(const Process& process, Seconds delay, std::function<void()> work) {
  events_.push_back({now_ + std::max(delay, Seconds()), ++scheduled_, &process, std::move(work)});
  std::ranges::push_heap(events_, [](auto& left, auto& right) { return is_later(left, right); });
}

void Loop::spawn(Task<> task) {
  tasks_.emplace_back(std::move(task)).start();
}

void Loop::step() {
  std::ranges::pop_heap(events_, [](auto& left, auto& right) { return is_later(left, right); });
  Event event = std::move(events_.back());
  events_.pop_back();
  now_ = event.at;
  const Process& process = *event.process;
  if (process.alive && process.host.frozen_until > now_) {
    // Threads wake in any order.
    after(process, process.host.frozen_until - now_ + random.seconds(0, 0.005),
          std::move(event.work));
  } else if (process.alive) {
    event.work();
  }
}

void Loop::print(const Host& host, const std::string& line) const {
  fmt::print("{:9.4f} {:8} {}\n", now_.time_since_epoch().count(), host.name, line);
}

void Bell::ring() {
  if (const auto waiter = std::exchange(waiter_, {})) {
    loop_.after(process_, loop_.random.seconds(0, 0.001), [waiter] { waiter.resume(); });
  }
}

void Worker::post(Task<> task) {
  tasks_.push_back(std::move(task));
  bell_.ring();
}

Task<> Worker::run() {
  while (true) {
    for (; !tasks_.empty(); tasks_.pop_front()) {
      Task<>& task = tasks_.front();
      co_await task;
    }
    co_await bell_;
  }
}

}  // namespace backstay::simulation
