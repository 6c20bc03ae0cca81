#include "hang/stack_hook.hpp"

#include <fcntl.h>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/files.hpp"
#include "os/procfs.hpp"

namespace launch::hang {
namespace {

constexpr std::string_view kSource =
#include "sitecustomize.inc"
    ;
constexpr std::string_view kInspector =
#include "inspector.inc"
    ;

}  // namespace

os::Fd open_stack_file(pid_t pid) {
  for (const auto& [fd, target] : os::descriptors_of(pid)) {
    if (contains(target, "/launch-") && contains(target, "/hook/stack."))
      return os::open_file(sformat("/proc/{}/fd/{}", pid, fd), O_RDWR | O_TRUNC);
  }
  return {};
}

StackHook::StackHook(os::RunFolder& run_folder) {
  if (contains(run_folder.path(), ":")) return;  // which PYTHONPATH cannot hold
  folder_ = os::parent_path(run_folder.keep_file("hook/sitecustomize.py", kSource));
  run_folder.keep_file("hook/inspector.py", kInspector);
}

void StackHook::add_to(Environment& set, const Environment& inherited) const {
  if (folder_.empty()) return;
  auto users = lookup(set, "PYTHONPATH");
  if (!users) users = lookup(inherited, "PYTHONPATH");
  // An empty entry would mean the working folder.
  set["PYTHONPATH"] = !users ? folder_ : folder_ + ":" + (users->empty() ? folder_ : *users);
}

}  // namespace launch::hang
