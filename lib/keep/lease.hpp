#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "os/worker.hpp"

namespace launch::keep {

/// Keeps a second job out of a --keep-dir. The job's first node holds a file there, and touches it
/// every second. Locks will not do, since a network file system may grant the same one on two
/// machines. No clocks are compared: a job that finds the file watches whether it changes.
class Lease {
 public:
  static constexpr Duration kLength = 10s;

  /// Another launcher of the same `job`, if it has one, hands the lease over without a wait.
  /// `on_refused` runs if another job has the folder, or takes it later.
  Lease(os::Loop& loop, const std::string& folder, const std::string& job,
        std::function<void(const Error&)> on_refused);

  /// Tells a node whether it shares the first node's folder. It may block for as long as the disk.
  static bool is_held_by(const std::string& job, const std::string& folder);

  /// Whether it waits for another job, which the disk is not to blame for.
  bool is_awaited() const { return told_of_wait_ && !held_; }

  /// `then` also runs if the file cannot be made, since a full disk must not stop training.
  void when_held(os::Callback then);

  /// The job is ending, so the next one should wait for the folder and not be refused.
  void set_ending(bool ending);

  /// `done` follows within a second.
  void release(os::Callback done);

 private:
  class File;

  void look();

  std::string folder_;
  std::function<void(const Error&)> on_refused_;
  std::shared_ptr<File> file_;
  os::Worker worker_;
  os::Timer timer_;
  std::vector<os::Callback> waiting_;
  bool held_ = false;
  bool ending_ = false;
  bool released_ = false;
  bool told_of_wait_ = false;
};

}  // namespace launch::keep
