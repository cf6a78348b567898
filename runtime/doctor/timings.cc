#include "runtime/doctor/timings.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "base/checksum.h"
#include "base/units.h"
#include "ckpt/slot_set.h"

namespace backstay::doctor {
namespace {

void require_intact(const ckpt::Chunks& bad, const std::string& name) {
  if (!bad.empty()) {
    throw Error("{}", ckpt::describe_damage(name, bad));
  }
}

}  // namespace

std::string format_rate(double bytes_per_second) {
  return format_bytes(static_cast<std::uint64_t>(bytes_per_second)) + "/s";
}

Sample::Sample(std::uint64_t bytes)
    : layout_(std::make_shared<ckpt::Layout>(ckpt::Layout{{}, bytes})),
      slot_(std::make_shared<ckpt::Slot>(*layout_)),
      copy_(*layout_) {
  ckpt::fault_in_slots({}, {slot_->state(), copy_.state()});
  // Some storage compresses, or keeps equal blocks once.
  std::mt19937_64 random(std::random_device{}());
  std::generate_n(reinterpret_cast<std::uint64_t*>(slot_->state().data()),
                  bytes / sizeof(std::uint64_t), random);
  for (std::size_t chunk = 0; chunk < layout_->chunks(); ++chunk) {
    slot_->checksums()[chunk] =
        checksum(slot_->state().subspan(chunk * layout_->chunk_bytes, layout_->chunk_bytes));
  }
}

double Sample::rate_since(Instant start) const {
  return static_cast<double>(layout_->bytes) / (now() - start).count();
}

Finding Sample::time_copy() {
  const auto source = ckpt::open_slot(slot_, {.layout = layout_});
  const Instant start = now();
  require_intact(source->read(0, copy_.state(), {}), "a copy in memory");
  const double rate = rate_since(start);
  return {.detail = fmt::format("{} from slot to slot, on one core", format_rate(rate)),
          .rate = rate};
}

Finding Sample::time_store(ckpt::Store& store, const std::string& key, bool bypasses_cache) {
  Instant start = now();
  const auto writer = store.create(key, layout_->bytes);
  writer->append(slot_->state(), {});
  writer->finish();
  const double rate = rate_since(start);
  std::string detail = fmt::format("{} written and synced", format_rate(rate));

  std::memset(copy_.state().data(), 0, layout_->bytes);
  start = now();
  store.open(key)->read(0, copy_.state(), {});
  if (bypasses_cache) {
    detail += fmt::format(", {} read", format_rate(rate_since(start)));
  }
  store.remove(key);
  if (std::memcmp(copy_.state().data(), slot_->state().data(), layout_->bytes) != 0) {
    throw Error("{} gave back other bytes than it was given", store.describe(key));
  }
  return {.detail = detail, .rate = rate};
}

std::unique_ptr<ckpt::PieceServer> Sample::serve(const std::string& address,
                                                 const ckpt::Secret& secret) {
  return std::make_unique<ckpt::PieceServer>(address, secret, [this](const ckpt::PieceRequest&) {
    return ckpt::open_slot(slot_, {.layout = layout_});
  });
}

Finding Sample::time_link(const Endpoint& server, const ckpt::Route& route,
                          const std::string& host) {
  const std::string name = fmt::format("{} ({})", host, server.host);
  const auto source = ckpt::open_remote_piece(server, route, {}, {});
  if (source->info().layout->bytes != layout_->bytes) {
    throw Error("{} has another --size", name);
  }
  const Instant start = now();
  require_intact(source->read(0, copy_.state(), {}), "what came from " + name);
  const double rate = rate_since(start);
  return {.detail = fmt::format("{} from {}, on {}", format_rate(rate), name,
                                format_count(route.streams_for(layout_->bytes), "connection")),
          .rate = rate};
}

}  // namespace backstay::doctor
