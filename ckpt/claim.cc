#include "ckpt/claim.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <condition_variable>
#include <cstdio>
#include <random>
#include <utility>

#include "base/error.h"
#include "ckpt/names.h"

namespace backstay::ckpt {
namespace {

constexpr int kRenewalsPerLifetime = 5;

std::string claim_name(std::int64_t expiry, std::uint32_t nonce) {
  return fmt::format("claim-{}-{:08x}", expiry, nonce);
}

}  // namespace

Claim::Claim(Store& store, CheckpointId id, Seconds lifetime)
    : store_(store), id_(id), lifetime_(lifetime) {
  replace(true);
  try {
    require_unpruned(store, id);
  } catch (const Error&) {
    replace(false);
    throw;
  }
  renewal_ = std::jthread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    const auto stopped = [&] { return stop.stop_requested(); };
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, lifetime_ / kRenewalsPerLifetime, stopped)) {
      replace(true);
    }
  });
}

Claim::~Claim() {
  renewal_ = {};
  replace(false);
}

// A file is written once, so a renewal is a new one.
void Claim::replace(bool renewed) try {
  std::string key;
  if (renewed) {
    const auto expiry = std::llround(std::ceil(unix_seconds() + lifetime_.count()));
    key = folder_of(id_) + "/" + claim_name(expiry, std::random_device()());
    store_.put(key, {});
  }
  if (const std::string old = std::exchange(key_, key); !old.empty()) {
    store_.remove(old);
  }
} catch (const Error&) {
  // Reading goes on. If the checkpoint is pruned meanwhile, the reader fails and says so.
}

std::optional<double> claim_expiry(const std::string& name) {
  std::int64_t expiry = 0;
  std::uint32_t nonce = 0;
  std::sscanf(name.c_str(), "claim-%18" SCNd64 "-%8" SCNx32, &expiry, &nonce);
  return claim_name(expiry, nonce) == name ? std::optional<double>(expiry) : std::nullopt;
}

bool is_pruned(Store& store, CheckpointId id) {
  return std::ranges::none_of(store.list(folder_of(id)), [](const std::string& name) {
    return name == kManifestName || name == kReceiptName;
  });
}

void require_unpruned(Store& store, CheckpointId id) {
  if (is_pruned(store, id)) {
    throw Error("{} has just been pruned", store.describe(folder_of(id)));
  }
}

}  // namespace backstay::ckpt
