#include "plan/peers.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace launch::plan {
namespace {

std::int64_t number(const Environment& env, std::string_view name) {
  return std::clamp<std::int64_t>(parse_integer(lookup(env, name).value_or("")).value_or(0), 0,
                                  1 << 20);
}

// Tasks that were narrowed to a part of the node are taken to share it with their neighbours.
int sharing(const job::TaskSlot& slot, std::int64_t part, std::int64_t whole) {
  return static_cast<int>(std::max<std::int64_t>(1, slot.count * part / whole));
}

}  // namespace

std::vector<int> cpu_peers(const job::TaskSlot& slot, int cpus, const Environment& env) {
  std::vector<int> peers;
  // task/affinity lists the mask of every task on the node, and starts over if the list is short.
  const auto masks = split(lookup(env, "SLURM_CPU_BIND_LIST").value_or(""), ',');
  if (!masks.empty()) {
    for (int other = 0; other < slot.count; ++other) {
      if (masks[other % masks.size()] == masks[slot.index % masks.size()]) peers.push_back(other);
    }
    return peers;
  }
  const auto on_node = number(env, "SLURM_CPUS_ON_NODE");
  const int count = cpus < on_node ? sharing(slot, cpus, on_node) : slot.count;
  const int first = slot.index / count * count;
  for (int other = first; other < std::min(first + count, slot.count); ++other) {
    peers.push_back(other);
  }
  return peers;
}

int count_gpu_peers(const job::TaskSlot& slot, int gpus, const Environment& env) {
  if (gpus == 0) return slot.count;
  if (gpus == number(env, "SLURM_GPUS_PER_TASK")) return 1;
  const auto on_node = number(env, "SLURM_GPUS_ON_NODE");
  if (gpus < on_node) return sharing(slot, gpus, on_node);
  // With no total to go by, a task that sees one GPU was given it.
  return on_node == 0 && gpus == 1 ? 1 : slot.count;
}

}  // namespace launch::plan
