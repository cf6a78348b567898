#include "runtime/report/tensorboard.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/checksum.h"
#include "base/error.h"
#include "base/socket.h"
#include "proto/tensorboard.pb.h"
#include "runtime/report/event_log.h"

namespace backstay::report {
namespace {

namespace board = proto::tensorboard;

constexpr std::string_view kPrefix = "events.out.tfevents.";

// A TFRecord: its length and then its bytes, each followed by a masked CRC-32C.
std::string record_of(board::Event event, Step step, double unix_time) {
  static_assert(std::endian::native == std::endian::little);
  const auto raw = [](auto number) {
    return std::string(reinterpret_cast<const char*>(&number), sizeof number);
  };
  const auto sealed = [&](const std::string& bytes) {
    return bytes + raw(std::uint32_t{std::rotr(checksum(bytes_of(bytes)), 15) + 0xA282EAD8U});
  };
  event.set_step(step.value);
  event.set_wall_time(unix_time);
  const std::string bytes = event.SerializeAsString();
  return sealed(raw(std::uint64_t{bytes.size()})) + sealed(bytes);
}

// Readers take a folder's files in order of name, and this host's clock may be behind the last's.
std::filesystem::path next_file(const std::filesystem::path& folder, double unix_time) {
  auto stamp = static_cast<std::int64_t>(unix_time);
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (std::uint32_t other = 0; name.starts_with(kPrefix)) {
      std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), other);
      stamp = std::max(stamp, std::int64_t{other} + 1);
    }
  }
  return folder / fmt::format("{}{:010}.{}.{}", kPrefix, stamp, host_name(), getpid());
}

class EventFile : public Sink {
 public:
  EventFile(std::filesystem::path folder, std::int64_t tokens_per_step)
      : folder_(std::move(folder)), tokens_per_step_(tokens_per_step) {}

  void write(const Event& event, double unix_time) override {
    if (const auto* restored = std::get_if<Restored>(&event)) {
      start_at(restored->step + 1, unix_time);
    } else if (const auto* step = std::get_if<StepDone>(&event)) {
      if (!next_ || step->step < *next_) {
        start_at(step->step, unix_time);
      }
      append(record_of(summary_of(*step), step->step, unix_time), unix_time);
      next_ = step->step + 1;
    }
  }

 private:
  void start_at(Step step, double unix_time) {
    board::Event start;
    start.mutable_session_log()->set_status(board::SessionLog::START);
    append(record_of(start, step, unix_time), unix_time);
    next_ = step;
  }

  board::Event summary_of(const StepDone& step) const {
    std::map<std::string, double> scalars{{"step_seconds", step.duration.count()},
                                          {"snapshot_seconds", step.snapshot_time.count()}};
    if (step.loss) {
      scalars["loss"] = *step.loss;
    }
    if (tokens_per_step_ > 0 && step.duration > Seconds()) {
      scalars["tokens_per_second"] = tokens_per_step_ / step.duration.count();
    }
    for (const auto& [name, time] : step.phases) {
      scalars["phase_seconds/" + as_utf8(name)] = time.count();
    }
    for (const auto& [name, value] : step.values) {
      scalars[as_utf8(name)] = value;
    }
    board::Event event;
    for (const auto& [name, number] : scalars) {
      board::Summary::Value& value = *event.mutable_summary()->add_value();
      value.set_tag(name);
      value.set_simple_value(static_cast<float>(number));
    }
    return event;
  }

  void append(std::string records, double unix_time) {
    if (!file_) {
      create_directories(folder_);
      path_ = next_file(folder_, unix_time);
      file_ = open_file(path_, O_WRONLY | O_CREAT | O_EXCL);
    }
    if (size_ == 0) {
      board::Event version;
      version.set_file_version("brain.Event:2");
      records.insert(0, record_of(version, Step(0), unix_time));
    }
    replace_tail(file_, size_, records, path_.native());
    size_ += std::ssize(records);
  }

  std::filesystem::path folder_;
  std::int64_t tokens_per_step_;
  std::filesystem::path path_;
  Fd file_;
  // Of its whole records.
  off_t size_ = 0;
  // Readers have no value for this step or a later one.
  std::optional<Step> next_;
};

}  // namespace

std::unique_ptr<Sink> write_tensorboard(std::filesystem::path folder,
                                        std::int64_t tokens_per_step) {
  return std::make_unique<EventFile>(std::move(folder), tokens_per_step);
}

}  // namespace backstay::report
