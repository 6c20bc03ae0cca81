#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "base/time.hpp"

/// Reaping and signalling. We are a subreaper, so every orphan below us becomes our child, and the
/// pid of a child cannot be reused until we reap it. That is what makes a signal safe to send.
namespace launch::os {

struct Exit {
  int code = 0;    ///< meaningful when `signal` is 0
  int signal = 0;  ///< the one that killed it
  std::uint64_t peak_memory = 0;

  /// As a shell reports it.
  int status() const { return signal != 0 ? 128 + signal : code; }
};

/// The one place where children are waited for.
class Reaper {
 public:
  /// `pid` must be an unreaped child. The callback runs once.
  void watch(pid_t pid, std::function<void(const Exit&)> on_exit);
  void forget(pid_t pid);

  /// Collects every child that has ended, watched or not. Call it on SIGCHLD.
  void reap();

  /// While one of these exists, nothing is collected. A child that another thread has started
  /// therefore keeps its pid and its status until it can be watched. Call `reap` afterwards.
  using Pause = std::shared_ptr<const void>;
  Pause pause() const { return pauses_; }

 private:
  Pause pauses_ = std::make_shared<char>();
  std::map<pid_t, std::function<void(const Exit&)>> watched_;
};

/// A helper process that leads its own group, all of which is killed with this object.
class Child {
 public:
  Child(Reaper& reaper, pid_t pid, std::function<void(const Exit&)> on_exit);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  bool running() const { return running_; }

 private:
  Reaper& reaper_;
  pid_t pid_;
  bool running_ = true;
};

void become_subreaper();

bool has_children();

/// Whether a child of ours is in the group, which proves that the group is ours.
bool owns_group(pid_t group);

/// Does nothing unless the group is ours.
void signal_group(pid_t group, int signal);

/// Signals a process at any depth below us, and nothing else that may have taken its pid.
bool signal_descendant(pid_t pid, int signal);

/// The same, but its handler sees the signal come from its parent.
bool signal_as_its_parent(pid_t pid, int signal);

/// Sends SIGKILL to every child but the `spared`, and returns those children. Their own children
/// come to us as they die, so call it after each reaping until it returns none.
std::vector<pid_t> kill_children(const std::vector<pid_t>& spared = {});
std::vector<pid_t> kill_children(const std::function<bool(pid_t)>& is_spared);

/// The same, to the end or for `limit`, without a loop. SIGCHLD must be blocked.
void kill_children_and_wait(Duration limit);

}  // namespace launch::os
