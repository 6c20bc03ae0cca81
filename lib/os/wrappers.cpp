#include "os/wrappers.hpp"

#include <algorithm>

#include "os/procfs.hpp"

namespace launch::os {
namespace {

std::string name_of(pid_t pid) {
  return process_info(pid).value_or(ProcessInfo()).name;
}

}  // namespace

bool is_wrapper(pid_t pid) {
  const std::string name = name_of(pid);
  return wait_channel(pid) == "do_wait" || name == "sh" || name == "bash" || name == "dash" ||
         name == "zsh" || name == "timeout";
}

std::optional<pid_t> find_catcher(pid_t pid, int signal) {
  if (catches_signal(pid, signal)) return pid;
  for (const pid_t below : descendants_of(pid)) {
    if (catches_signal(below, signal)) return below;
  }
  return std::nullopt;
}

pid_t find_worker(pid_t pid) {
  const auto is_stopped = [](pid_t one) {
    return process_info(one).value_or(ProcessInfo()).state == 'T';
  };
  if (is_stopped(pid)) return pid;
  const auto below = descendants_of(pid);
  if (const auto stopped = std::find_if(below.begin(), below.end(), is_stopped);
      stopped != below.end())
    return *stopped;
  while (is_wrapper(pid)) {
    const auto children = children_of(pid);
    if (children.empty()) break;
    const auto python = std::find_if(children.begin(), children.end(), [](pid_t child) {
      return name_of(child).starts_with("python");
    });
    pid = python != children.end() ? *python : children.front();
  }
  return pid;
}

}  // namespace launch::os
