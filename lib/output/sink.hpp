#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "os/fd.hpp"
#include "os/loop.hpp"

namespace launch::output {

/// Where a sink writes. After its first error it takes nothing more.
struct Target {
  int fd = -1;
  os::Fd owned;
  std::string name;
  bool failed = false;  ///< the sink's thread alone touches this
};

/// Writes on a thread of its own, so that a stuck reader or a slow disk never holds up the loop.
/// The thread starts with the first write, and is abandoned if it is stuck at the end.
class Sink {
 public:
  /// Producers should pause beyond this.
  static constexpr std::size_t kHighWater = 1 << 20;

  struct Events {
    os::Callback on_progress;  ///< no longer full, or empty when that was asked for
    std::function<void(const Target&, int error)> on_error;
  };

  Sink(os::Loop& loop, Events events);
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  ~Sink();

  /// Takes the content of `bytes`, and leaves it empty.
  void write(const std::shared_ptr<Target>& target, std::string& bytes);

  /// If it is, `on_progress` will follow.
  bool full() const;

  /// If it is not, `on_progress` will follow.
  bool empty() const;

  /// Rises as long as the reader takes anything.
  std::uint64_t bytes_written() const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace launch::output
