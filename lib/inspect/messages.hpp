#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "supervise/outcome.hpp"

/// What `launch ctl` and launchers ask and tell each other. `fields` is for rpc/wire.hpp, and a
/// change to any of them needs a new rpc::kProtocolVersion.
namespace launch::inspect {

struct Question {
  enum class Kind { kAbout, kStatus, kStacks, kSignal, kInterrupt, kSilence };
  Kind kind = Kind::kAbout;
  int signal = 0;
  std::vector<int> ranks;  ///< whom to signal; empty is all
  supervise::Cause cause = supervise::Cause::kStopRequest;
  int exit_code = 0;
  std::string message;

  void fields(auto& each) { each(kind, signal, ranks, cause, exit_code, message); }
};

struct About {
  int pid = 0;
  std::string run_id;
  std::string program;
  std::string phase;
  int ranks = 0;
  int attempt = 0;
  Duration age{};

  void fields(auto& each) { each(pid, run_id, program, phase, ranks, attempt, age); }
};

/// A word for the letter that ps shows.
inline const char* state_name(int state) {
  if (state == 'T' || state == 't') return "stopped";
  if (state == 'D') return "blocked";
  return state == 'S' ? "sleeping" : "running";
}

struct RankStatus {
  int rank = 0;
  std::string host;
  std::string state;
  int pid = 0;
  std::vector<int> cpus;
  std::vector<std::string> gpus;
  int cpu_percent = 0;
  std::uint64_t memory = 0;
  std::optional<Duration> silent_for;
  int attempt = 0;

  void fields(auto& each) {
    each(rank, host, state, pid, cpus, gpus, cpu_percent, memory, silent_for, attempt);
  }
};

struct Frame {
  std::string function;
  std::string file;
  int line = 0;

  bool operator==(const Frame&) const = default;
  void fields(auto& each) { each(function, file, line); }
};

struct RankStack {
  int rank = 0;
  std::string host;
  unsigned char state = '?';  ///< as ps shows it
  std::string wait_channel;
  std::vector<Frame> frames;  ///< of the main thread, innermost first; empty if it is not Python

  bool beating = false;   ///< its heartbeat is fresh, which clears it
  bool debugged = false;  ///< it is in a debugger, or has just left one

  void fields(auto& each) { each(rank, host, state, wait_channel, frames, beating, debugged); }
};

/// The answers of all launchers, joined.
template <typename Item>
struct Gathered {
  std::vector<Item> items;
  std::vector<std::string> silent_hosts;

  void fields(auto& each) { each(items, silent_hosts); }
};

}  // namespace launch::inspect
