#include "plan/rank_count.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "plan/gpus.hpp"

namespace launch::plan {
namespace {

using Kind = job::RankCount::Kind;
using topology::Machine;

std::int64_t count_by_cpus(const Machine& machine) {
  const double cpus = topology::count_cpus(machine.cores);
  return static_cast<std::int64_t>(std::clamp(machine.quota.value_or(cpus), 1.0, cpus));
}

std::int64_t count_by_xpus(const Machine& machine, const Environment& env) {
  if (machine.xpus == 0) throw usage_error("--nproc xpu found no Intel GPU; give a number");
  const std::string selector = lookup(env, "ONEAPI_DEVICE_SELECTOR").value_or("");
  if (selector.find_first_of("0123456789!") != std::string::npos) {
    throw usage_error(
        "cannot count the GPUs that ONEAPI_DEVICE_SELECTOR picks; give --nproc a "
        "number, or use ZE_AFFINITY_MASK");
  }
  return machine.xpus;
}

std::int64_t count_unchecked(const job::PlacementSpec& spec, const Machine& machine,
                             const Environment& env) {
  const Kind kind = spec.nproc.kind;
  if (spec.task_slot) return spec.task_slot->count;
  if (kind == Kind::kFixed) return spec.nproc.fixed;
  if (kind == Kind::kCpu) return count_by_cpus(machine);
  if (kind == Kind::kXpu) return count_by_xpus(machine, env);
  if (const auto variable = set_for_each_rank(env)) {
    throw usage_error("--env sets {} for each rank, so --nproc cannot count GPUs; give a number",
                      *variable);
  }
  const auto visible = visible_gpus(machine.inventory, env);
  const auto gpus = std::ssize(spec.gpus ? choose_gpus(visible, *spec.gpus) : visible.devices);
  // Too few for one rank is refused with the other GPU options, which can say more.
  if (gpus > 0) return std::max<std::int64_t>(1, gpus / spec.gpus_per_rank.value_or(1));
  if (kind == Kind::kGpu) {
    throw usage_error("--nproc gpu found {}; {}", describe(visible),
                      machine.xpus > 0 ? "for Intel's, use --nproc xpu" : "give a number");
  }
  return machine.xpus > 0 ? count_by_xpus(machine, env) : count_by_cpus(machine);
}

}  // namespace

int count_ranks(const job::PlacementSpec& spec, const Machine& machine, const Environment& env) {
  const auto ranks = count_unchecked(spec, machine, env);
  if (ranks < 1 || ranks > job::kMaxRanksPerNode) {
    throw usage_error("cannot run {} on one node: --nproc goes from 1 to {}",
                      count_of(ranks, "rank"), job::kMaxRanksPerNode);
  }
  return static_cast<int>(ranks);
}

}  // namespace launch::plan
