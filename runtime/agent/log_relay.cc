#include "runtime/agent/log_relay.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/log.h"

namespace backstay::agent {
namespace {

namespace fs = std::filesystem;

constexpr std::array kStreamNames{"stdout", "stderr"};
constexpr int kTickMilliseconds = 100;
// A longer one is shown in parts.
constexpr std::size_t kLongestLine = 64 * kKiB;

bool is_chosen(const StreamChoice& choice, int local_rank, int stream) {
  const auto found = choice.contains(local_rank) ? choice.find(local_rank) : choice.find(-1);
  return found != choice.end() && (found->second & (1 << stream)) != 0;
}

std::string substitute(std::string text, const std::string& name, const std::string& value) {
  for (const std::string& mark : {"${" + name + "}", "$" + name}) {
    for (auto at = text.find(mark); at != std::string::npos;
         at = text.find(mark, at + value.size())) {
      text.replace(at, mark.size(), value);
    }
  }
  return text;
}

// A file that is opened at its first write. One that fails says so once, and the rank runs on.
class LogFile {
 public:
  explicit LogFile(fs::path path) : path_(std::move(path)) {}

  void write(std::string_view text) try {
    if (!failed_ && !file_) {
      fs::create_directories(path_.parent_path());
      file_ = open_file(path_, O_WRONLY | O_CREAT | O_APPEND);
    }
    if (!failed_) {
      write_all(file_, bytes_of(text), path_.native());
    }
  } catch (const std::exception& error) {
    failed_ = true;
    log_warning(fmt::format("a rank's output is no longer logged: {}", error.what()));
  }

 private:
  fs::path path_;
  Fd file_;
  bool failed_ = false;
};

// Where one stream of one rank goes.
struct Route {
  LogFile own;
  // Null if it isn't shown.
  std::FILE* console;
  std::string prefix;
  std::vector<std::string> filters;
  LogFile filtered;

  void show(std::string_view text) {
    const std::string line = fmt::format("{}{}\n", prefix, text);
    std::fwrite(line.data(), 1, line.size(), console);
    std::fflush(console);
    if (std::ranges::any_of(filters,
                            [&](const auto& each) { return text.find(each) != text.npos; })) {
      filtered.write(line);
    }
  }
};

void relay(const Fd& pipe, Route route, const std::stop_token& stop) {
  route.own.write("");
  std::array<char, kLongestLine> buffer;
  std::string unshown;
  // After a stop, at most what a pipe holds: a descendant that has escaped may write for ever.
  for (int last_reads = 16; last_reads > 0; last_reads -= stop.stop_requested() ? 1 : 0) {
    pollfd readable{pipe.get(), POLLIN, 0};
    if (poll(&readable, 1, stop.stop_requested() ? 0 : kTickMilliseconds) <= 0) {
      continue;
    }
    const auto count = read(pipe.get(), buffer.data(), buffer.size());
    if (count <= 0) {
      break;
    }
    route.own.write({buffer.data(), buffer.data() + count});
    unshown.append(buffer.data(), route.console != nullptr ? count : 0);
    std::string_view rest = unshown;
    for (auto end = rest.find('\n'); end != rest.npos || rest.size() > kLongestLine;
         end = rest.find('\n')) {
      route.show(rest.substr(0, end));
      rest = end == rest.npos ? "" : rest.substr(end + 1);
    }
    unshown = rest;
  }
  if (!unshown.empty()) {
    route.show(unshown);
  }
}

}  // namespace

Outputs LogRelay::open(const fs::path& attempt, Rank rank, int local_rank) {
  threads_.remove_if([](const std::future<void>& thread) {
    return thread.wait_for(Seconds()) == std::future_status::ready;
  });
  const fs::path folder = attempt / std::to_string(rank.value);
  // For the rank's error file.
  threads_.push_back(std::async(std::launch::async, [folder] { fs::create_directories(folder); }));
  std::string prefix = substitute(logs_.prefix, "role_name", role_);
  prefix = substitute(prefix, "local_rank", std::to_string(local_rank));
  prefix = substitute(prefix, "rank", std::to_string(rank.value));
  const bool shown = logs_.shown.empty() || logs_.shown.contains(local_rank);
  Outputs outputs;
  for (int stream = 0; stream < 2; ++stream) {
    const bool teed = is_chosen(logs_.tee, local_rank, stream);
    if (!teed && !is_chosen(logs_.redirects, local_rank, stream)) {
      outputs[stream] = shown ? Fd() : open_file("/dev/null", O_WRONLY);
      continue;
    }
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC), "open", "a pipe for a rank's output");
    outputs[stream] = Fd(ends[1]);
    std::FILE* const console = stream == 0 ? stdout : stderr;
    Route route{LogFile(folder / fmt::format("{}.log", kStreamNames[stream])),
                teed && shown ? console : nullptr, prefix, logs_.duplicated[stream],
                LogFile(attempt / fmt::format("filtered_{}.log", kStreamNames[stream]))};
    threads_.push_back(
        std::async(std::launch::async, relay, Fd(ends[0]), std::move(route), stop_.get_token()));
  }
  return outputs;
}

}  // namespace backstay::agent
