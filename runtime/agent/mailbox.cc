#include "runtime/agent/mailbox.h"

#include <sys/eventfd.h>

#include <utility>

#include "base/error.h"

namespace backstay::agent {

Mailbox::Mailbox() : bell_(checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "open", "an eventfd")) {}

void Mailbox::post(std::function<void()> task) {
  {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  eventfd_write(bell_.get(), 1);
}

void Mailbox::deliver() {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (const auto& task : tasks) {
    task();
  }
}

}  // namespace backstay::agent
