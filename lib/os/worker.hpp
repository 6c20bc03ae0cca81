#pragma once

#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "os/loop.hpp"

namespace launch::os {

/// Does in the loop's stead what may block for ever, such as any call on a network file system.
/// Jobs run in turn, on a thread that starts with the first.
class Worker {
 public:
  enum class Thread { kEndsWhenIdle, kLastsAsLongAsWorker };

  explicit Worker(Loop& loop, Thread thread = Thread::kEndsWhenIdle);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// Drops the jobs that have not begun, and abandons one that has.
  ~Worker();

  /// `work` must own all that it uses, and must not throw. `done` gets its result on the loop,
  /// unless the worker is gone by then.
  template <typename Work, typename Done>
  void run(Work work, Done done) {
    const auto result = std::make_shared<std::optional<std::invoke_result_t<Work>>>();
    enqueue([result, work = std::move(work)] { result->emplace(work()); },
            [result, done = std::move(done)] { done(std::move(result->value())); });
  }

 private:
  void enqueue(Callback work, Callback done);

  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace launch::os
