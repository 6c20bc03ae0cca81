#include "os/procfs.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/files.hpp"

namespace launch::os {
namespace {

std::string read_proc(pid_t pid, std::string_view file) {
  return read_file(sformat("/proc/{}/{}", pid, file)).value_or("");
}

// Answers from the kernel's lists of children where it keeps them, else from one pass over /proc.
class Family {
 public:
  Family() {
    if (!procfs_usable()) return;
    listed_ = exists(sformat("/proc/self/task/{}/children", ::getpid()));
    if (listed_) return;
    for (const auto& name : list_folder("/proc")) {
      const auto pid = static_cast<pid_t>(parse_integer(name).value_or(0));
      if (const auto info = pid > 0 ? process_info(pid) : std::nullopt) {
        scanned_[info->parent].push_back(pid);
      }
    }
  }

  std::vector<pid_t> children(pid_t pid) {
    if (!listed_) return scanned_[pid];
    std::vector<pid_t> found;
    for (const auto& thread : list_folder(sformat("/proc/{}/task", pid))) {
      for (const auto& word : split(read_proc(pid, "task/" + thread + "/children"), ' ')) {
        if (const auto child = parse_integer(word)) found.push_back(static_cast<pid_t>(*child));
      }
    }
    return found;
  }

 private:
  bool listed_ = false;
  std::map<pid_t, std::vector<pid_t>> scanned_;
};

}  // namespace

bool procfs_usable() {
  std::array<char, 32> self{};
  return ::readlink("/proc/self", self.data(), self.size() - 1) > 0 &&
         parse_integer(self.data()) == ::getpid();
}

std::optional<ProcessInfo> process_info(pid_t pid) {
  const std::string stat = read_proc(pid, "stat");
  const auto name_end = stat.rfind(") ");  // the name may hold anything
  if (name_end == std::string::npos) return std::nullopt;
  const auto fields = split(std::string_view(stat).substr(name_end + 2), ' ');
  if (fields.size() < 22) return std::nullopt;
  // Numbered as in proc(5).
  const auto field = [&](int number) { return parse_integer(fields[number - 3]).value_or(0); };
  return ProcessInfo{
      .state = fields[0][0],
      .parent = static_cast<pid_t>(field(4)),
      .cpu_seconds = static_cast<double>(field(14) + field(15) + field(16) + field(17)) /
                     static_cast<double>(::sysconf(_SC_CLK_TCK)),
      .resident_bytes = static_cast<std::uint64_t>(field(24) * ::sysconf(_SC_PAGESIZE))};
}

std::vector<pid_t> children_of(pid_t pid) {
  return Family().children(pid);
}

std::vector<pid_t> descendants_of(pid_t pid, const std::vector<pid_t>& spared) {
  Family family;
  std::vector<pid_t> found{pid};
  for (std::size_t next = 0; next < found.size(); ++next) {
    for (const pid_t child : family.children(found[next])) {
      if (std::find(spared.begin(), spared.end(), child) == spared.end()) found.push_back(child);
    }
  }
  found.erase(found.begin());
  return found;
}

bool catches_signal(pid_t pid, int signal) {
  constexpr std::string_view kField = "\nSigCgt:";
  const std::string status = read_proc(pid, "status");
  const auto at = status.find(kField);
  if (at == std::string::npos) return false;
  return (std::strtoull(status.c_str() + at + kField.size(), nullptr, 16) >> (signal - 1) & 1) != 0;
}

std::string wait_channel(pid_t pid) {
  const std::string channel = read_proc(pid, "wchan");
  return channel == "0" ? "" : channel;
}

}  // namespace launch::os
