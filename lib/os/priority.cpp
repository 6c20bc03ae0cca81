#include "os/priority.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/files.hpp"
#include "os/procfs.hpp"

namespace launch::os {
namespace {

// This leaves it a quarter of a busy CPU. With less, a job that keeps all its CPUs busy would
// starve it.
constexpr int kNicer = 5;

int own_nice() {
  return ::getpriority(PRIO_PROCESS, ::getpid());
}

// Each thread has its own nice value, so one that is about to end can try it.
bool may_lower_nice() try {
  bool allowed = false;
  std::thread([&] {
    const int nice = own_nice();
    allowed =
        ::setpriority(PRIO_PROCESS, 0, nice + 1) == 0 && ::setpriority(PRIO_PROCESS, 0, nice) == 0;
  }).join();
  return allowed;
} catch (const std::system_error&) {
  return false;
}

void swap_policy(pid_t thread, int from, int to) {
  const sched_param none{};
  if (::sched_getscheduler(::getpid()) == SCHED_OTHER && ::sched_getscheduler(thread) == from)
    ::sched_setscheduler(thread, to, &none);
}

void set_memory_score(pid_t pid, std::string_view score) {
  if (const Fd file = open_file(sformat("/proc/{}/oom_score_adj", pid), O_WRONLY))
    write_all(file.get(), score);
}

}  // namespace

void lower_priority(pid_t pid) {
  static const bool reversible = may_lower_nice();
  if (reversible) ::setpriority(PRIO_PROCESS, pid, own_nice() + kNicer);
  swap_policy(pid, SCHED_OTHER, SCHED_BATCH);
  set_memory_score(pid, "1000");
}

void restore_priority(pid_t pid) {
  auto family = descendants_of(pid);
  family.push_back(pid);
  const std::string score = read_file("/proc/self/oom_score_adj").value_or("0");
  for (const pid_t process : family) {
    set_memory_score(process, score);
    for (const auto& name : list_folder(sformat("/proc/{}/task", process))) {
      const auto thread = static_cast<pid_t>(parse_integer(name).value_or(process));
      // One that has chosen a nice value of its own keeps it.
      if (::getpriority(PRIO_PROCESS, thread) == std::min(own_nice() + kNicer, 19))
        ::setpriority(PRIO_PROCESS, thread, own_nice());
      swap_policy(thread, SCHED_BATCH, SCHED_OTHER);
    }
  }
}

}  // namespace launch::os
