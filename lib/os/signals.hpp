#pragma once

#include <csignal>
#include <optional>
#include <set>

#include "os/fd.hpp"

/// Signals are blocked and read, never caught: no handler runs, and pid 1 gets them too.
namespace launch::os {

sigset_t block_signals(const std::set<int>& signals);

/// Whether we were started with the signal ignored, as under nohup.
bool is_ignored(int signal);

/// Blocked signals, as a descriptor that the loop can watch.
class SignalReader {
 public:
  explicit SignalReader(const sigset_t& signals);

  int fd() const { return fd_.get(); }
  std::optional<int> take() const;

 private:
  Fd fd_;
};

}  // namespace launch::os
