#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/format.hpp"
#include "base/text.hpp"
#include "plan/seating.hpp"

/// Generated machines, and plans for them in a form that is easy to compare.
namespace machines {

using launch::Environment;
using launch::job::PlacementSpec;
using launch::topology::Machine;
using Lines = std::vector<std::string>;

struct Shape {
  int sockets = 2;
  int nodes = 1;  ///< in each socket
  int cores = 8;  ///< in each node
  int smt = 2;
  int l3 = 4;                ///< cores in each group
  bool interleaved = false;  ///< CPU numbers alternate between the sockets
  int node_stride = 1;
  std::vector<int> gpus;  ///< the position of each one's NUMA node
};

inline Machine make(const Shape& shape) {
  Machine machine;
  const int per_socket = shape.nodes * shape.cores;
  const int total = shape.sockets * per_socket;
  std::vector<std::vector<int>> node_cpus(shape.sockets * shape.nodes);
  for (int i = 0; i < total; ++i) {
    const int socket = i / per_socket;
    const int node = i / shape.cores;
    const int first = shape.interleaved ? i % per_socket * shape.sockets + socket : i;
    auto& core = machine.cores.emplace_back();
    core = {.socket = socket,
            .numa = node * shape.node_stride,
            .l3 = node * shape.cores + i % shape.cores / shape.l3};
    for (int thread = 0; thread < shape.smt; ++thread) {
      core.cpus.push_back(first + thread * total);
      node_cpus[node].push_back(core.cpus.back());
    }
  }
  for (const int node : shape.gpus) {
    std::sort(node_cpus[node].begin(), node_cpus[node].end());
    const auto index = machine.inventory.gpus.size();
    machine.inventory.driver = launch::topology::Driver::kNvidia;
    machine.inventory.gpus.push_back({.uuid = launch::sformat("GPU-a{0}{0}", index),
                                      .pci = launch::sformat("0000:{:02x}:00.0", index),
                                      .near_cpus = node_cpus[node]});
  }
  return machine;
}

inline Machine eight_gpus() {
  return make({.gpus = {0, 0, 0, 0, 1, 1, 1, 1}});
}

template <typename Allowed>
Machine restricted(Machine machine, const Allowed& allowed) {
  for (auto& core : machine.cores) std::erase_if(core.cpus, [&](int cpu) { return !allowed(cpu); });
  std::erase_if(machine.cores, [](const auto& core) { return core.cpus.empty(); });
  return machine;
}

inline launch::job::RankCount ranks(int count) {
  return {.fixed = count};
}

/// "gpus|NUMA nodes|CPUs|threads" for each rank.
inline Lines seats(const PlacementSpec& spec, const Machine& machine, const Environment& env = {}) {
  Lines lines;
  for (const auto& seat : launch::plan::place(spec, machine, env).seats) {
    lines.push_back(launch::sformat("{}|{}|{}|{}", launch::join(seat.gpus, ","),
                                    launch::format_ranges(seat.numa_nodes),
                                    launch::format_ranges(seat.cpus), seat.threads));
  }
  return lines;
}

/// One variable as each rank is given it; "-" where it is not set.
inline Lines variable(const std::string& name, const PlacementSpec& spec, const Machine& machine,
                      const Environment& env = {}) {
  Lines values;
  for (const auto& seat : launch::plan::place(spec, machine, env).seats) {
    values.push_back(launch::lookup(seat.env, name).value_or("-"));
  }
  return values;
}

inline bool mentions(const Lines& lines, std::string_view text) {
  return launch::contains(launch::join(lines, "\n"), text);
}

}  // namespace machines
