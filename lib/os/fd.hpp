#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace launch::os {

/// Owns a descriptor. Every one that we open is close-on-exec.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset(int fd = -1);

 private:
  int fd_ = -1;
};

struct Pipe {
  Fd read;
  Fd write;
};

Pipe make_pipe();

/// Two connected Unix sockets of `type`, such as SOCK_STREAM.
std::pair<Fd, Fd> make_socket_pair(int type);

/// A file in memory, without a name. Throws Error.
Fd make_memory_file(const char* label);

/// Waits as long as it takes, also on a non-blocking descriptor. Returns 0 or an errno.
int write_all(int fd, std::string_view bytes);

/// The same, but leaves in `bytes` what an error kept it from writing.
int write_some(int fd, std::string_view& bytes);

/// Appends to `bytes` until the end of the input, or until it holds `limit`. Returns 0 or an errno.
int read_all(int fd, std::string& bytes, std::size_t limit);

/// Whether two descriptors lead to one file, pipe or terminal.
bool same_destination(int a, int b);

}  // namespace launch::os
