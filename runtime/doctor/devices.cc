#include "runtime/doctor/devices.h"

#include <sys/socket.h>

#include <algorithm>
#include <numeric>

#include "base/process.h"
#include "base/units.h"
#include "runtime/agent/gpu_health.h"
#include "runtime/agent/starter.h"
#include "runtime/doctor/probe_protocol.h"
#include "runtime/doctor/timings.h"
#include "runtime/rank/gpu_index.h"

namespace backstay::doctor {
namespace {

using nlohmann::json;
using Kind = ProbeMessage::Kind;

constexpr Seconds kProbePatience{120};

// This node's ranks.
class Probes {
 public:
  Probes(const DoctorOptions& options, Rank first, int ranks) {
    const std::string& address = options.job.address;
    for (int local = 0; local < options.ranks; ++local) {
      std::array<int, 2> ends{};
      checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "open", "a socket");
      const Fd theirs(ends[1]);
      set_patience(sockets_.emplace_back(ends[0]), kProbePatience);
      const int index = rank::gpu_index({first + local, ranks, local, address});
      processes_.push_back(
          Process::spawn({options.probe, std::to_string(theirs.get()), options.device,
                          std::to_string(index), std::to_string(first.value + local),
                          std::to_string(ranks), address, std::to_string(options.bytes)},
                         agent::default_settings(options.job), theirs));
    }
  }

  // One message from each.
  std::vector<ProbeMessage> listen() {
    std::vector<ProbeMessage> messages;
    const Instant deadline = now() + kProbePatience;
    for (const Fd& socket : sockets_) {
      try {
        set_patience(socket, std::max(Seconds(1), deadline - now()));
        messages.push_back(receive(socket));
      } catch (const Error&) {
        messages.push_back({Kind::error, 0,
                            now() < deadline ? "its process died"
                                             : "no answer in " + format_duration(kProbePatience)});
      }
    }
    return messages;
  }

  // `nodes` has each node's list of cards.
  void deal(const std::vector<json>& nodes) {
    for (const Fd& socket : sockets_) {
      try {
        for (const json& cards : nodes) {
          for (const json& card : cards) {
            send(socket, {Kind::card, 0, card});
          }
        }
      } catch (const Error&) {
        // listen() will say what became of it.
      }
    }
  }

 private:
  std::vector<Fd> sockets_;
  std::vector<Process> processes_;
};

Finding describe_device(const DoctorOptions& options, int index, const ProbeMessage& message) {
  const bool is_gpu = options.device == "cuda";
  const std::string name = fmt::format("{} {}", is_gpu ? "GPU" : "rank", index);
  const char* check = is_gpu ? "gpu" : "cpu";
  if (message.kind == Kind::error) {
    return {check, Severity::failed, fmt::format("{}: {}", name, message.text)};
  }
  return {check, Severity::ok,
          is_gpu ? fmt::format("{} agrees with the CPU, and does {:.3g} TFLOP/s in bf16", name,
                               message.rate / 1e12)
                 : fmt::format("{} does {:.0f} GFLOP/s in fp32", name, message.rate / 1e9),
          message.rate};
}

Finding ask_nvml() try {
  const std::vector<std::string> faults = agent::present_gpu_faults();
  return faults.empty() ? Finding{"nvml", Severity::ok, "no GPU reports a fatal error"}
                        : Finding{"nvml", Severity::failed, faults.front()};
} catch (const Error& error) {
  return {"nvml", Severity::warning,
          fmt::format("a job wouldn't hear of its GPUs' errors: {}", error.what())};
}

Finding all_reduce(const DoctorOptions& options, Meeting& meeting, Probes& probes, int ranks) {
  while (true) {
    const std::vector<ProbeMessage> messages = probes.listen();
    json cards = json::array();
    for (const ProbeMessage& message : messages) {
      if (message.kind == Kind::card) {
        cards.push_back(message.text);
      }
    }
    const std::vector<json> all = meeting.all_gather(cards);
    if (std::transform_reduce(all.begin(), all.end(), 0, std::plus(),
                              [](const json& each) { return std::ssize(each); }) == ranks) {
      probes.deal(all);
      continue;
    }
    const auto failure = std::ranges::find(messages, Kind::error, &ProbeMessage::kind);
    if (failure != messages.end()) {
      return {"all-reduce", Severity::failed, failure->text};
    }
    if (!cards.empty()) {
      return {"all-reduce", Severity::warning, "not run, since another rank failed"};
    }
    const double rate = std::ranges::min(messages, {}, &ProbeMessage::rate).rate;
    return {"all-reduce", Severity::ok,
            fmt::format("{} for {} among {}, with exact sums", format_rate(rate),
                        format_bytes(options.bytes), format_count(ranks, "rank")),
            rate};
  }
}

}  // namespace

std::vector<Finding> examine_devices(const DoctorOptions& options, Meeting& meeting) {
  const bool has_gpus = options.device == "cuda";
  const std::vector<json> nodes = meeting.all_gather({has_gpus ? options.ranks : 0, options.ranks});
  int most_gpus = 0;
  int first = 0;
  int ranks = 0;
  for (int node = 0; node < meeting.size(); ++node) {
    most_gpus = std::max<int>(most_gpus, nodes[node].at(0));
    first = node == meeting.index() ? ranks : first;
    ranks += nodes[node].at(1).get<int>();
  }

  std::vector<Finding> findings;
  if (const int gpus = has_gpus ? options.ranks : 0; gpus < most_gpus) {
    findings.push_back({"gpu", Severity::failed,
                        fmt::format("it has {}, where another node has {}",
                                    format_count(gpus, "GPU"), most_gpus)});
  }
  if (has_gpus) {
    findings.push_back(ask_nvml());
  }
  Probes probes(options, Rank(first), ranks);
  for (int index = 0; const ProbeMessage& message : probes.listen()) {
    findings.push_back(describe_device(options, index++, message));
  }
  const bool is_sound = std::ranges::count(findings, Severity::failed, &Finding::severity) == 0;
  const std::vector<json> sound = meeting.all_gather(is_sound);
  findings.push_back(
      std::ranges::count(sound, json(false)) == 0
          ? all_reduce(options, meeting, probes, ranks)
          : Finding{"all-reduce", Severity::warning, "not run, since a device failed"});
  return findings;
}

}  // namespace backstay::doctor
