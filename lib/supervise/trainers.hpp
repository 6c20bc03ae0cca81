#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

/// Whom a stop must reach. The process that we started may be a wrapper, with the trainer below it
/// in another process group; beside the trainer may be helpers, whose work a signal would ruin.
namespace launch::supervise {

/// A process of the job.
struct Process {
  enum class OnSignal { kDies, kIgnores, kCatches };

  int pid = 0;
  int parent = 0;
  int group = 0;
  int session = 0;
  std::string name;                      ///< the kernel's, of 15 characters at most
  bool wrapper = false;                  ///< it only waits for its children
  OnSignal on_signal = OnSignal::kDies;  ///< that of the stop
  bool uses_store = false;               ///< it is connected to MASTER_PORT
  std::uint64_t input_pipe = 0;          ///< the pipe that is its standard input, if any
  std::set<std::uint64_t> output_pipes;
  bool data_worker = false;    ///< a DataLoader's
  bool forks_workers = false;  ///< multiprocessing's fork server
};

struct Reach {
  std::set<int> groups;  ///< process groups to signal, and to wait for
  std::set<int> spared;  ///< their members that are left to end as helpers
  std::set<int> paused;  ///< and those that may act on the signal only once the trainers have gone
  std::set<int> trainers;
};

/// `processes` has parents before their children. `ranks` are the pids of those that still run.
Reach reach_of_stop(const std::vector<Process>& processes, const std::vector<int>& ranks,
                    int signal);

}  // namespace launch::supervise
