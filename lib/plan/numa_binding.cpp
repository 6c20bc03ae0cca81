#include "plan/numa_binding.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace launch::plan {
namespace {

using topology::Core;

// Of several near nodes the lowest, as torch takes node 0 where the kernel names none.
std::optional<int> node_of(const Device& device, const Cores& cores) {
  std::optional<int> lowest;
  for (const auto& node : group_by(cores, &Core::numa)) {
    if (!device.near_cpus.empty() && !touches(node, device.near_cpus)) continue;
    if (device.near_cpus.empty() && node.size() < cores.size()) return std::nullopt;
    lowest = std::min(node.front().numa, lowest.value_or(node.front().numa));
  }
  return lowest;
}

Cores having(Cores cores, Level level, int value) {
  std::erase_if(cores, [&](const Core& core) { return core.*level != value; });
  std::sort(cores.begin(), cores.end(),
            [](const Core& a, const Core& b) { return a.cpus < b.cpus; });
  return cores;
}

Error out_of_reach(const Device& device, const Cores& cores) {
  if (device.near_cpus.empty()) {
    return usage_error(
        "--numa-binding cannot be met: nothing says which NUMA node GPU {} is on; "
        "leave it out to get --bind auto",
        device.name);
  }
  return usage_error(
      "--numa-binding cannot be met: GPU {} is near CPUs {}, but this job may use "
      "only {}; leave it out to get --bind auto",
      device.name, format_ranges(device.near_cpus), format_ranges(cpus_of(cores)));
}

}  // namespace

Cores numa_binding_share(job::NumaBinding mode, const Cores& cores,
                         const std::vector<Device>& devices, int index) {
  const auto numa = node_of(devices[index], cores);
  if (!numa) throw out_of_reach(devices[index], cores);
  Cores node = having(cores, &Core::numa, *numa);
  if (mode == job::NumaBinding::kNode) return node;
  if (mode == job::NumaBinding::kSocket) {
    return having(cores, &Core::socket, node.front().socket);
  }
  const auto on_node = [&](const Device& device) { return node_of(device, cores) == numa; };
  const auto position = std::count_if(devices.begin(), devices.begin() + index, on_node);
  const auto sharers = std::count_if(devices.begin(), devices.end(), on_node);
  if (mode == job::NumaBinding::kExclusive) {
    if (sharers > std::ssize(node)) {
      throw usage_error(
          "--numa-binding exclusive cannot be met: NUMA node {} has {} for {}; use "
          "--numa-binding node",
          *numa, count_of(std::ssize(node), "core"), count_of(sharers, "GPU"));
    }
    return slice(node, sharers)[position];
  }
  auto caches = group_by(node, &Core::l3);
  const auto key = [](const Cores& cache) {
    return std::pair(-topology::count_cpus(cache), cache.front().cpus.front());
  };
  std::sort(caches.begin(), caches.end(),
            [&](const Cores& a, const Cores& b) { return key(a) < key(b); });
  return caches[position % std::ssize(caches)];
}

}  // namespace launch::plan
