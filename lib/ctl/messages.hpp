#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "hang/stack.hpp"
#include "supervise/outcome.hpp"

/// What `launch ctl` and launchers ask and tell each other. `fields` is for rpc/wire.hpp, and a
/// change to any of them needs a new rpc::kProtocolVersion.
namespace launch::ctl {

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
  supervise::Phase phase = supervise::Phase::kStarting;
  int ranks = 0;
  int attempt = 0;
  Duration age{};

  void fields(auto& each) { each(pid, run_id, program, phase, ranks, attempt, age); }
};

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

/// The answers of all launchers, joined.
template <typename Item>
struct Gathered {
  std::vector<Item> items;
  std::vector<std::string> silent_hosts;

  void fields(auto& each) { each(items, silent_hosts); }
};

}  // namespace launch::ctl
