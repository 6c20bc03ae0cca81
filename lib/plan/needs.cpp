#include "plan/needs.hpp"

#include <algorithm>

#include "plan/gpus.hpp"
#include "plan/shares.hpp"
#include "plan/threads.hpp"

namespace launch::plan {

using job::Bind;
using topology::Core;
using topology::Effort;
using topology::Machine;
using Kind = job::RankCount::Kind;

Effort Needs::gpu_effort() const {
  if (spec_.gpus || spec_.gpus_per_rank || spec_.numa_binding) return Effort::kExact;
  const bool counted = counts(Kind::kGpu) || counts(Kind::kAuto);
  return counted || spec_.virtual_local_rank ? Effort::kCount : Effort::kQuick;
}

bool Needs::gpus_to_count() const {
  return gpu_effort() != Effort::kQuick && !hides_all_gpus();
}

bool Needs::xpus(const Machine& machine) const {
  return counts(Kind::kXpu) || auto_without_gpus(machine);
}

bool Needs::quota_to_count(const Machine& machine) const {
  return counts(Kind::kCpu) || auto_without_gpus(machine) || job_.dry_run;
}

// Whether it matters which CPUs form a core, a cache group or a node.
bool Needs::layout(int ranks, int cpus) const {
  if (spec_.numa_binding || (spec_.bind != Bind::kAuto && spec_.bind != Bind::kNone)) return true;
  if (cpus == 1 || (ranks > cpus && !spec_.task_slot)) return false;
  return !threads_are_given() || (spec_.bind == Bind::kAuto && ranks > 1);
}

bool Needs::quota_for_threads(const Machine& machine, int ranks) const {
  const bool several_threads = std::ssize(machine.cores) >= (spec_.task_slot ? 2 : 2 * ranks);
  return several_threads && !threads_are_given() && !quota_to_count(machine);
}

bool Needs::gpus_to_place(const Machine& machine, int ranks) const {
  if (gpu_effort() != Effort::kQuick || hides_all_gpus()) return false;
  if (!has_gpu_list()) return true;
  // The list names them, so only their nearness to the cores could still matter.
  if (spec_.bind == Bind::kNone || (spec_.bind == Bind::kAuto && ranks == 1)) return false;
  const auto several = [&](Level level) { return group_by(machine.cores, level).size() > 1; };
  return several(&Core::numa) || several(&Core::socket);
}

// An inherited list is an answer.
bool Needs::lacks_answer(const topology::GpuInventory& inventory) const {
  const bool counted =
      inventory.driver != topology::Driver::kNone && gpu_effort() == Effort::kCount;
  return !inventory.failure.empty() && !counted && !has_gpu_list();
}

bool Needs::counts(Kind kind) const {
  return !spec_.task_slot && spec_.nproc.kind == kind;
}

bool Needs::auto_without_gpus(const Machine& machine) const {
  return counts(Kind::kAuto) && visible_gpus(machine.inventory, env_).devices.empty();
}

bool Needs::has_gpu_list() const {
  return std::ranges::any_of(kVisibilityVariables,
                             [this](std::string_view name) { return env_.contains(name); });
}

bool Needs::hides_all_gpus() const {
  return env_.contains("CUDA_VISIBLE_DEVICES") && !env_.contains("HIP_VISIBLE_DEVICES") &&
         visible_gpus({}, env_).devices.empty();
}

bool Needs::threads_are_given() const {
  return spec_.threads || threads_set_by_user(env_);
}

}  // namespace launch::plan
