#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "base/error.hpp"
#include "os/fd.hpp"
#include "os/spawn.hpp"
#include "os/worker.hpp"

namespace launch::os {

/// Starts one batch of processes, several at a time and off the loop, since an exec may wait for a
/// file server. The kernel kills a process when the thread that started it ends, so this object
/// must outlive them. Pause the `Reaper` until the batch is done.
class Spawner {
 public:
  /// The most orders that exist at one time.
  static constexpr int kMostOrders = 16;

  struct Order {
    Launch launch;
    std::vector<Fd> closed_afterwards;
  };

  /// Runs on the loop, shortly before that process's turn. It may throw Error.
  using OrderOf = std::function<Order(int index)>;

  /// A pid of 0 stands for a process that was not started. The first error cancels the rest.
  /// It may destroy the spawner.
  using Done = std::function<void(const std::vector<pid_t>&, const std::optional<Error>&)>;

  /// `done` runs from the loop.
  Spawner(Loop& loop, int count, OrderOf order_of, Done done);

  /// Begins no further start. `done` follows once those under way have ended, or have stalled:
  /// these are then children that nobody watches. A batch that stalls after one of its processes
  /// has failed cancels itself, so that the failure can be seen.
  void cancel() { *cancelled_ = true; }

 private:
  struct Start {
    pid_t pid = 0;
    std::optional<Error> error;
  };

  void order_next(Worker& worker);
  void fail(const Error& error);
  void finish_if_idle();
  void finish();
  void expect_progress();

  OrderOf order_of_;
  Done done_;
  std::vector<pid_t> pids_;
  std::optional<Error> error_;
  int ordered_ = 0;
  int under_way_ = 0;
  std::shared_ptr<std::atomic<bool>> cancelled_ = std::make_shared<std::atomic<bool>>(false);
  std::list<Worker> workers_;
  Timer timer_;
};

/// Makes room for so many descriptors. Once a process has threads, each growth of its table of
/// descriptors waits milliseconds for the kernel.
void reserve_descriptors(int count);

}  // namespace launch::os
