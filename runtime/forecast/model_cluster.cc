#include "runtime/forecast/model_cluster.h"

#include <utility>

#include "base/overloaded.h"
#include "ckpt/wire.h"

namespace backstay::forecast {

using namespace coordinator;

ModelCluster::ModelCluster(JobSpec spec, Inheritance inheritance)
    : spec_(std::move(spec)), coordinator_(spec_, std::move(inheritance), now_) {}

AgentId ModelCluster::join(std::optional<Node> node) {
  proto::Join join;
  if (node) {
    join.set_node(node->value);
  }
  return admit(join, {});
}

AgentId ModelCluster::admit(proto::Join join, Agent agent) {
  const AgentId id = last_agent_ = last_agent_ + 1;
  agents[id] = std::move(agent);
  const auto terms = terms_of(spec_);
  join.mutable_terms()->insert(terms.begin(), terms.end());
  join.set_host(fmt::format("host-{}", id));
  join.set_address(fmt::format("host-{}:1", id));
  proto::Report joining;
  *joining.mutable_join() = std::move(join);
  report(id, joining);
  return id;
}

void ModelCluster::report(AgentId agent, const proto::Report& report) {
  carry_out(coordinator_.on_report(agent, report, now_));
}

void ModelCluster::disconnect(AgentId agent) {
  agents.erase(agent);
  carry_out(coordinator_.on_disconnect(agent, now_));
}

void ModelCluster::kill_rank(AgentId agent) {
  proto::Report fault;
  fault.mutable_fault()->set_rank(agents.at(agent).node->value);
  fault.mutable_fault()->set_reason(fmt::format("died at step {}", step_));
  report(agent, fault);
}

void ModelCluster::complete_step(const proto::Progress& progress, bool is_snapshot) {
  step_ = step_ + 1;
  for (auto& [id, agent] : agents) {
    if (agent.generation == generation_ && is_snapshot) {
      agent.own.insert({generation_, step_});
    }
  }
  proto::Report done;
  *done.mutable_progress() = progress;
  done.mutable_progress()->set_step(step_.value);
  for (auto& [id, agent] : agents) {
    done.mutable_progress()->set_generation(agent.generation.value);
    report(id, done);
    answer_holds(id);
  }
}

void ModelCluster::beat() {
  proto::Report heartbeat;
  heartbeat.mutable_heartbeat();
  for (const auto& [id, agent] : agents) {
    if (!agent.silent) {
      report(id, heartbeat);
    }
  }
  carry_out(coordinator_.on_tick(now_));
}

// Answers cause more actions, which queue behind these, as they would on the wire.
void ModelCluster::carry_out(Actions actions) {
  std::ranges::move(actions, std::back_inserter(pending_));
  if (std::exchange(carrying_out_, true)) {
    return;
  }
  for (; !pending_.empty(); pending_.pop_front()) {
    perform(pending_.front());
  }
  carrying_out_ = false;
}

void ModelCluster::perform(const Action& action) {
  const auto deliver = [this](const Send& send) {
    for (const AgentId id : send.to) {
      const auto found = agents.find(id);
      if (found != agents.end() && !found->second.silent) {
        obey(id, send.command);
      }
    }
  };
  const auto commit = [this](const WriteManifest& order) {
    stored_.push_back(order.head);
    if (order.prune && std::ssize(stored_) > spec_.keep) {
      stored_.erase(stored_.begin(), stored_.end() - spec_.keep);
    }
    carry_out(coordinator_.on_manifest({order.round, "", stored_}, now_));
  };
  const auto mark = [this](const MarkInjected& order) {
    carry_out(coordinator_.on_marked(order, now_));
  };
  std::visit(
      Overloaded{deliver, commit, mark, [this](const report::Event& event) { on_event(event); },
                 [this](const ConfirmOffice& look) {
                   carry_out(coordinator_.on_confirmed(look.ticket, now_));
                 },
                 [this](const Discard&) { discard(); },
                 [this](const Disconnect& dropped) { agents.erase(dropped.agent); },
                 [](const auto&) {}},
      action);
}

void ModelCluster::obey(AgentId id, const proto::Command& command) {
  Agent& agent = agents.at(id);
  proto::Report reply;
  if (command.has_prepare()) {
    const Node node =
        command.prepare().donor() ? agent.node.value() : Node(command.prepare().node());
    if (std::exchange(agent.node, node).value_or(node) != node) {
      agent.own = agent.replicas = {};
    }
    *reply.mutable_ready() = take_stock(agent);
    reply.mutable_ready()->set_attempt(command.prepare().attempt());
    answer(id, reply);
  } else if (command.has_restore()) {
    const proto::Restore& restore = command.restore();
    step_ = Step(restore.checkpoint().step());
    reply.mutable_loaded()->set_attempt(restore.attempt());
    reply.mutable_loaded()->set_whole(true);
    for (const proto::Fetch& fetch : restore.fetches()) {
      agent.own.insert(ckpt::from_proto(restore.checkpoint()));
      reply.mutable_loaded()->add_tiers(fetch.sources(0).tier());
    }
    answer(id, reply);
  } else if (command.has_resume()) {
    // What is off the line stays in its memory, so that only the coordinator keeps histories apart.
    generation_ = agent.generation = Generation(command.resume().lineage().generation());
  } else if (command.has_hold()) {
    agent.holds[command.hold().lane()] = command.hold();
    answer_holds(id);
  } else if (command.has_release()) {
    agent.holds.erase(command.release().lane());
  } else if (command.has_copy()) {
    const proto::Copy& copy = command.copy();
    if (copy.tier() == proto::REPLICA) {
      agent.replicas.insert(ckpt::from_proto(copy.head().checkpoint()));
    }
    reply.mutable_copied()->set_tier(copy.tier());
    reply.mutable_copied()->set_round(copy.round());
    answer(id, reply);
  } else if (command.has_exit()) {
    exit = command.exit();
  }
}

proto::Ready ModelCluster::take_stock(const Agent& agent) const {
  proto::Ready ready;
  ready.add_roles()->set_piece(agent.node->value);
  ready.mutable_roles(0)->set_group(agent.node->value);
  for (const bool own : {true, false}) {
    for (const ckpt::CheckpointId id : own ? agent.own : agent.replicas) {
      proto::Ready::InMemory& piece = *ready.add_in_memory();
      *piece.mutable_checkpoint() = ckpt::to_proto(id);
      piece.set_rank((agent.node->value + (own ? 0 : spec_.nodes - 1)) % spec_.nodes);
      piece.set_pieces(spec_.nodes);
      piece.set_tier(own ? proto::MEMORY : proto::REPLICA);
    }
  }
  return ready;
}

void ModelCluster::answer_holds(AgentId id) {
  Agent& agent = agents.at(id);
  for (const auto lane : {proto::MEMORY_LANE, proto::REPLICA_LANE, proto::DISK_LANE}) {
    const auto hold = agent.holds.find(lane);
    if (hold == agent.holds.end()) {
      continue;
    }
    const ckpt::CheckpointId wanted = ckpt::from_proto(hold->second.checkpoint());
    if (agent.own.contains(wanted) || wanted.step <= step_) {
      proto::Report reply;
      reply.mutable_held()->set_lane(lane);
      reply.mutable_held()->set_round(hold->second.round());
      reply.mutable_held()->set_held(agent.own.contains(wanted));
      agent.holds.erase(hold);
      answer(id, reply);
    }
  }
}

}  // namespace backstay::forecast
