#include "os/worker.hpp"

#include <deque>
#include <mutex>
#include <system_error>
#include <thread>

namespace launch::os {

struct Worker::Shared : std::enable_shared_from_this<Shared> {
  explicit Shared(Loop& owner) : loop(&owner) {}

  void work_off() {
    std::unique_lock lock(mutex);
    while (loop != nullptr && !jobs.empty()) {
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
  std::deque<Job> jobs;
  bool busy = false;
};

Worker::Worker(Loop& loop) : shared_(std::make_shared<Shared>(loop)) {}

Worker::~Worker() {
  const std::lock_guard lock(shared_->mutex);
  shared_->loop = nullptr;
}

void Worker::enqueue(Callback work, Callback done) {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->jobs.push_back({std::move(work), std::move(done)});
    if (std::exchange(shared_->busy, true)) return;
  }
  try {
    std::thread([shared = shared_] { shared->work_off(); }).detach();
  } catch (const std::system_error&) {
    shared_->work_off();  // out of processes, which may be what the report has to say
  }
}

}  // namespace launch::os
