#include "runtime/agent/checkup.h"

#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/units.h"
#include "ckpt/disk_queue.h"
#include "runtime/agent/machine.h"

namespace backstay::agent {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kLittleSpace = 1024 * kMiB;

enum class Medium { disk, memory, container, network, fuse };

struct FileSystem {
  std::uint32_t magic;
  const char* name;
  Medium medium;
};

constexpr auto kFileSystems = std::to_array<FileSystem>({
    {EXT4_SUPER_MAGIC, "ext4", Medium::disk},
    {XFS_SUPER_MAGIC, "XFS", Medium::disk},
    {BTRFS_SUPER_MAGIC, "Btrfs", Medium::disk},
    {0x2fc12fc1, "ZFS", Medium::disk},
    {TMPFS_MAGIC, "tmpfs", Medium::memory},
    {RAMFS_MAGIC, "ramfs", Medium::memory},
    {OVERLAYFS_SUPER_MAGIC, "overlayfs", Medium::container},
    {NFS_SUPER_MAGIC, "NFS", Medium::network},
    {V9FS_MAGIC, "9P", Medium::network},
    {0x00c36400, "CephFS", Medium::network},
    {0xff534d42, "SMB", Medium::network},
    {0xfe534d42, "SMB", Medium::network},
    {0x0bd00bd0, "Lustre", Medium::network},
    {0x47504653, "GPFS", Medium::network},
    {0x19830326, "BeeGFS", Medium::network},
    {0x18031977, "WekaFS", Medium::network},
    {0x65735546, "FUSE", Medium::fuse},
});

// Empty if the medium suits the tier.
std::string objection_to(Medium medium, ckpt::Tier tier) {
  const bool is_local = tier == ckpt::Tier::local;
  if (medium == Medium::memory) {
    return "which is memory: checkpoints there take it from training, and go at a reboot";
  }
  if (medium == Medium::container) {
    return "a container's own layer: mount a volume, or checkpoints go with the container";
  }
  if (is_local && medium != Medium::disk) {
    return fmt::format("which {} this node's own disk: give --local-ckpt-dir one that is",
                       medium == Medium::fuse ? "may not be" : "is not");
  }
  return "";
}

Finding check_folder(const fs::path& folder, ckpt::Tier tier) {
  const std::string check = tier == ckpt::Tier::local ? "local folder" : "persistent folder";
  struct statfs found {};
  for (fs::path existing = absolute(folder);
       statfs(existing.c_str(), &found) != 0 && existing.has_relative_path();) {
    existing = existing.parent_path();
  }
  const auto* known =
      std::ranges::find(kFileSystems, static_cast<std::uint32_t>(found.f_type), &FileSystem::magic);
  const FileSystem system =
      known != kFileSystems.end() ? *known : FileSystem{0, "an unknown file system", Medium::disk};
  const std::string place = fmt::format("{} is on {}", folder.parent_path().native(), system.name);
  if (const std::string objection = objection_to(system.medium, tier); !objection.empty()) {
    return {check, Severity::warning, fmt::format("{}, {}", place, objection)};
  }
  const std::uint64_t free = found.f_bavail * found.f_bsize;
  // Buckets have no size.
  const bool is_full = found.f_blocks > 0 && free < kLittleSpace;
  return {check, is_full ? Severity::warning : Severity::ok,
          fmt::format("{}, with {}{} free", place, is_full ? "only " : "", format_bytes(free))};
}

// Only the local tier uses it.
Finding check_io_uring(bool is_needed) {
  if (ckpt::DiskQueue(true).uses_io_uring()) {
    return {"io_uring", Severity::ok, "allowed"};
  }
  return {"io_uring", is_needed ? Severity::warning : Severity::ok,
          "io_uring is refused, by a seccomp profile or by kernel.io_uring_disabled, so local "
          "checkpoints are written one request at a time"};
}

std::optional<std::uint64_t> limit_of(decltype(RLIMIT_AS) resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur != RLIM_INFINITY ? std::optional(limit.rlim_cur) : std::nullopt;
}

void check_limits(const AgentOptions& options, std::vector<Finding>& findings) {
  const std::size_t before = findings.size();
  const auto object = [&](auto resource, const char* flag, const char* consequence) {
    if (const auto limit = limit_of(resource); limit && *limit < options.memory_budget) {
      findings.push_back(
          {"limits", Severity::warning,
           fmt::format("`ulimit {}` is {}, {}", flag, format_bytes(*limit), consequence)});
    }
  };
  object(RLIMIT_AS, "-v", "and every snapshot slot counts against it");
  object(RLIMIT_FSIZE, "-f", "and no rank's state may be larger, in memory or on disk");
  if (std::error_code none; options.uses_gpus && fs::exists("/dev/infiniband", none)) {
    object(RLIMIT_MEMLOCK, "-l", "and NCCL must lock memory to use InfiniBand");
  }
  if (findings.size() == before) {
    findings.push_back({"limits", Severity::ok, "no ulimit is in the way"});
  }
}

}  // namespace

std::vector<Finding> check_quickly(const AgentOptions& options) {
  const bool has_local = !options.local_dir.empty();
  std::vector<Finding> findings{
      {"memory", Severity::ok,
       fmt::format("{} of {} is available, and snapshot slots may take {}",
                   format_bytes(available_memory()), format_bytes(installed_memory()),
                   format_bytes(options.memory_budget))}};
  check_limits(options, findings);
  findings.push_back(check_io_uring(has_local));
  if (has_local) {
    findings.push_back(check_folder(options.local_dir, ckpt::Tier::local));
  }
  if (!ckpt::is_url(options.persistent_dir)) {
    findings.push_back(check_folder(options.persistent_dir, ckpt::Tier::persistent));
  }
  return findings;
}

void warn_of_findings(const AgentOptions& options) {
  for (const Finding& finding : check_quickly(options)) {
    if (finding.severity != Severity::ok) {
      log_warning(fmt::format("on {}, {}", options.host, finding.detail));
    }
  }
}

}  // namespace backstay::agent
