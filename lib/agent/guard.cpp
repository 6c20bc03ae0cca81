#include "agent/guard.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/signal_names.hpp"
#include "os/children.hpp"
#include "os/procfs.hpp"
#include "os/signals.hpp"
#include "supervise/supervisor.hpp"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/lsan_interface.h>
#endif

namespace launch::agent {
namespace {

void pass_on(const os::Fd& socket, int signal) {
  const auto byte = static_cast<unsigned char>(signal);
  ::send(socket.get(), &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

// Returns once we are continued.
void suspend_self(const siginfo_t& cause) {
  sigset_t pending;
  if (::sigpending(&pending) == 0 && sigismember(&pending, SIGCONT) == 1) return;  // already over
  if (cause.si_code != SI_KERNEL) {
    ::raise(SIGSTOP);
    return;
  }
  // From a keyboard it takes its default course, which is nothing where no shell could continue us.
  ::raise(SIGTSTP);
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  ::sigprocmask(SIG_UNBLOCK, &stop, nullptr);
  ::sigprocmask(SIG_BLOCK, &stop, nullptr);
}

// Returns the keeper's wait status.
int relay_signals(const sigset_t& signals, pid_t keeper, const os::Fd& socket) {
  while (true) {
    siginfo_t info{};
    const int signal = ::sigwaitinfo(&signals, &info);
    if (signal == SIGCHLD) {
      int status = 0;
      // As pid 1 of a container, we are also handed other people's orphans.
      for (pid_t pid = 0; (pid = ::waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == keeper) return status;
      }
    } else if (signal > 0 && signal != SIGCONT) {
      pass_on(socket, signal);
      if (signal != SIGTSTP) continue;
      suspend_self(info);
      pass_on(socket, SIGCONT);
    }
  }
}

[[noreturn]] void become_keeper(Lifeline& lifeline,
                                const std::function<int(Lifeline&)>& keep) noexcept {
  ::setpgid(0, 0);
  ::prctl(PR_SET_NAME, "rank-keeper");  // so that `pkill -9 launch` leaves someone to clean up
  const int status = keep(lifeline);
#if defined(__SANITIZE_ADDRESS__)
  __lsan_do_leak_check();
#endif
  ::_exit(status);  // an output thread may be stuck in a write
}

}  // namespace

sigset_t take_over_signals(const job::SupervisionSpec& spec) {
  std::set<int> signals = spec.stop_signals;
  signals.insert({SIGUSR1, SIGUSR2, SIGTSTP, SIGWINCH});
  std::erase_if(signals, os::is_ignored);
  std::signal(SIGCHLD, SIG_DFL);  // ignored, it would throw the ranks' statuses away
  signals.insert({SIGCHLD, SIGCONT});
  // Blocked and never read, these turn into errors from the calls that raise them.
  os::block_signals({SIGPIPE, SIGXFSZ, SIGTTOU});
  return os::block_signals(signals);
}

int guard(const sigset_t& signals, const std::function<int(Lifeline&)>& keep) {
  // A shell that ran us with exec may have left us its children, such as that of `> >(tee log)`.
  const auto strangers = os::has_children() ? os::children_of(::getpid()) : std::vector<pid_t>();
  os::become_subreaper();
  auto [ours, theirs] = os::make_socket_pair(SOCK_STREAM);
  Lifeline lifeline{std::move(theirs), ::getpid(), signals};
  const pid_t keeper = ::fork();
  if (keeper < 0) {
    throw launcher_error(
        "cannot start a process: {}; raise the process limit (ulimit -u, or the cgroup's pids.max)",
        errno_text());
  }
  if (keeper == 0) {
    ours.reset();
    become_keeper(lifeline, keep);
  }
  lifeline.socket.reset();
  const int status = relay_signals(signals, keeper, ours);
  if (WIFEXITED(status)) return WEXITSTATUS(status);

  os::kill_children_and_wait(supervise::Supervisor::kKillLimit, strangers);
  lifeline.terminal.restore();
  throw Error(exit_status::of_signal(WTERMSIG(status)),
              sformat("the supervising process (rank-keeper, pid {}) was killed by {}", keeper,
                      signal_name(WTERMSIG(status))));
}

}  // namespace launch::agent
