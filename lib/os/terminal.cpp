#include "os/terminal.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "os/files.hpp"

namespace launch::os {

std::optional<Pipe> make_pseudo_terminal() {
  Fd master(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
  std::array<char, 64> name{};
  if (!master || ::unlockpt(master.get()) != 0 ||
      ::ptsname_r(master.get(), name.data(), name.size()) != 0) {
    return std::nullopt;
  }
  Fd slave = open_file(name.data(), O_RDWR);
  termios settings{};
  if (!slave || ::tcgetattr(slave.get(), &settings) != 0) return std::nullopt;
  settings.c_oflag &= ~OPOST;  // the real terminal adds the carriage returns
  ::tcsetattr(slave.get(), TCSANOW, &settings);
  return Pipe{std::move(master), std::move(slave)};
}

void copy_window_size(int from, int to, int margin) {
  winsize size{};
  if (::ioctl(from, TIOCGWINSZ, &size) != 0) return;
  if (size.ws_col > 2 * margin) size.ws_col -= margin;
  ::ioctl(to, TIOCSWINSZ, &size);
}

// Only standard input matters: it is the one descriptor of the real terminal that a rank gets.
TerminalState::TerminalState() : group_(::getpgrp()) {
  termios settings{};
  if (::tcgetattr(STDIN_FILENO, &settings) == 0 && in_foreground()) saved_ = settings;
}

bool TerminalState::in_foreground() const {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground <= 0 || foreground == group_;
}

void TerminalState::restore() const {
  if (saved_ && in_foreground()) ::tcsetattr(STDIN_FILENO, TCSANOW, &*saved_);
}

}  // namespace launch::os
