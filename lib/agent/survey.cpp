#include "agent/survey.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "os/self.hpp"
#include "plan/needs.hpp"
#include "plan/seating.hpp"
#include "topology/cgroup.hpp"
#include "topology/drivers.hpp"
#include "topology/hwloc.hpp"
#include "topology/sysfs.hpp"

namespace launch::agent {
namespace {

using topology::Core;
using topology::Effort;
using topology::Machine;

std::vector<Core> read_layout(const std::vector<int>& cpus, const Environment& env) {
  // These tell hwloc to believe a description rather than /sys.
  const bool described = env.contains("HWLOC_XMLFILE") || env.contains("HWLOC_SYNTHETIC");
  auto uniform = described ? std::nullopt : topology::uniform_cores(cpus);
  return uniform ? std::move(*uniform) : topology::discover_cores(cpus);
}

void read_quota(Machine& machine) {
  machine.quota = topology::cpu_quota(topology::cgroup_folders("cpu"));
}

Machine read_this_machine(const job::JobSpec& job, const Environment& env) {
  const plan::Needs needs(job, env);
  const auto cpus = os::allowed_cpus();
  Machine machine{.cores = topology::flat_cores(cpus)};
  if (needs.gpus_to_count()) machine.inventory = topology::find_gpus(env, needs.gpu_effort());
  if (needs.lacks_answer(machine.inventory)) {
    throw launcher_error(
        "cannot list the GPUs: {}; check nvidia-smi, or name them in CUDA_VISIBLE_DEVICES",
        machine.inventory.failure);
  }
  if (needs.xpus(machine)) machine.xpus = topology::count_xpus(env);
  if (needs.quota_to_count(machine)) read_quota(machine);

  const int ranks = plan::count_ranks(job.placement, machine, env);
  if (needs.layout(ranks, static_cast<int>(cpus.size()))) machine.cores = read_layout(cpus, env);
  if (needs.quota_for_threads(machine, ranks)) read_quota(machine);
  if (needs.gpus_to_place(machine, ranks))
    machine.inventory = topology::find_gpus(env, Effort::kQuick);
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
    const bool concerns =
        machine.inventory.hung || plan::Needs(spec, given).gpu_effort() != Effort::kQuick;
    (concerns ? placement.warnings : placement.reasons)
        .push_back(failure + ", so the plan does without its answer");
  }
  return placement;
}

}  // namespace launch::agent
