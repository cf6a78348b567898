#include "runtime/report/trace.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/overloaded.h"
#include "runtime/report/event_log.h"
#include "runtime/report/report_json.h"

namespace backstay::report {
namespace {

using Microseconds = std::int64_t;

Microseconds microseconds(Seconds time) {
  return std::llround(time.count() * 1e6);
}

// The tiers' tracks follow these, in order.
enum Track { kSteps = 1, kIncidents, kFirstTier, kTracks = kFirstTier + 4 };

// A JSON array with an element on each line, which grows in place.
class ArrayFile {
 public:
  explicit ArrayFile(std::filesystem::path path) : path_(std::move(path)) {}

  void append(const std::vector<Json>& elements) {
    if (!file_) {
      create_directories(path_.parent_path());
      file_ = open_file(path_, O_RDWR | O_CREAT);
    }
    const off_t end = find_end();
    std::string text;
    for (const Json& element : elements) {
      text += (end == 0 && text.empty() ? "[" : ",") + dump(element, -1);
    }
    replace_tail(file_, end, text + "]", path_.native());
  }

 private:
  // Of the last whole line. The closing bracket follows it, or a line that a crash tore.
  off_t find_end() const {
    auto end = static_cast<off_t>(file_size(file_, path_.native()));
    for (char last = 0; end > 0; --end) {
      checked(pread(file_.get(), &last, 1, end - 1), "read", path_.native());
      if (last == '\n') {
        break;
      }
    }
    return end;
  }

  std::filesystem::path path_;
  Fd file_;
};

class Trace : public Sink {
 public:
  Trace(std::filesystem::path path, std::int64_t save_interval)
      : file_(std::move(path)), save_interval_(save_interval) {}

  void write(const Event& event, double unix_time) override {
    now_ = microseconds(Seconds(unix_time));
    added_.clear();
    if (!has_names_) {
      name_tracks();
    }
    std::visit(Overloaded{
                   [this](const CoordinatorStarted& e) {
                     // An earlier coordinator's slices all end before this.
                     free_from_.fill(now_);
                     note("coordinator started", {{"host", e.host}, {"pid", e.pid}});
                   },
                   [this](const StepDone& e) { add_step(e); },
                   [this](const Committed& e) { add_save(e); },
                   [this](const Fault& e) {
                     note(fmt::format("fault: {}", name_of(e.kind)),
                          {{"culprit", culprit_of(e)}, {"host", e.host}, {"reason", e.reason}});
                   },
                   [this](const Restored& e) { add_restore(e); },
                   [this](const RolledBack& e) { note(describe(e), Json::object()); },
                   [this](const Warning& e) {
                     note("warning", {{"message", e.message}});
                   },
                   [this](const Stopping& e) {
                     note("stopping", {{"reason", e.reason}});
                   },
                   [](const auto&) {},
               },
               event);
    if (!added_.empty()) {
      file_.append(added_);
      has_names_ = true;
    }
  }

 private:
  struct Completion {
    Microseconds time;
    Microseconds snapshot;
  };

  Json& add(const char* type, int track, const std::string& name, Json arguments) {
    return added_.emplace_back(Json{
        {"ph", type}, {"pid", 1}, {"tid", track}, {"name", name}, {"args", std::move(arguments)}});
  }

  void name_tracks() {
    add("M", kSteps, "process_name", {{"name", "backstay"}});
    for (int track = kSteps; track < kTracks; ++track) {
      const std::string name = track >= kFirstTier
                                   ? fmt::format("{} tier", name_of(ckpt::Tier{track - kFirstTier}))
                               : track == kSteps ? "steps"
                                                 : "incidents";
      add("M", track, "thread_name", {{"name", name}});
    }
  }

  void note(const std::string& name, Json arguments) {
    add("i", kIncidents, name, std::move(arguments)).update({{"ts", now_}, {"s", "p"}});
  }

  // Slices of one track may nest but not overlap, so it is cut to the time that the track has free.
  void slice(int track, const std::string& name, Microseconds begin, Microseconds end,
             Json arguments = Json::object()) {
    begin = std::max(begin, free_from_[track]);
    if (end >= begin) {
      add("X", track, name, std::move(arguments)).update({{"ts", begin}, {"dur", end - begin}});
    }
  }

  // Ranks report how long a phase took, and not when. So phases are laid at the step's end.
  void add_step(const StepDone& step) {
    constexpr std::size_t kStepsRemembered = 4096;
    slice(kSteps, "step", now_ - microseconds(step.duration + step.evaluation()), now_,
          {{"step", step.step.value}, {"seconds", step.duration.count()}});
    Microseconds end = now_;
    for (const auto& [name, time] : step.phases) {
      slice(kSteps, name, end - microseconds(time), end);
      end -= microseconds(time);
    }
    free_from_[kSteps] = now_;
    if (step.loss && std::isfinite(*step.loss)) {
      add("C", kSteps, "training", {{"loss", *step.loss}})["ts"] = now_;
    }
    completions_[step.step] = {now_, microseconds(step.snapshot_time)};
    if (completions_.size() > kStepsRemembered) {
      completions_.erase(completions_.begin());
    }
  }

  void add_save(const Committed& commit) {
    const int track = kFirstTier + static_cast<int>(commit.tier);
    const Step before = std::exchange(last_saved_.at(track), commit.step);
    if (save_interval_ > 1 && commit.step.value / save_interval_ <= before.value / save_interval_) {
      return;
    }
    const auto known = completions_.find(commit.step);
    Json arguments = {{"step", commit.step.value}};
    if (commit.times) {
      const Microseconds copied = now_ - microseconds(commit.times->commit);
      const Microseconds began = copied - microseconds(commit.times->copy);
      const Microseconds held =
          known == completions_.end() ? began : std::min(began, known->second.time);
      slice(track, "save", held, now_, arguments);
      slice(track, "hold", held, began);
      slice(track, "copy", began, copied, {{"slowest_node", commit.times->slowest.value}});
      slice(track, "commit", copied, now_);
      free_from_[track] = now_;
    } else if (known != completions_.end()) {
      const auto [end, snapshot] = known->second;
      slice(track, "snapshot", end - snapshot, end, arguments);
      free_from_[track] = std::max(free_from_[track], end);
    }
  }

  void add_restore(const Restored& restored) {
    Json sources = Json::array();
    for (const ckpt::Tier tier : restored.sources) {
      sources.push_back(name_of(tier));
    }
    const Json arguments = {{"step", restored.step.value}, {"sources", sources}};
    if (restored.downtime) {
      slice(kIncidents, "recovery", now_ - microseconds(*restored.downtime), now_, arguments);
    } else {
      note("resumed", arguments);
    }
    free_from_[kIncidents] = now_;
    last_saved_.fill(restored.step);
    completions_.clear();
  }

  ArrayFile file_;
  std::int64_t save_interval_;
  bool has_names_ = false;
  Microseconds now_ = 0;
  std::vector<Json> added_;
  // By track.
  std::array<Microseconds, kTracks> free_from_{};
  std::array<Step, kTracks> last_saved_;
  std::map<Step, Completion> completions_;
};

}  // namespace

std::unique_ptr<Sink> write_trace(std::filesystem::path path, std::int64_t save_interval) {
  return std::make_unique<Trace>(std::move(path), save_interval);
}

}  // namespace backstay::report
