#include "supervise/trainers.hpp"

#include <algorithm>
#include <csignal>
#include <map>
#include <tuple>

namespace launch::supervise {
namespace {

using Processes = std::vector<const Process*>;
using OnSignal = Process::OnSignal;

bool is_python(const Process& process) {
  const std::string& name = process.name;
  return name.starts_with("python") || name.starts_with("pt_") || name.ends_with(".py");
}

class Family {
 public:
  explicit Family(const std::vector<Process>& processes) {
    for (const auto& process : processes) {
      by_pid_[process.pid] = &process;
      children_[process.parent].push_back(&process);
      if (process.input_pipe != 0) readers_[process.input_pipe].push_back(&process);
    }
  }

  const Processes& children_of(const Process& process) { return children_[process.pid]; }

  Processes ancestors_of(const Process& process) const {
    Processes found;
    for (auto up = by_pid_.find(process.parent);
         up != by_pid_.end() && found.size() < by_pid_.size();
         up = by_pid_.find(up->second->parent)) {
      found.push_back(up->second);
    }
    return found;
  }

  /// Walks down from `top`, and returns the first process on each path that passes the test.
  template <typename Test>
  Processes topmost(const Process& top, const Test& test) {
    Processes found;
    for (Processes open{&top}; !open.empty();) {
      const Process* process = open.back();
      open.pop_back();
      const Processes& below = children_of(*process);
      if (test(*process)) {
        found.push_back(process);
      } else {
        open.insert(open.end(), below.begin(), below.end());
      }
    }
    return found;
  }

  /// Adds whatever passes the trainer's output on, as `tee` does. If that died first, the trainer
  /// would die of its next print.
  void add_readers(const Process& trainer, std::set<int>& readers) {
    for (Processes open{&trainer}; !open.empty();) {
      const Process* writer = open.back();
      open.pop_back();
      for (const auto pipe : writer->output_pipes) {
        for (const Process* reader : readers_[pipe]) {
          if (readers.insert(reader->pid).second) open.push_back(reader);
        }
      }
    }
  }

 private:
  std::map<int, const Process*> by_pid_;
  std::map<int, Processes> children_;
  std::map<std::uint64_t, Processes> readers_;
};

// Those that have joined the job, if any has. Otherwise those that the wrappers wait for, and of
// these the likeliest: Python before other programs, the attached before the detached, and one
// with a handler before one without.
Processes trainers_of(const Process& rank, Family& family) {
  Processes found = family.topmost(rank, [](const Process& one) { return one.uses_store; });
  if (!found.empty()) return found;
  found = family.topmost(
      rank, [&](const Process& one) { return !one.wrapper || family.children_of(one).empty(); });
  const auto likeness = [&](const Process* one) {
    return std::tuple(is_python(*one), one->session == rank.session,
                      one->on_signal == OnSignal::kCatches);
  };
  std::tuple best(false, false, false);
  for (const Process* one : found) best = std::max(best, likeness(one));
  std::erase_if(found, [&](const Process* one) { return likeness(one) != best; });
  return found;
}

// A pipe that the trainer writes to, and its wrapper does not, is one that the wrapper made to
// read.
bool reads_output(const Process& wrapper, const Process& trainer) {
  return !std::ranges::includes(wrapper.output_pipes, trainer.output_pipes);
}

// That includes what a worker runs, such as a decoder.
bool loads_data(const Process& process, const Family& family) {
  return process.data_worker || process.forks_workers ||
         std::ranges::any_of(family.ancestors_of(process), &Process::data_worker);
}

void add_trainer(const Process& trainer, const Process& rank, int signal, Family& family,
                 Reach& reach) {
  reach.trainers.insert(trainer.pid);
  family.add_readers(trainer, reach.spared);
  Processes handlers = family.ancestors_of(trainer);
  std::erase_if(handlers, [&](const Process* one) {
    return one->group != rank.group || one->on_signal != OnSignal::kCatches;
  });
  const bool catches = trainer.on_signal == OnSignal::kCatches;
  if (trainer.group != rank.group && !handlers.empty()) {
    // The wrapper may have shielded the trainer so as to tell it in its own way. A shell catches
    // signals unasked, and so proves less than a Python program that has made the group itself.
    const Process& nearest = *handlers.front();
    if (!catches || (is_python(nearest) && nearest.pid == trainer.parent)) return;
  }
  reach.groups.insert(trainer.group);
  if (signal != SIGINT || !catches) return;
  for (const Process* handler : handlers) {
    // subprocess.run kills its child on KeyboardInterrupt.
    if (handler->wrapper && is_python(*handler) && !reads_output(*handler, trainer))
      reach.paused.insert(handler->pid);
  }
}

}  // namespace

Reach reach_of_stop(const std::vector<Process>& processes, const std::vector<int>& ranks,
                    int signal) {
  Reach reach{.groups = {ranks.begin(), ranks.end()}};
  const std::set<int> running = reach.groups;
  Family family(processes);
  for (const auto& process : processes) {
    if (!running.contains(process.pid)) continue;
    for (const Process* trainer : trainers_of(process, family))
      add_trainer(*trainer, process, signal, family, reach);
  }
  for (const auto& process : processes) {
    // coreutils' timeout would pass on two more copies, which interrupt a trainer that is saving.
    const bool repeats = process.name == "timeout" && !family.children_of(process).empty();
    if (repeats || process.on_signal == OnSignal::kIgnores) reach.spared.insert(process.pid);
    // torch answers a worker's death with an exception, even in a handler that is saving. At SIGINT
    // a worker exits 0, which raises nothing.
    if (signal != SIGINT && reach.groups.contains(process.group) && loads_data(process, family))
      reach.spared.insert(process.pid);
  }
  for (const int pid : reach.trainers) reach.spared.erase(pid);
  return reach;
}

}  // namespace launch::supervise
