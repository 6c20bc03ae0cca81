#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "agent/error_files.hpp"
#include "agent/folders.hpp"
#include "agent/leftovers.hpp"
#include "agent/setup.hpp"
#include "hang/live_ranks.hpp"
#include "hang/stack_hook.hpp"
#include "os/children.hpp"
#include "output/relay.hpp"
#include "supervise/supervisor.hpp"
#include "topology/memory.hpp"

namespace launch::agent {

/// The ranks of one attempt on this node: starts them, signals them, and records what they leave.
class Attempt {
 public:
  /// What attempts share.
  struct Surroundings {
    const Setup& setup;
    os::Loop& loop;
    os::Reaper& reaper;
    output::Relay& relay;
    LogFolders& logs;
    os::RunFolder& run_folder;
    const hang::StackHook* hook = nullptr;
    preload::ForkServer* preload = nullptr;
    Environment variables;  ///< for every rank: payloads, the timer FIFO
  };

  Attempt(Surroundings surroundings, job::Membership membership,
          std::function<void(supervise::Fate)> on_exit);
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt();

  /// Throws Error; the ranks that it did start are then still running.
  void start();

  /// Whether a rank that still runs has a connection, or has just printed an error.
  bool survivors_may_end_alone();

  /// From now on, a rank's end is our doing, and `signal` is how.
  void begin_stop(int signal);

  /// Signals those that `begin_stop` has chosen.
  void signal_trainers(int signal) const { leftovers_.signal_trainers(signal); }

  /// Signals each rank's process group.
  void signal(int signal) const;

  /// Signals the ranks alone: their workers and helpers would take SIGUSR1 for their own, or die of
  /// it.
  void notify(int signal) const;

  /// Whether every rank has been reaped.
  bool ranks_gone() const { return running_ == 0; }

  /// Whether the ranks' error files have been read. If not, `done` follows.
  bool read_error_files(const os::Callback& done);

  Leftovers& leftovers() { return leftovers_; }

  /// For people: whom the end of the attempt waits for.
  std::string describe_awaited() const;

  /// Fills in when and where, and which ranks an --exit-timeout is about.
  void note(supervise::Interruption why);
  void note_timer(pid_t pid, const std::string& scope);

  std::vector<pid_t> pids() const;
  std::vector<hang::LiveRank> live_ranks() const;
  supervise::NodeResult result();

 private:
  struct Rank {
    hang::LiveRank live;
    supervise::RankResult result;
    std::string error_file;
    std::optional<output::Tail> last_words;  ///< what comes later is from its helpers

    output::Tail tail() const { return last_words ? *last_words : live.output.tail(); }
  };

  Environment file_variables(int local_rank);
  os::Launch prepare(plan::RankPlan& plan, Rank& rank, output::WriteEnds& ends, bool hooked);
  void adopt(Rank& rank, pid_t pid);
  void on_exit(Rank& rank, const os::Exit& exit);
  void gather_evidence(Rank& rank);
  std::vector<int> running_ranks() const;
  std::optional<supervise::Complaint> complaint_of(const Rank& rank) const;

  Surroundings with_;
  job::Membership membership_;
  std::function<void(supervise::Fate)> on_exit_;
  std::string host_;
  os::Fd no_input_;
  std::vector<Rank> ranks_;
  int running_ = 0;
  std::size_t fallen_ = 0;
  Leftovers leftovers_;
  ErrorFiles error_files_{with_.loop};
  std::optional<double> stopped_at_;
  std::set<int> signals_sent_;
  std::vector<supervise::Interruption> interruptions_;
  std::optional<topology::Memory> memory_;
  std::int64_t memory_kills_ = 0;
};

}  // namespace launch::agent
