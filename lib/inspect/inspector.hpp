#pragma once

#include <functional>
#include <list>
#include <string>

#include "base/environment.hpp"
#include "inspect/control_server.hpp"
#include "inspect/messages.hpp"
#include "inspect/stack_collector.hpp"
#include "inspect/subject.hpp"
#include "inspect/watchdog.hpp"
#include "job/spec.hpp"

namespace launch::inspect {

/// Looks into the running job, on this node and through the other launchers: for `launch ctl`,
/// and to find the rank that hangs.
class Inspector {
 public:
  using Reply = std::function<void(std::string)>;

  struct Settings {
    const job::JobSpec& spec;
    const Environment& env;
    std::string interpreter;
    std::string run_folder;
    int pid = 0;  ///< of the process that the user started
  };

  Inspector(os::Loop& loop, os::Reaper& reaper, Subject& subject, const Settings& settings);

  void ranks_started();
  void stop_watching() { watchdog_.stop(); }
  /// Time in which the ranks could not run is not held against them.
  void set_paused(bool paused) { watchdog_.set_paused(paused); }
  /// Their streams are about to close.
  void ranks_ended();

  /// Answers for this node alone.
  void answer(const std::string& question, const Reply& reply);

 private:
  void answer_for_job(const std::string& question, const Reply& reply);
  template <typename Item>
  void gather(const Question& question, Duration limit, std::function<void(Gathered<Item>)> done);
  void measure_ranks(const Reply& reply);
  std::vector<int> signal_ranks(const Question& question) const;
  std::vector<Duration> silence();
  void on_overdue(const supervise::Due& due);
  bool waits_for_debugger(const std::vector<RankStack>& stacks);
  void declare_hang(const supervise::Due& due, const Gathered<RankStack>& stacks);

  os::Loop& loop_;
  Subject& subject_;
  std::string program_;
  int pid_;
  TimePoint born_ = Clock::now();
  StackCollector collector_;
  Watchdog watchdog_;
  std::list<os::Timer> samplers_;
  bool said_debugger_ = false;
  ControlServer server_;
};

}  // namespace launch::inspect
