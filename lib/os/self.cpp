#include "os/self.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "base/encoding.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "os/files.hpp"
#include "os/syscalls.hpp"

namespace launch::os {
namespace {

rlimit inherited_limits() {
  static const rlimit limits = [] {
    rlimit current{};
    ::getrlimit(RLIMIT_NOFILE, &current);
    return current;
  }();
  return limits;
}

}  // namespace

Environment current_environment() {
  Environment env;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto equals = text.find('=');
    if (equals != std::string_view::npos) {
      env.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return env;
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string executable_path() {
  std::array<char, PATH_MAX> path{};
  const auto size = ::readlink("/proc/self/exe", path.data(), path.size());
  return size > 0 ? std::string(path.data(), size) : "";
}

std::vector<int> allowed_cpus() {
  // The kernel refuses a mask smaller than its own.
  std::vector<cpu_set_t> mask(1);
  const auto bytes = [&] { return mask.size() * sizeof(cpu_set_t); };
  while (::sched_getaffinity(0, bytes(), mask.data()) != 0) {
    if (errno != EINVAL || mask.size() > 1024) throw system_failure("read the CPU affinity");
    mask.resize(mask.size() * 2);
  }
  std::vector<int> cpus;
  for (std::size_t cpu = 0; cpu < bytes() * CHAR_BIT; ++cpu) {
    if (CPU_ISSET_S(cpu, bytes(), mask.data())) cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  if (::syscall(SYS_getrandom, bytes.data(), count, 0) == static_cast<long>(count)) return bytes;
  bytes = read_file("/dev/urandom", count).value_or("");
  if (bytes.size() != count) throw system_failure("get random bytes");
  return bytes;
}

std::string random_uuid() {
  std::string bytes = random_bytes(16);
  bytes[6] = static_cast<char>((bytes[6] & 0x0F) | 0x40);  // version 4
  bytes[8] = static_cast<char>((bytes[8] & 0x3F) | 0x80);
  return format_uuid(bytes);
}

void fill_standard_descriptors() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDWR);
  }
}

void hide_inherited_descriptors() {
  if (::syscall(kCloseRange, STDERR_FILENO + 1, ~0U, kCloseRangeCloexec) == 0) return;
  for (const auto& name : list_folder("/proc/self/fd")) {
    const auto fd = static_cast<int>(parse_integer(name).value_or(0));
    if (fd > STDERR_FILENO) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
}

void open_procfs_to_user() {
  if (::getauxval(AT_SECURE) == 0) ::prctl(PR_SET_DUMPABLE, 1);
}

std::uint64_t raise_descriptor_limit() {
  const rlimit raised{inherited_limits().rlim_max, inherited_limits().rlim_max};
  return ::setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : inherited_limits().rlim_cur;
}

std::uint64_t inherited_descriptor_limit() {
  return inherited_limits().rlim_cur;
}

}  // namespace launch::os
