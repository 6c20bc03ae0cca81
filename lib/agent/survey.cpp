#include "agent/survey.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "os/self.hpp"
#include "plan/gpus.hpp"
#include "plan/seating.hpp"
#include "plan/shares.hpp"
#include "plan/threads.hpp"
#include "topology/cgroup.hpp"
#include "topology/drivers.hpp"
#include "topology/hwloc.hpp"
#include "topology/sysfs.hpp"

namespace launch::agent {
namespace {

using job::Bind;
using topology::Core;
using topology::Effort;
using topology::Machine;
using Kind = job::RankCount::Kind;

bool counts(const job::PlacementSpec& spec, Kind kind) {
  return !spec.task_slot && spec.nproc.kind == kind;
}

Effort effort_for(const job::PlacementSpec& spec) {
  if (spec.gpus || spec.gpus_per_rank || spec.numa_binding) return Effort::kExact;
  const bool counted = counts(spec, Kind::kGpu) || counts(spec, Kind::kAuto);
  return counted || spec.virtual_local_rank ? Effort::kCount : Effort::kQuick;
}

bool has_gpu_list(const Environment& env) {
  return std::any_of(std::begin(plan::kVisibilityVariables), std::end(plan::kVisibilityVariables),
                     [&](std::string_view name) { return env.contains(name); });
}

bool hides_all_gpus(const Environment& env) {
  return env.contains("CUDA_VISIBLE_DEVICES") && !env.contains("HIP_VISIBLE_DEVICES") &&
         plan::visible_gpus({}, env).devices.empty();
}

bool threads_are_given(const job::PlacementSpec& spec, const Environment& env) {
  return spec.threads || plan::threads_set_by_user(env);
}

// Whether it matters which CPUs form a core, a cache group or a node.
bool needs_layout(const job::PlacementSpec& spec, const Environment& env, int ranks, int cpus) {
  if (spec.numa_binding || (spec.bind != Bind::kAuto && spec.bind != Bind::kNone)) return true;
  if (cpus == 1 || (ranks > cpus && !spec.task_slot)) return false;
  return !threads_are_given(spec, env) || (spec.bind == Bind::kAuto && ranks > 1);
}

std::vector<Core> read_layout(const std::vector<int>& cpus, const Environment& env) {
  // These tell hwloc to believe a description rather than /sys.
  const bool described = env.contains("HWLOC_XMLFILE") || env.contains("HWLOC_SYNTHETIC");
  auto uniform = described ? std::nullopt : topology::uniform_cores(cpus);
  return uniform ? std::move(*uniform) : topology::discover_cores(cpus);
}

bool nearness_matters(const job::PlacementSpec& spec, const Machine& machine, int ranks) {
  const auto several = [&](plan::Level level) {
    return plan::group_by(machine.cores, level).size() > 1;
  };
  if (spec.bind == Bind::kNone || (spec.bind == Bind::kAuto && ranks == 1)) return false;
  return several(&Core::numa) || several(&Core::socket);
}

void read_quota(Machine& machine) {
  machine.quota = topology::cpu_quota(topology::cgroup_folders("cpu"));
}

// A job that depends on the answer must not go on by guesswork. An inherited list is an answer.
void require_answer(const topology::GpuInventory& inventory, Effort effort,
                    const Environment& env) {
  const bool counted = inventory.driver != topology::Driver::kNone && effort == Effort::kCount;
  if (inventory.failure.empty() || counted || has_gpu_list(env)) return;
  throw launcher_error(
      "cannot list the GPUs: {}; check nvidia-smi, or name them in "
      "CUDA_VISIBLE_DEVICES",
      inventory.failure);
}

// Each fact is read only if it can change the plan, since a start takes about as long as any one.
Machine read_this_machine(const job::JobSpec& job, const Environment& env) {
  const auto& spec = job.placement;
  const auto cpus = os::allowed_cpus();
  Machine machine{.cores = topology::flat_cores(cpus)};
  const Effort effort = effort_for(spec);
  const bool hidden = hides_all_gpus(env);
  if (effort != Effort::kQuick && !hidden) {
    machine.inventory = topology::find_gpus(env, effort);
    require_answer(machine.inventory, effort, env);
  }
  const bool auto_without_gpus =
      counts(spec, Kind::kAuto) && plan::visible_gpus(machine.inventory, env).devices.empty();
  if (counts(spec, Kind::kXpu) || auto_without_gpus) machine.xpus = topology::count_xpus(env);
  const bool counts_cpus = counts(spec, Kind::kCpu) || auto_without_gpus;
  if (counts_cpus || job.dry_run) read_quota(machine);

  const int ranks = plan::count_ranks(spec, machine, env);
  const int cpu_count = static_cast<int>(cpus.size());
  if (needs_layout(spec, env, ranks, cpu_count)) machine.cores = read_layout(cpus, env);
  const bool several_threads = std::ssize(machine.cores) >= (spec.task_slot ? 2 : 2 * ranks);
  if (!counts_cpus && !job.dry_run && several_threads && !threads_are_given(spec, env)) {
    read_quota(machine);
  }
  if (effort == Effort::kQuick && !hidden &&
      (!has_gpu_list(env) || nearness_matters(spec, machine, ranks))) {
    machine.inventory = topology::find_gpus(env, effort);
  }
  return machine;
}

}  // namespace

plan::Placement survey(const job::JobSpec& spec, const Environment& env) {
  Environment given = env;
  for (const auto& [name, value] : spec.env) given[name] = value;
  const auto& file = spec.placement.topology_file;
  const Machine machine =
      file ? topology::read_topology_file(*file) : read_this_machine(spec, given);
  plan::Placement placement = plan::place(spec.placement, machine, given);
  if (file) placement.reasons.insert(placement.reasons.begin(), "for the machine in " + *file);
  if (const auto& failure = machine.inventory.failure; !failure.empty()) {
    // A broken driver is no concern of a job that uses no GPU, but a wait needs explaining.
    const bool concerns = machine.inventory.hung || effort_for(spec.placement) != Effort::kQuick;
    (concerns ? placement.warnings : placement.reasons)
        .push_back(failure + ", so the plan does without its answer");
  }
  return placement;
}

}  // namespace launch::agent
