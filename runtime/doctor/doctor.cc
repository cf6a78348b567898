#include "runtime/doctor/doctor.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "base/fd.h"
#include "ckpt/posix_store.h"
#include "runtime/agent/preflight.h"
#include "runtime/doctor/devices.h"
#include "runtime/doctor/summary.h"
#include "runtime/doctor/timings.h"

namespace backstay::doctor {
namespace {

namespace fs = std::filesystem;

using nlohmann::json;

// A folder of the doctors' own beside one of the job's. When this goes, so do that folder and the
// parents that were made for it, if they are empty.
class Scratch {
 public:
  Scratch(const fs::path& jobs, const char* tier)
      : path_(jobs.parent_path() / fmt::format(".doctor-{}-{}", tier, jobs.filename().native())) {
    if (jobs.empty() || ckpt::is_url(jobs)) {
      return;
    }
    fs::path folder = absolute(path_);
    std::error_code ignored;
    do {
      made_.push_back(folder);
      folder = folder.parent_path();
    } while (!exists(folder, ignored) && folder.has_relative_path());
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    for (const fs::path& folder : made_) {
      rmdir(folder.c_str());
    }
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::vector<fs::path> made_;
};

// Removes what killed doctors have left, too.
void clear(ckpt::Store& store) try {
  for (const std::string& name : store.list("office")) {
    store.remove("office/" + name);
  }
  store.remove("office/");
  for (const std::string& name : store.list("")) {
    store.remove(name);
  }
} catch (const Error&) {
  // The timing of this store has said what is wrong with it.
}

// One node's part. Every timing runs on all nodes at once, as in a job.
class Examination {
 public:
  Examination(const DoctorOptions& options, Meeting& meeting)
      : options_(options),
        job_(options.job),
        meeting_(meeting),
        sample_(options.bytes),
        findings_(agent::check_quickly(job_)) {}

  std::vector<Finding> run(const fs::path& local, const fs::path& persistent, ckpt::Store& store) {
    const std::string key = fmt::format("sample-{}", meeting_.index());
    attempt("snapshot", [&] { return sample_.time_copy(); });
    std::optional<ckpt::PosixStore> disk;
    if (!job_.local_dir.empty()) {
      disk.emplace(local, ckpt::PosixStore::Access::direct);
    }
    const std::string mark = fmt::format("mark-{:08x}", std::random_device()());
    attempt("local disk", [&] {
      return disk ? time_disk(*disk, key, mark)
                  : Finding{.detail = "not checked, with no --local-ckpt-dir"};
    });
    const std::vector<json> marks = meeting_.all_gather(mark);
    if (disk) {
      look_for_other_hosts(*disk, marks);
    }
    attempt("persistent store", [&] {
      agent::check_writable(persistent, job_);
      return sample_.time_store(store, key, false);
    });
    if (disk) {
      clear(*disk);
    }
    time_link();
    std::ranges::move(examine_devices(options_, meeting_), std::back_inserter(findings_));
    return findings_;
  }

 private:
  // Begins once every node is ready to.
  template <class Check>
  void attempt(const char* name, Check check) {
    meeting_.all_gather({});
    try {
      findings_.push_back(check());
      findings_.back().check = name;
    } catch (const Error& error) {
      findings_.push_back({name, Severity::failed, error.what()});
    }
  }

  Finding time_disk(ckpt::Store& disk, const std::string& key, const std::string& mark) {
    disk.put(mark, {});
    const bool is_direct =
        fcntl(open_file(disk.describe(mark), O_RDONLY).get(), F_SETFL, O_DIRECT) == 0;
    Finding finding = sample_.time_store(disk, key, is_direct);
    finding.detail += is_direct ? ", with O_DIRECT" : ", without O_DIRECT, which it refuses";
    return finding;
  }

  // A file system's type doesn't tell all: a host's folder may come into a container from anywhere.
  void look_for_other_hosts(ckpt::Store& disk, const std::vector<json>& marks) {
    for (int node = 0; node < meeting_.size(); ++node) {
      const std::string& host = meeting_.hosts()[node];
      if (host != job_.host && access(disk.describe(marks[node]).c_str(), F_OK) == 0) {
        findings_.push_back({"local folder", Severity::warning,
                             fmt::format("{} is shared with {}, so it is not this node's own disk",
                                         job_.local_dir.parent_path().native(), host)});
        return;
      }
    }
  }

  // Each node takes a replica from the next.
  void time_link() {
    const auto server = sample_.serve(job_.address, meeting_.secret());
    const std::vector<json> servers = meeting_.all_gather(server->endpoint().text());
    const int next = (meeting_.index() + 1) % meeting_.size();
    attempt("link", [&] {
      return sample_.time_link(Endpoint::parse(servers[next].get<std::string>()),
                               {meeting_.secret(), job_.replication.streams},
                               next == meeting_.index() ? "itself" : meeting_.hosts()[next]);
    });
    meeting_.all_gather({});
  }

  const DoctorOptions& options_;
  const agent::AgentOptions& job_;
  Meeting& meeting_;
  Sample sample_;
  std::vector<Finding> findings_;
};

Finding count_nodes(const DoctorOptions& options, const Meeting& meeting) {
  if (meeting.size() == options.nodes) {
    return {"nodes", Severity::ok,
            fmt::format("all {} see one persistent folder, and reach this node", options.nodes)};
  }
  return {"nodes", Severity::failed,
          fmt::format("only {} of {} met within --join-timeout: {}", meeting.size(), options.nodes,
                      meeting.obstacle().empty()
                          ? "the others didn't start, or see another persistent folder"
                          : meeting.obstacle())};
}

// Every node's, for number 0.
std::vector<HostFinding> gather(Meeting& meeting, const std::vector<Finding>& own) {
  json sent = json::array();
  for (const Finding& finding : own) {
    sent.push_back({finding.check, finding.severity, finding.detail, finding.rate});
  }
  std::vector<HostFinding> findings;
  for (int node = 0; const json& received : meeting.gather(sent)) {
    for (const json& each : received) {
      findings.push_back({{each.at(0), each.at(1), each.at(2), each.at(3)}, meeting.hosts()[node]});
    }
    ++node;
  }
  return findings;
}

}  // namespace

ExitStatus examine(const DoctorOptions& options) {
  const Scratch local(options.job.local_dir, "local");
  const Scratch persistent(options.job.persistent_dir, "persistent");
  const auto store = ckpt::open_store(persistent.path(), options.job.storage_timeout);
  Meeting meeting(options, *store,
                  options.nodes > 1 ? coordinator::Office(*store).secret()
                                    : ckpt::Secret(ckpt::Secret::generate()));
  std::vector<Finding> own =
      Examination(options, meeting).run(local.path(), persistent.path(), *store);
  if (options.nodes > 1 && meeting.index() == 0) {
    own.insert(own.begin(), count_nodes(options, meeting));
  }
  std::vector<HostFinding> findings = gather(meeting, own);
  if (meeting.index() == 0) {
    clear(*store);
    mark_laggards(findings);
    fmt::print("{}", (options.json ? summary_as_json : summary_as_text)(findings, meeting.size()));
    std::fflush(stdout);
  }
  const bool failed = std::ranges::count(findings, Severity::failed, &HostFinding::severity) > 0;
  return meeting.broadcast(failed).get<bool>() ? ExitStatus::failed : ExitStatus::finished;
}

}  // namespace backstay::doctor
