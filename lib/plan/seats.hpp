#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"

namespace launch::plan {

/// One rank's share of the machine.
struct Seat {
  int local_rank = 0;
  int threads = 1;
  std::vector<int> cpus;          ///< OS indices; empty if unbound
  std::vector<std::string> gpus;  ///< its own, as the visibility variable names them
  std::vector<int> numa_nodes;
  Environment env;  ///< thread counts, visible devices, LAUNCH_DEVICE
};

/// How this launcher's ranks share the machine. It holds for every attempt.
struct Placement {
  std::vector<Seat> seats;
  int local_world_size = 1;  ///< more than the seats when other launchers share the node
  bool cpus_required =
      false;  ///< the user asked for this binding, so failing to set it is an error
  std::vector<std::string> reasons;   ///< for --dry-run: "4 threads: quota of 32 CPUs / 8 ranks"
  std::vector<std::string> warnings;  ///< said before a real run too
};

inline std::vector<std::string> gpus_of(const Placement& placement) {
  std::vector<std::string> gpus;
  for (const auto& seat : placement.seats)
    gpus.insert(gpus.end(), seat.gpus.begin(), seat.gpus.end());
  return gpus;
}

}  // namespace launch::plan
