#include "os/fd.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace launch::os {

void Fd::reset(int fd) {
  if (fd_ >= 0) {
    const int saved = errno;
    ::close(fd_);
    errno = saved;
  }
  fd_ = fd;
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw system_failure("make a pipe");
  return {Fd(ends[0]), Fd(ends[1])};
}

std::pair<Fd, Fd> make_socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_failure("make a socket pair");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

Fd make_memory_file(const char* label) {
  Fd file(static_cast<int>(::syscall(SYS_memfd_create, label, MFD_CLOEXEC)));
  if (!file) throw system_failure("make a file in memory");
  return file;
}

int write_all(int fd, std::string_view bytes) {
  return write_some(fd, bytes);
}

int write_some(int fd, std::string_view& bytes) {
  while (!bytes.empty()) {
    const auto written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

int read_all(int fd, std::string& bytes, std::size_t limit) {
  std::array<char, 8192> buffer;
  while (bytes.size() < limit) {
    const auto got = ::read(fd, buffer.data(), std::min(buffer.size(), limit - bytes.size()));
    if (got == 0) break;
    if (got > 0) {
      bytes.append(buffer.data(), got);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

bool same_destination(int a, int b) {
  struct stat first{};
  struct stat second{};
  return ::fstat(a, &first) == 0 && ::fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

}  // namespace launch::os
