#include "os/procfs.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/format.hpp"
#include "base/path.hpp"
#include "base/text.hpp"
#include "os/files.hpp"

namespace launch::os {
namespace {

std::string read_proc(pid_t pid, std::string_view file) {
  return read_file(sformat("/proc/{}/{}", pid, file)).value_or("");
}

bool in_signal_mask(pid_t pid, std::string_view field, int signal) {
  const std::string status = read_proc(pid, "status");
  const auto at = status.find(field);
  if (at == std::string::npos) return false;
  return (std::strtoull(status.c_str() + at + field.size(), nullptr, 16) >> (signal - 1) & 1) != 0;
}

std::string target_of(pid_t pid, int fd) {
  std::error_code gone;
  return std::filesystem::read_symlink(sformat("/proc/{}/fd/{}", pid, fd), gone);
}

std::optional<std::uint64_t> inode_of(std::string_view target, std::string_view kind) {
  if (!target.starts_with(kind)) return std::nullopt;
  return parse_integer(target.substr(kind.size(), target.size() - kind.size() - 1));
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
  const auto name_start = stat.find('(') + 1;
  const auto name_end = stat.rfind(") ");  // the name may hold anything
  if (name_end == std::string::npos) return std::nullopt;
  const auto fields = split(std::string_view(stat).substr(name_end + 2), ' ');
  if (fields.size() < 22) return std::nullopt;
  constexpr int kForkedWithoutExec = 0x40;  // PF_FORKNOEXEC, which ps shows too
  // Numbered as in proc(5).
  const auto field = [&](int number) { return parse_integer(fields[number - 3]).value_or(0); };
  return ProcessInfo{
      .state = fields[0][0],
      .name = stat.substr(name_start, name_end - name_start),
      .parent = static_cast<pid_t>(field(4)),
      .group = static_cast<pid_t>(field(5)),
      .session = static_cast<pid_t>(field(6)),
      .cpu_seconds = static_cast<double>(field(14) + field(15) + field(16) + field(17)) /
                     static_cast<double>(::sysconf(_SC_CLK_TCK)),
      .resident_bytes = static_cast<std::uint64_t>(field(24) * ::sysconf(_SC_PAGESIZE)),
      .start_ticks = field(22),
      .has_execed = (field(9) & kForkedWithoutExec) == 0};
}

ProcessInfo usage_of_tree(pid_t pid) {
  ProcessInfo total = process_info(pid).value_or(ProcessInfo());
  for (const pid_t descendant : descendants_of(pid)) {
    const auto info = process_info(descendant).value_or(ProcessInfo());
    total.cpu_seconds += info.cpu_seconds;
    total.resident_bytes = std::max(total.resident_bytes, info.resident_bytes);
  }
  return total;
}

std::uint64_t bytes_moved_by(pid_t pid) {
  std::uint64_t total = 0;
  for (const auto& line : split(read_proc(pid, "io"), '\n')) {
    if (line.starts_with("wchar: ") || line.starts_with("read_bytes: "))
      total += parse_integer(line.substr(line.find(' ') + 1)).value_or(0);
  }
  return total;
}

std::string pid_space() {
  const auto boot = read_file("/proc/sys/kernel/random/boot_id");
  std::error_code error;
  const std::string space = std::filesystem::read_symlink("/proc/self/ns/pid", error);
  return boot && !error && procfs_usable() ? sformat("{} {}", trim(*boot), space) : "";
}

bool has_hosts_pids() {
  constexpr ino_t kFirstPidNamespace = 0xEFFFFFFC;  // fixed in the kernel
  struct stat info{};
  return ::stat("/proc/self/ns/pid", &info) == 0 && info.st_ino == kFirstPidNamespace;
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

std::vector<std::string> command_line_of(pid_t pid) {
  return split(read_proc(pid, "cmdline"), '\0');
}

std::string program_name(pid_t pid) {
  const auto words = command_line_of(pid);
  if (words.empty()) return printable(process_info(pid).value_or(ProcessInfo()).name);
  std::string name = file_name(words[0].substr(0, words[0].find(" -")));  // it may have set a title
  const auto script = std::find_if(words.begin() + 1, words.end(), [](const std::string& word) {
    return (word.ends_with(".py") || word.ends_with(".sh")) && !contains(word, " ");
  });
  if (script != words.end()) name += " " + file_name(*script);
  return shorten(replace_all(printable(name), "\n", " "), 60);
}

std::string executable_of(pid_t pid) {
  std::error_code gone;
  return std::filesystem::read_symlink(sformat("/proc/{}/exe", pid), gone);
}

bool catches_signal(pid_t pid, int signal) {
  return in_signal_mask(pid, "\nSigCgt:", signal);
}

bool ignores_signal(pid_t pid, int signal) {
  return in_signal_mask(pid, "\nSigIgn:", signal);
}

std::map<int, std::string> descriptors_of(pid_t pid) {
  std::map<int, std::string> targets;
  for (const auto& name : list_folder(sformat("/proc/{}/fd", pid))) {
    const auto fd = static_cast<int>(parse_integer(name).value_or(0));
    targets[fd] = target_of(pid, fd);
  }
  return targets;
}

std::optional<std::uint64_t> pipe_at(pid_t pid, int fd) {
  return inode_of(target_of(pid, fd), "pipe:[");
}

std::vector<std::uint64_t> sockets_of(pid_t pid) {
  std::vector<std::uint64_t> sockets;
  for (const auto& [fd, target] : descriptors_of(pid)) {
    const auto inode = inode_of(target, "socket:[");
    if (inode && fd > STDERR_FILENO) sockets.push_back(*inode);
  }
  return sockets;
}

std::map<std::uint64_t, int> tcp_connections() {
  constexpr std::size_t kFarEnd = 2;
  constexpr std::size_t kInode = 9;
  std::map<std::uint64_t, int> ports;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    for (const auto& line : split(read_file(table).value_or(""), '\n')) {
      auto columns = split(line, ' ');
      std::erase(columns, "");
      const auto inode = columns.size() > kInode ? parse_integer(columns[kInode]) : std::nullopt;
      if (!inode) continue;
      const std::string port = columns[kFarEnd].substr(columns[kFarEnd].rfind(':') + 1);
      ports[*inode] = static_cast<int>(std::strtol(port.c_str(), nullptr, 16));
    }
  }
  return ports;
}

std::string wait_channel(pid_t pid) {
  const std::string channel = read_proc(pid, "wchan");
  return channel == "0" ? "" : channel;
}

}  // namespace launch::os
