#include "runtime/coordinator/office.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <thread>

#include "base/checksum.h"
#include "base/error.h"
#include "ckpt/catalog.h"
#include "ckpt/wire.h"
#include "runtime/coordinator/interval.h"

namespace backstay::coordinator {
namespace {

constexpr const char* kFolder = "office";
constexpr const char* kSecretName = "secret.pem";
constexpr const char* kSecretKey = "office/secret.pem";
constexpr const char* kCommittedName = "committed";
constexpr const char* kResigned = "resigned";
constexpr std::string_view kEpochPrefix = "epoch-";
constexpr std::string_view kInjectedPrefix = "injected-";
constexpr std::string_view kRollbackPrefix = "rollback-";
constexpr const char* kDonePrefix = "done-";
constexpr std::size_t kLargestRollback = 64 * kMiB;
constexpr std::int64_t kGenerationsPerEpoch = 1'000'000;
// Old records stay a while, so that an agent that looked long ago can't create one of them anew.
constexpr std::int64_t kEpochsKept = 16;
constexpr std::size_t kLargestRecord = 64 * kKiB;

std::string epoch_key(std::int64_t number) {
  return fmt::format("{}/{}{:08}", kFolder, kEpochPrefix, number);
}

std::string renewal_key(std::int64_t number) {
  return fmt::format("{}/renewal-{:08}", kFolder, number);
}

std::string committed_key() {
  return fmt::format("{}/{}", kFolder, kCommittedName);
}

Generation generation_by_clock() {
  return Generation(static_cast<std::int64_t>(unix_seconds() * kGenerationsPerEpoch));
}

// Tells apart machines, their boots, and their network namespaces.
std::string this_machine() {
  std::string boot = read_file("/proc/sys/kernel/random/boot_id");
  std::erase(boot, '\n');
  std::error_code ignored;
  return boot + std::filesystem::read_symlink("/proc/self/ns/net", ignored).native();
}

std::optional<Epoch> parse_epoch(std::int64_t number, const std::string& record) {
  Epoch epoch{number};
  std::istringstream fields(record);
  fields >> epoch.base.value >> epoch.address.host >> epoch.address.port >> epoch.machine;
  return fields && record.ends_with('\n') ? std::optional(epoch) : std::nullopt;
}

// A record ends in its checksum, as eight hex digits.
std::string seal_of(std::string_view record) {
  return fmt::format("{:08x}", checksum(bytes_of(record)));
}

std::optional<proto::Rollback> parse_rollback(const std::string& sealed) {
  const std::string record =
      sealed.substr(0, sealed.size() - std::min<std::size_t>(8, sealed.size()));
  proto::Rollback rollback;
  const bool intact = record + seal_of(record) == sealed && rollback.ParseFromString(record);
  return intact && rollback.amendments_size() > 0 ? std::optional(rollback) : std::nullopt;
}

}  // namespace

bool Epoch::reachable_from_here() const {
  return !is_loopback(address.host) || machine == this_machine();
}

bool Office::Lease::vacant() const {
  return epoch == 0 || renewal == kResigned;
}

ckpt::Secret Office::secret(bool may_make) {
  if (const char* pem = std::getenv("BACKSTAY_SECRET")) {
    try {
      return ckpt::Secret(pem);
    } catch (const Error& error) {
      throw InputError("BACKSTAY_SECRET must hold a key and its certificate, in PEM: {}",
                       error.what());
    }
  }
  if (may_make) {
    store_.create_exclusively(kSecretKey, bytes_of(ckpt::Secret::generate()));
  } else if (!store_.contains(kFolder, kSecretName)) {
    throw InputError("{} has no secret, so give the job's in BACKSTAY_SECRET",
                     store_.describe(kFolder));
  }
  // Another node may be writing it at this moment.
  for (const Instant deadline = now() + kLeaseLapse;;) {
    try {
      return ckpt::Secret(store_.get(kSecretKey, kLargestRecord));
    } catch (const Error& error) {
      if (now() > deadline) {
        throw Error("the job's secret in {} is unusable: {}. Remove it while the job is stopped",
                    store_.describe(kSecretKey), error.what());
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

Office::Lease Office::look() {
  const std::int64_t number = latest_epoch();
  return {number, parse_epoch(number, read_or_empty(epoch_key(number))),
          read_or_empty(renewal_key(number))};
}

std::optional<Epoch> Office::take(const Lease& seen, const Endpoint& address) {
  // By the clock too, so that a job whose persistent folder was wiped never reuses a generation
  // that local disks still have.
  const Generation by_clock = generation_by_clock();
  const Generation after_last = seen.holder ? seen.holder->base + kGenerationsPerEpoch : by_clock;
  const Epoch epoch{seen.epoch + 1, std::max(by_clock, after_last), address, this_machine(),
                    !seen.vacant()};
  const std::string record =
      fmt::format("{} {} {} {}\n", epoch.base, address.host, address.port, epoch.machine);
  if (!store_.create_exclusively(epoch_key(epoch.number), bytes_of(record)) || !is_held_by(epoch)) {
    return std::nullopt;
  }
  store_.remove(renewal_key(seen.epoch));
  if (epoch.number > kEpochsKept) {
    store_.remove(epoch_key(epoch.number - kEpochsKept));
  }
  return epoch;
}

bool Office::is_held_by(const Epoch& epoch) {
  return latest_epoch() <= epoch.number;
}

void Office::renew(const Epoch& epoch) {
  store_.put(renewal_key(epoch.number), bytes_of(fmt::format("{}\n", unix_seconds())));
}

void Office::resign(const Epoch& epoch) {
  store_.put(renewal_key(epoch.number), bytes_of(kResigned));
}

bool Office::has_committed() {
  return store_.contains(kFolder, kCommittedName);
}

void Office::mark_committed() {
  store_.put(committed_key(), {});
}

Generation Office::begin_import() {
  const Generation generation = generation_by_clock();
  store_.put(committed_key(), bytes_of(std::to_string(generation.value)));
  return generation;
}

void Office::cancel_import() {
  store_.remove(committed_key());
}

Generation Office::imported() {
  return Generation(std::strtoll(read_or_empty(committed_key()).c_str(), nullptr, 10));
}

std::set<std::string> Office::injected() {
  std::set<std::string> names;
  for (const std::string& name : store_.list(kFolder)) {
    if (name.starts_with(kInjectedPrefix)) {
      names.insert(name.substr(kInjectedPrefix.size()));
    }
  }
  return names;
}

void Office::mark_injected(const std::string& name) {
  store_.put(fmt::format("{}/{}{}", kFolder, kInjectedPrefix, name), {});
}

History Office::history() {
  History history;
  for (const std::string& name : store_.list(kFolder)) {
    const std::string key = fmt::format("{}/{}", kFolder, name);
    if (!name.starts_with(kRollbackPrefix)) {
      continue;
    }
    if (auto rollback = parse_rollback(store_.get(key, kLargestRollback))) {
      history.add(std::move(*rollback));
    } else if (store_.contains(kFolder, kDonePrefix + name)) {
      throw InputError("{} is damaged, and the job's history depends on it. Bring the file back",
                       store_.describe(key));
    }
  }
  return history;
}

// The second file tells a record that was damaged later from one whose writing was cut short.
void Office::record(const RecordRollback& order) {
  const std::vector<ckpt::Entry> entries = ckpt::list_checkpoints(store_);
  const auto is_target = [&](const ckpt::Entry& entry) {
    return entry.id == order.target && entry.head;
  };
  if (order.target && std::ranges::none_of(entries, is_target)) {
    throw InputError("the checkpoint of step {} has just been pruned", order.target->step);
  }
  const ckpt::Lineage line = ckpt::from_proto(order.rollback.lineage());
  for (const ckpt::Entry& entry : entries) {
    if (order.pin_abandoned && entry.head && !line.contains(entry.id)) {
      ckpt::set_pinned(store_, entry.id, true);
    }
  }
  const std::string name = fmt::format("{}{:020}", kRollbackPrefix, line.generation);
  const std::string record = order.rollback.SerializeAsString();
  if (!store_.contains(kFolder, kDonePrefix + name)) {
    store_.put(fmt::format("{}/{}", kFolder, name), bytes_of(record + seal_of(record)));
    store_.put(fmt::format("{}/{}{}", kFolder, kDonePrefix, name), {});
  }
}

std::int64_t Office::latest_epoch() {
  std::int64_t latest = 0;
  for (const std::string& name : store_.list(kFolder)) {
    if (name.starts_with(kEpochPrefix)) {
      latest = std::max(latest, parse_count(name.substr(kEpochPrefix.size())).value_or(0));
    }
  }
  return latest;
}

// A record can be missing for a moment, while it is being replaced.
std::string Office::read_or_empty(const std::string& key) {
  try {
    return store_.get(key, kLargestRecord);
  } catch (const Error&) {
    return "";
  }
}

}  // namespace backstay::coordinator
