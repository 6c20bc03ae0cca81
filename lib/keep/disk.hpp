#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "keep/buffer.hpp"
#include "os/worker.hpp"

namespace launch::keep {

/// --keep-dir, off the loop. Every callback runs from the loop, and problems are said here.
class Disk {
 public:
  Disk(os::Loop& loop, std::string folder);

  const std::string& folder() const { return folder_; }

  /// Leaves out the files that could not be loaded.
  void list(std::function<void(std::vector<PieceId>)> done);
  void load(const PieceId& id, std::function<void(std::optional<Piece>)> done);

  /// Passes over the pieces that are there already. `done` learns whether all now are.
  void save(std::vector<Piece> pieces, std::function<void(bool)> done);
  void prune(const Version& before);

  /// The last save of a job. It is given up if the disk takes nothing for minutes.
  void save_at_end(std::vector<Piece> pieces, std::function<void(bool)> done);
  void give_up();

 private:
  void watch_progress(std::uint64_t seen, Duration stalled_for);

  std::string folder_;
  os::Worker reader_;  ///< so that a long save does not hold up a restart
  os::Worker writer_;
  std::shared_ptr<std::atomic<std::uint64_t>> progress_ =
      std::make_shared<std::atomic<std::uint64_t>>();
  std::set<PieceId> unreadable_;
  std::optional<Version> pruned_before_;
  std::string last_problem_;
  std::function<void(bool)> on_last_save_;
  os::Timer patience_;
  bool told_of_wait_ = false;
};

}  // namespace launch::keep
