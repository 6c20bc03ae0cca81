#pragma once

#include <sys/types.h>
#include <termios.h>

#include <optional>

#include "os/fd.hpp"

namespace launch::os {

/// A pipe whose writer sees a terminal. Bytes pass unchanged. None if the system has no more.
std::optional<Pipe> make_pseudo_terminal();

/// Gives `to` the size of `from`, narrower by `margin` columns.
void copy_window_size(int from, int to, int margin);

/// The terminal's settings as they were at the start, for ranks may die with it in raw mode.
class TerminalState {
 public:
  TerminalState();

  /// Leaves the terminal alone if it belongs to another foreground job. Needs SIGTTOU blocked.
  void restore() const;

  /// False only if standard input is our terminal, and another job has it.
  bool in_foreground() const;

 private:
  std::optional<termios> saved_;
  pid_t group_;
};

}  // namespace launch::os
