#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "runtime/agent/controls.h"
#include "tests/simulation/world.h"

namespace backstay::simulation {

// Stands for agent::Tiers, with its NodeMemory, LocalDisk and Pipeline. The Holds are real.
class Tiers final : public agent::TierControl {
 public:
  Tiers(World& world, const Process& process, agent::Reporter report);

  const std::vector<std::shared_ptr<Slots>>& own() const { return own_; }
  void extend_tenure(Instant until) { tenure_ = until; }

  std::string address() const override { return address_; }
  agent::SlotSets own_slots() const override { return {}; }
  agent::Holds& holds() override { return holds_; }
  void list_disk(google::protobuf::RepeatedPtrField<proto::ManifestHead>& heads) const override;
  void list_memory(proto::Ready& ready) const override;

  void restore(const proto::Restore& order, const std::vector<agent::Declaration>& ranks) override;
  void cancel_restore() override { ++restores_.cancellations; }
  bool restoring() const override { return restores_.worker.backlog() > 0; }
  void resume(const ckpt::Lineage& lineage) override;

  void copy(const proto::Copy& order) override;
  void cancel(proto::Tier tier) override { ++line_of(tier).cancellations; }
  void commit(const proto::Commit& order) override;
  void cancel_all() override;
  void forget() override;

 private:
  struct Line {
    Worker worker;
    int cancellations = 0;
  };
  // Stands for a stop token.
  struct Stop {
    explicit Stop(const Line& line) : line(&line), seen(line.cancellations) {}
    bool requested() const { return line->cancellations != seen; }

    const Line* line;
    int seen;
  };
  // One copy of a piece.
  struct Place {
    ckpt::CheckpointId id;
    Rank piece;
    const proto::Source* source;
  };

  Line& line_of(proto::Tier tier) { return copies_.at(tier - proto::REPLICA); }
  void post(Line& line, Task<> task);
  std::vector<agent::Holds::Shelf> shelves() const;

  // pipeline.cc
  Task<> load_all(proto::Restore order, Stop stop);
  Task<bool> load(Slots& slots, ckpt::CheckpointId id, const proto::Fetch& fetch, Stop stop);
  Task<bool> reshard(Slots& slots, ckpt::CheckpointId id, Stop stop);
  Task<> copy_all(proto::Copy order, Stop stop);
  Task<bool> replicate(ckpt::CheckpointId id, const proto::Fetch& fetch, Stop stop);
  Task<bool> write(Disk& disk, ckpt::CheckpointId id, const proto::Fetch& fetch, Stop stop);
  Task<> prune_local(proto::Commit order);
  Task<std::optional<Piece>> open(Place place, Stop stop);
  Task<bool> transfer(Place place, Piece piece, Seconds longest, Stop stop);
  std::optional<Piece> open_here(Place place) const;

  World& world_;
  const Process& process_;
  agent::Reporter report_;
  std::string address_;
  Disk& local_;
  std::vector<std::shared_ptr<Slots>> own_;
  std::map<Rank, std::shared_ptr<Slots>> replicas_;
  agent::Holds holds_;
  Instant tenure_;
  Line restores_;
  std::array<Line, 3> copies_;
};

}  // namespace backstay::simulation
