#include "runtime/report/sidecar.h"

#include <unistd.h>

#include <future>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace backstay::report {

void replace_tail(const Fd& file, off_t offset, std::string_view text, std::string_view name) {
  while (!text.empty()) {
    const ssize_t count =
        checked(pwrite(file.get(), text.data(), text.size(), offset), "write", name);
    text.remove_prefix(count);
    offset += count;
  }
  if (std::cmp_greater(file_size(file, name), offset)) {
    checked(ftruncate(file.get(), offset), "shorten", name);
  }
}

struct Sidecar::Load {
  std::string what;
  std::unique_ptr<Sink> sink;
  bool failing = false;
};

Sidecar::Sidecar(std::string what, std::unique_ptr<Sink> sink)
    : load_(std::make_shared<Load>(Load{std::move(what), std::move(sink)})) {}

Sidecar::~Sidecar() {
  const auto caught_up = std::make_shared<std::promise<void>>();
  worker_->post([caught_up] { caught_up->set_value(); });
  if (caught_up->get_future().wait_for(patience_) == std::future_status::ready) {
    return;
  }
  if (patience_ > Seconds()) {
    log_warning(fmt::format("{} may lack the last steps: its storage doesn't answer", load_->what));
  }
  std::thread([worker = std::move(worker_)] {}).detach();
}

void Sidecar::post(const Event& event, double unix_time) {
  if (is_expendable(event, worker_->backlog())) {
    return;
  }
  worker_->post([load = load_, event, unix_time] {
    try {
      load->sink->write(event, unix_time);
      // Other events may have written nothing.
      load->failing = load->failing && !std::holds_alternative<StepDone>(event);
    } catch (const std::exception& error) {
      if (!std::exchange(load->failing, true)) {
        log_warning(fmt::format("{} is losing steps: {}", load->what, error.what()));
      }
    }
  });
}

bool is_expendable(const Event& event, std::size_t backlog) {
  constexpr std::size_t kLongestBacklog = 100'000;
  return backlog > kLongestBacklog &&
         (std::holds_alternative<StepDone>(event) || std::holds_alternative<Committed>(event));
}

}  // namespace backstay::report
