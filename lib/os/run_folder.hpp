#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#include "base/environment.hpp"
#include "os/fd.hpp"

namespace launch::os {

/// The date of a file of ours that nobody has touched. It lies in the future, at the end of 2037,
/// so cleaners that go by age leave such files alone.
constexpr std::time_t kUntouched = 2'145'830'400;

/// Gives the file that date. Returns false, with errno set, on failure.
bool mark_untouched(int fd);

/// A private temporary folder for the job's own files, which outlives cleaners: it remembers what
/// belongs in it, and puts that back. Both of the launcher's processes hold it, so that it goes
/// whichever of them is killed.
class RunFolder {
 public:
  /// Throws Error.
  explicit RunFolder(const Environment& env);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder() {
    if (!released_) remove();
  }

  const std::string& path() const { return path_; }

  /// Writes an untouched file, and returns its path. If the disk is full, it follows later.
  std::string keep_file(const std::string& name, std::string_view content);

  /// If `path` is removed, a link to our open descriptor takes its place.
  void keep_reachable(const std::string& path, int fd);

  /// Puts back what is missing. Throws Error if another user has taken the folder's name.
  void restore();

  /// Does that every few seconds from now on, on a thread, since the disk may stall. That thread
  /// first removes the folders of launchers that were killed.
  void start_upkeep();

  void remove();

  /// Another process sees to its removal.
  void release() { released_ = true; }

 private:
  bool released_ = false;
  struct Contents;
  std::string path_;
  Fd lock_;  ///< shows that the folder is in use
  std::shared_ptr<Contents> contents_;
};

}  // namespace launch::os
