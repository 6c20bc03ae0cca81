#include "os/worker.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

namespace launch::os {

struct Worker::Shared : std::enable_shared_from_this<Shared> {
  Shared(Loop& owner, Thread kind) : loop(&owner), thread(kind) {}

  void work_off(bool stays) {
    std::unique_lock lock(mutex);
    while (true) {
      if (stays) changed.wait(lock, [this] { return loop == nullptr || !jobs.empty(); });
      if (loop == nullptr || jobs.empty()) break;
      auto job = std::move(jobs.front());
      jobs.pop_front();
      lock.unlock();
      job.work();
      lock.lock();
      if (loop == nullptr) break;
      loop->post([self = shared_from_this(), done = std::move(job.done)] {
        if (self->loop != nullptr) done();
      });
    }
    busy = false;
  }

  struct Job {
    Callback work;
    Callback done;
  };

  std::mutex mutex;
  Loop* loop;  ///< null once the worker is gone
  const Thread thread;
  std::condition_variable changed;
  std::deque<Job> jobs;
  bool busy = false;
};

Worker::Worker(Loop& loop, Thread thread) : shared_(std::make_shared<Shared>(loop, thread)) {}

Worker::~Worker() {
  const std::lock_guard lock(shared_->mutex);
  shared_->loop = nullptr;
  shared_->changed.notify_one();
}

void Worker::enqueue(Callback work, Callback done) {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->jobs.push_back({std::move(work), std::move(done)});
    if (std::exchange(shared_->busy, true)) return shared_->changed.notify_one();
  }
  try {
    std::thread([shared = shared_] {
      shared->work_off(shared->thread == Thread::kLastsAsLongAsWorker);
    }).detach();
  } catch (const std::system_error&) {
    shared_->work_off(false);  // out of processes, which may be what the report has to say
  }
}

}  // namespace launch::os
