#include "runtime/coordinator/placement.h"

#include <gmock/gmock.h>

#include <functional>

#include "base/error.h"
#include "runtime/coordinator/rounds.h"

namespace backstay::coordinator {
namespace {

using Number = std::function<int(int)>;

int itself(int number) {
  return number;
}

// Two ranks on each node. `host` and `group` go by node, and `piece` by rank.
std::vector<NodeRoles> job_of(int nodes, const Number& host, const Number& group,
                              const Number& piece) {
  std::vector<NodeRoles> roles;
  roles.reserve(nodes);
  for (int node = 0; node < nodes; ++node) {
    roles.push_back({std::to_string(host(node)),
                     std::to_string(node),
                     {Rank(piece(2 * node)), Rank(piece(2 * node + 1))},
                     {group(node)}});
  }
  return roles;
}

// For each piece, `property` of the nodes that are to have it.
std::map<int, std::multiset<int>> spread(const Assignment& assignment, const Number& property) {
  std::map<int, std::multiset<int>> found;
  for (const auto& [node, fetches] : assignment) {
    for (const proto::Fetch& fetch : fetches) {
      found[fetch.rank()].insert(property(node.value));
    }
  }
  return found;
}

void expect_distinct(const Assignment& assignment, const Number& property, std::size_t copies) {
  for (const auto& [piece, values] : spread(assignment, property)) {
    EXPECT_EQ(values.size(), copies) << "piece " << piece;
    EXPECT_EQ(std::set(values.begin(), values.end()).size(), copies) << "piece " << piece;
  }
}

void expect_even(const Assignment& assignment, std::size_t share) {
  for (const auto& [node, fetches] : assignment) {
    EXPECT_EQ(fetches.size(), share) << "node " << node.value;
  }
}

TEST(Placement, GivesEveryNodeTheSameShareAtAnyCount) {
  for (int nodes = 1; nodes <= 9; ++nodes) {
    for (int replicas = 0; replicas < nodes; ++replicas) {
      const Placement placement(job_of(
                                    nodes, [](int) { return 0; }, itself, itself),
                                replicas);
      expect_distinct(placement.local_copies(), itself, replicas + 1);
      expect_even(placement.replica_copies(), 2 * replicas);
    }
  }
}

TEST(Placement, KeepsCopiesOnOtherHostsHoweverNodesShareThem) {
  for (const Number& host :
       {Number([](int node) { return node / 3; }), Number([](int node) { return node * 7 % 3; })}) {
    expect_distinct(Placement(job_of(9, host, itself, itself), 2).local_copies(), host, 3);
  }
  const Number uneven = [](int node) { return std::max(node, 2); };
  expect_distinct(Placement(job_of(7, uneven, itself, itself), 1).local_copies(), uneven, 2);
}

TEST(Placement, KeepsCopiesInOtherDataParallelGroups) {
  for (const Number& group :
       {Number([](int node) { return node / 6; }), Number([](int node) { return node % 2; })}) {
    expect_distinct(Placement(job_of(12, itself, group, itself), 1).local_copies(), group, 2);
  }
}

TEST(Placement, SendsNothingThatOtherHostsHoldAlikeAndSpreadsTheUploads) {
  const auto roles = job_of(4, itself, itself, [](int rank) { return rank % 4; });
  const Placement placement(roles, 1);
  EXPECT_EQ(placement.pieces(), 4);
  EXPECT_FALSE(placement.sends_any());
  expect_distinct(placement.local_copies(), itself, 2);
  expect_distinct(placement.uploads(ckpt::Tier::local), itself, 1);
  expect_even(placement.uploads(ckpt::Tier::local), 1);

  const Placement one_more(roles, 2);
  expect_distinct(one_more.replica_copies(), itself, 1);
  expect_distinct(one_more.local_copies(), itself, 3);
}

TEST(Placement, SendsWhatIsHeldAlikeOnOneHostOnly) {
  const Placement placement(job_of(2, itself, itself, [](int rank) { return rank / 2; }), 1);
  expect_even(placement.replica_copies(), 1);
  expect_distinct(placement.local_copies(), itself, 2);
}

TEST(Placement, RefusesPiecesWithAGap) {
  EXPECT_THROW(Placement(job_of(1, itself, itself, [](int rank) { return 2 * rank; }), 0), Error);
}

TEST(HoldRound, RefusesAStepAtWhichRanksThatShouldBeAlikeDiffer) {
  const JobSpec spec{.nodes = 2, .spares = 0};
  Roster roster(spec, {});
  for (const int node : {0, 1}) {
    proto::Join join;
    join.set_node(node);
    roster.add(AgentId(node), join, {});
  }
  roster.seat({}, {});
  Actions actions;
  HoldRound round(proto::DISK_LANE, roster, actions);
  const auto answer = [&](int number, int node, std::uint32_t fingerprint) {
    proto::Held held;
    held.set_round(number);
    held.set_held(true);
    held.add_fingerprints(fingerprint);
    return round.answer(Node(node), held, {Rank(0)});
  };
  round.propose({Generation(1), Step(1)});
  answer(1, 0, 7);
  EXPECT_EQ(answer(1, 1, 7), HoldRound::Answer::held);
  round.propose({Generation(1), Step(2)});
  answer(2, 0, 8);
  EXPECT_THROW(answer(2, 1, 9), Error);
}

}  // namespace
}  // namespace backstay::coordinator
