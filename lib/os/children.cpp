#include "os/children.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "os/fd.hpp"
#include "os/procfs.hpp"
#include "os/syscalls.hpp"

namespace launch::os {
namespace {

bool has_child(idtype_t kind, pid_t id) {
  siginfo_t info{};
  return ::waitid(kind, id, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

bool descends_from_us(pid_t pid) {
  const pid_t self = ::getpid();
  while (pid > 1 && pid != self) pid = process_info(pid).value_or(ProcessInfo()).parent;
  return pid == self;
}

// `info` may be null.
bool signal_if_ours(pid_t pid, int signal, siginfo_t* info) {
  // The descriptor pins the process first; only then is it worth asking whose it is.
  const Fd process(static_cast<int>(::syscall(kPidfdOpen, pid, 0)));
  const bool gone = !process && errno == ESRCH;
  if (gone || pid == ::getpid() || !descends_from_us(pid)) return false;
  if (process) return ::syscall(kPidfdSendSignal, process.get(), signal, info, 0) == 0;
  // Before Linux 5.3, this is the best there is.
  if (info != nullptr) return ::syscall(SYS_rt_sigqueueinfo, pid, signal, info) == 0;
  return ::kill(pid, signal) == 0;
}

}  // namespace

void Reaper::watch(pid_t pid, std::function<void(const Exit&)> on_exit) {
  watched_[pid] = std::move(on_exit);
}

void Reaper::forget(pid_t pid) {
  watched_.erase(pid);
}

void Reaper::reap() {
  if (pauses_.use_count() > 1) return;
  int status = 0;
  rusage usage{};
  for (pid_t pid = 0; (pid = ::wait4(-1, &status, WNOHANG | __WALL, &usage)) > 0;) {
    auto entry = watched_.extract(pid);
    if (!entry) continue;
    entry.mapped()(Exit{.code = WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                        .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
                        .peak_memory = static_cast<std::uint64_t>(usage.ru_maxrss) * 1024});
  }
}

Child::Child(Reaper& reaper, pid_t pid, std::function<void(const Exit&)> on_exit)
    : reaper_(reaper), pid_(pid) {
  reaper_.watch(pid, [this, on_exit = std::move(on_exit)](const Exit& exit) {
    running_ = false;
    signal_group(pid_, SIGKILL);
    on_exit(exit);
  });
}

Child::~Child() {
  if (!running_) return;
  reaper_.forget(pid_);
  signal_group(pid_, SIGKILL);
}

void become_subreaper() {
  if (::prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw system_failure("become a subreaper");
}

bool has_children() {
  return has_child(P_ALL, 0);
}

bool owns_group(pid_t group) {
  return group > 0 && has_child(P_PGID, group);
}

void signal_group(pid_t group, int signal) {
  if (owns_group(group)) ::kill(-group, signal);
}

bool signal_as_its_parent(pid_t pid, int signal) {
  siginfo_t info{};
  info.si_signo = signal;
  info.si_code = SI_QUEUE;  // with which the sender fills in the rest
  info.si_pid = process_info(pid).value_or(ProcessInfo()).parent;
  info.si_uid = ::getuid();
  return signal_if_ours(pid, signal, &info);
}

bool signal_descendant(pid_t pid, int signal) {
  if (has_child(P_PID, pid)) return ::kill(pid, signal) == 0;
  return signal_if_ours(pid, signal, nullptr);
}

std::vector<pid_t> kill_children(const std::vector<pid_t>& spared) {
  return kill_children(
      [&](pid_t pid) { return std::find(spared.begin(), spared.end(), pid) != spared.end(); });
}

std::vector<pid_t> kill_children(const std::function<bool(pid_t)>& is_spared) {
  if (!has_children()) return {};
  std::vector<pid_t> children = children_of(::getpid());
  std::erase_if(children, is_spared);
  const pid_t our_session = ::getsid(0);
  for (const pid_t child : children) {
    // Any other session was made below us. Killing its group outruns a process that keeps forking.
    const pid_t group = ::getpgid(child);
    if (::getsid(child) != our_session && !is_spared(group)) signal_group(group, SIGKILL);
    ::kill(child, SIGKILL);
  }
  return children;
}

void kill_children_and_wait(Duration limit) {
  sigset_t child_ended;
  sigemptyset(&child_ended);
  sigaddset(&child_ended, SIGCHLD);
  const TimePoint deadline = Clock::now() + limit;
  while (!kill_children().empty() && Clock::now() < deadline) {
    const timespec turn{0, 20'000'000};
    ::sigtimedwait(&child_ended, nullptr, &turn);
    Reaper().reap();
  }
}

}  // namespace launch::os
