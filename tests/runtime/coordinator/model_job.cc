#include "tests/runtime/coordinator/model_job.h"

#include <utility>

#include "ckpt/wire.h"

namespace backstay::coordinator {

ModelJob::ModelJob(JobSpec spec, Inheritance inheritance)
    : spec_(std::move(spec)), coordinator_(spec_, std::move(inheritance), now_) {}

AgentId ModelJob::join(std::optional<Node> node) {
  proto::Join join;
  if (node) {
    join.set_node(node->value);
  }
  return admit(join, {});
}

AgentId ModelJob::rejoin(Node node, ckpt::CheckpointId newest, std::optional<Node> lost) {
  proto::Join join;
  join.set_node(node.value);
  join.mutable_lineage()->set_generation(newest.generation.value);
  join.set_highest_step(newest.step.value);
  if (lost) {
    join.set_lost_node(lost->value);
  }
  return admit(join, {.node = node, .own = {newest}, .replicas = {newest}});
}

AgentId ModelJob::admit(proto::Join join, Agent agent) {
  last_agent_ = last_agent_ + 1;
  agents[last_agent_] = std::move(agent);
  const auto terms = terms_of(spec_);
  join.mutable_terms()->insert(terms.begin(), terms.end());
  join.set_host(fmt::format("host-{}", last_agent_));
  join.set_address(fmt::format("host-{}:1", last_agent_));
  proto::Report joining;
  *joining.mutable_join() = std::move(join);
  report(last_agent_, joining);
  return last_agent_;
}

void ModelJob::report(AgentId agent, const proto::Report& report) {
  carry_out(coordinator_.on_report(agent, report, now_));
}

void ModelJob::disconnect(AgentId agent) {
  agents.erase(agent);
  carry_out(coordinator_.on_disconnect(agent, now_));
}

void ModelJob::kill_rank(AgentId agent) {
  proto::Report fault;
  fault.mutable_fault()->set_rank(agents.at(agent).node->value);
  fault.mutable_fault()->set_reason(fmt::format("died at step {}", step_));
  report(agent, fault);
}

void ModelJob::train(int steps) {
  for (; steps > 0; --steps) {
    step_ = step_ + 1;
    for (auto& [id, agent] : agents) {
      if (agent.generation == generation_) {
        agent.own.insert({generation_, step_});
      }
    }
    for (auto& [id, agent] : agents) {
      proto::Report progress;
      progress.mutable_progress()->set_generation(agent.generation.value);
      progress.mutable_progress()->set_step(step_.value);
      progress.mutable_progress()->set_kept(step_.value);
      report(id, progress);
      answer_holds(id);
    }
  }
}

void ModelJob::wait(Seconds time) {
  proto::Report heartbeat;
  heartbeat.mutable_heartbeat();
  for (const Instant end = now_ + time; now_ < end;) {
    now_ += Seconds(0.25);
    for (const auto& [id, agent] : agents) {
      if (!agent.silent) {
        report(id, heartbeat);
      }
    }
    carry_out(coordinator_.on_tick(now_));
  }
}

void ModelJob::release() {
  stalled_tier_.reset();
  for (const auto& [id, copy] : std::exchange(stalled_, {})) {
    answer_copy(id, copy);
  }
}

std::vector<std::int64_t> ModelJob::committed(ckpt::Tier tier) const {
  std::vector<std::int64_t> steps;
  for (const report::Committed& commit : events<report::Committed>()) {
    if (commit.tier == tier) {
      steps.push_back(commit.step.value);
    }
  }
  return steps;
}

// Answers cause more actions, which queue behind these, as they would on the wire.
void ModelJob::carry_out(Actions actions) {
  std::ranges::move(actions, std::back_inserter(pending_));
  if (std::exchange(carrying_out_, true)) {
    return;
  }
  for (; !pending_.empty(); pending_.pop_front()) {
    const Action& action = pending_.front();
    if (const auto* send = std::get_if<Send>(&action)) {
      for (const AgentId id : send->to) {
        obey(id, send->command);
      }
    } else if (const auto* event = std::get_if<report::Event>(&action)) {
      events_.push_back(*event);
    } else if (const auto* order = std::get_if<WriteManifest>(&action)) {
      stored_.push_back(order->head);
      carry_out(coordinator_.on_manifest({order->round, "", stored_}, now_));
    } else if (const auto* look = std::get_if<ConfirmOffice>(&action)) {
      carry_out(coordinator_.on_confirmed(look->ticket, now_));
    } else if (const auto* dropped = std::get_if<Disconnect>(&action)) {
      agents.erase(dropped->agent);
    }
  }
  carrying_out_ = false;
}

void ModelJob::obey(AgentId id, const proto::Command& command) {
  if (!agents.contains(id) || agents[id].silent) {
    return;
  }
  Agent& agent = agents[id];
  proto::Report answer;
  if (command.has_prepare()) {
    const Node node =
        command.prepare().donor() ? agent.node.value() : Node(command.prepare().node());
    if (std::exchange(agent.node, node).value_or(node) != node) {
      agent.own = agent.replicas = {};
    }
    *answer.mutable_ready() = take_stock(agent);
    answer.mutable_ready()->set_attempt(command.prepare().attempt());
    report(id, answer);
  } else if (command.has_restore()) {
    const proto::Restore& restore = command.restore();
    step_ = Step(restore.checkpoint().step());
    answer.mutable_loaded()->set_attempt(restore.attempt());
    answer.mutable_loaded()->set_whole(!damaged.contains(step_));
    for (const proto::Fetch& fetch : restore.fetches()) {
      agent.own.insert(ckpt::from_proto(restore.checkpoint()));
      answer.mutable_loaded()->add_tiers(fetch.sources(0).tier());
    }
    report(id, answer);
  } else if (command.has_resume()) {
    // What is off the line stays in its memory, so that only the coordinator keeps histories apart.
    generation_ = agent.generation = Generation(command.resume().lineage().generation());
  } else if (command.has_hold()) {
    agent.holds[command.hold().lane()] = command.hold();
    answer_holds(id);
  } else if (command.has_release()) {
    agent.holds.erase(command.release().lane());
  } else if (command.has_copy()) {
    answer_copy(id, command.copy());
  } else if (command.has_cancel()) {
    agent.cancelled.insert(command.cancel().tier());
  } else if (command.has_exit()) {
    exit = command.exit();
  }
}

proto::Ready ModelJob::take_stock(const Agent& agent) const {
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

void ModelJob::answer_copy(AgentId id, const proto::Copy& copy) {
  if (copy.tier() == stalled_tier_) {
    stalled_.emplace_back(id, copy);
    return;
  }
  if (copy.tier() == proto::REPLICA && agents.contains(id)) {
    agents[id].replicas.insert(ckpt::from_proto(copy.head().checkpoint()));
  }
  proto::Report answer;
  answer.mutable_copied()->set_tier(copy.tier());
  answer.mutable_copied()->set_round(copy.round());
  answer.mutable_copied()->set_cpu_seconds(0.05);
  answer.mutable_copied()->set_error(unlucky.erase(id) > 0 ? "the copy failed" : "");
  report(id, answer);
}

void ModelJob::answer_holds(AgentId id) {
  Agent& agent = agents.at(id);
  for (const auto lane : {proto::MEMORY_LANE, proto::REPLICA_LANE, proto::DISK_LANE}) {
    const auto hold = agent.holds.find(lane);
    if (hold != agent.holds.end() &&
        agent.own.contains(ckpt::from_proto(hold->second.checkpoint()))) {
      proto::Report answer;
      answer.mutable_held()->set_lane(lane);
      answer.mutable_held()->set_round(hold->second.round());
      answer.mutable_held()->set_held(true);
      agent.holds.erase(hold);
      report(id, answer);
    }
  }
}

}  // namespace backstay::coordinator
