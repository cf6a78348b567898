#include "runtime/coordinator/job_code.h"

#include "base/error.h"
#include "base/json.h"

namespace backstay::ckpt {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recipe, identity, settings)
}

namespace backstay::report {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outputs, tensorboard_dir, trace_name, traced_save_interval,
                                   metrics_address)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Billing, title, checkpoint_dir, last_step, tokens_per_step,
                                   log_interval, outputs, launched)
}  // namespace backstay::report

namespace backstay::coordinator {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interval, kind, steps, time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Injection, kind, trigger, step, time, rank, node, duration, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, stages, lanes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(JobSpec, name, name_is_default, launch_id, nodes, sizes,
                                   resize_delay, ranks_per_node, spares, intervals, replicas, keep,
                                   keep_every, max_restarts, join_timeout, step_timeout,
                                   timeout_floor, max_host_faults, replace_stragglers, workload,
                                   skip_nan_batches, spike_factor, injections, recipe, program,
                                   last_step)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, spec, billing)

std::string encode_job(const Job& job) {
  return to_msgpack(job);
}

Job decode_job(const std::string& bytes) try {
  return nlohmann::json::from_msgpack(bytes).get<Job>();
} catch (const nlohmann::json::exception& error) {
  throw Error("a node is of another version than this coordinator: {}", error.what());
}

}  // namespace backstay::coordinator
