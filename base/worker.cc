#include "base/worker.h"

#include <future>
#include <memory>
#include <utility>

namespace backstay {

Worker::Worker() : thread_([this] { run(); }) {}

Worker::~Worker() {
  post([this] { closing_ = true; });
  thread_.join();
}

void Worker::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_one();
}

void Worker::drain() {
  const auto reached = std::make_shared<std::promise<void>>();
  post([reached] { reached->set_value(); });
  reached->get_future().wait();
}

std::size_t Worker::backlog() const {
  const std::scoped_lock lock(mutex_);
  return tasks_.size();
}

void Worker::run() {
  while (!closing_) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !tasks_.empty(); });
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace backstay
