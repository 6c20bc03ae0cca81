#include "output/sink.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace launch::output {
namespace {

// Ranks that have died are drained whatever the backlog, so a job that keeps restarting behind a
// stuck reader needs a limit of its own.
constexpr std::size_t kHardLimit = 256 << 20;
constexpr std::size_t kSlice = 64 << 10;

struct Batch {
  std::shared_ptr<Target> target;
  std::string bytes;
};

}  // namespace

struct Sink::Shared : std::enable_shared_from_this<Shared> {
  Shared(os::Loop& owner, Events handlers) : loop(&owner), events(std::move(handlers)) {}

  void run() {
    std::unique_lock lock(mutex);
    while (true) {
      work.wait(lock, [this] { return !queue.empty() || loop == nullptr; });
      if (loop == nullptr) return;
      write_queue(lock);
    }
  }

  void write_queue(std::unique_lock<std::mutex>& lock) {
    for (auto& batch : std::exchange(queue, {})) {
      lock.unlock();
      const int error = write_out(batch);
      lock.lock();
      pending -= batch.bytes.size();
      if (error != 0)
        tell([this, target = batch.target, error] {
          events.on_error(*target, error);
          events.on_progress();
        });
      if (spare.size() < 8 && batch.bytes.capacity() <= 4 * kSlice)
        spare.push_back(std::move(batch.bytes));
      if ((awaits_room && pending < kHighWater / 2) || (awaits_empty && pending == 0)) {
        awaits_room = awaits_empty = false;
        tell([this] { events.on_progress(); });
      }
    }
  }

  int write_out(const Batch& batch) {
    for (std::size_t at = 0; at < batch.bytes.size() && !batch.target->failed; at += kSlice) {
      const auto slice = std::string_view(batch.bytes).substr(at, kSlice);
      if (const int error = os::write_all(batch.target->fd, slice)) {
        batch.target->failed = true;
        return error;
      }
      written += slice.size();
    }
    return 0;
  }

  // Needs the mutex.
  void tell(os::Callback callback) {
    if (loop == nullptr) return;
    ++untold;
    loop->post([self = shared_from_this(), callback = std::move(callback)] {
      --self->untold;
      if (self->loop != nullptr) callback();
    });
  }

  os::Loop* loop;  ///< null once the sink is gone
  Events events;
  std::mutex mutex;
  std::condition_variable work;
  std::vector<Batch> queue;
  std::vector<std::string> spare;  ///< buffers go round, which spares the page faults of new ones
  std::size_t pending = 0;
  bool awaits_room = false;
  bool awaits_empty = false;
  bool started = false;
  std::atomic<int> untold = 0;
  std::atomic<std::uint64_t> written = 0;
};

Sink::Sink(os::Loop& loop, Events events)
    : shared_(std::make_shared<Shared>(loop, std::move(events))) {}

Sink::~Sink() {
  const std::lock_guard lock(shared_->mutex);
  shared_->loop = nullptr;
  shared_->work.notify_one();
}

void Sink::write(const std::shared_ptr<Target>& target, std::string& bytes) {
  if (bytes.empty()) return;
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  if (shared.pending < kHardLimit) {
    shared.pending += bytes.size();
    if (!shared.queue.empty() && shared.queue.back().target == target &&
        bytes.size() < kSlice / 4) {
      shared.queue.back().bytes += bytes;
    } else {
      shared.queue.push_back({target, std::move(bytes)});
      bytes = shared.spare.empty() ? std::string() : std::move(shared.spare.back());
      if (!shared.spare.empty()) shared.spare.pop_back();
    }
  }
  bytes.clear();
  if (!shared.started) {
    try {
      std::thread([self = shared_] { self->run(); }).detach();
      shared.started = true;
    } catch (const std::system_error&) {
      shared.write_queue(lock);  // out of processes, which is what we may be trying to say
    }
  }
  lock.unlock();
  shared.work.notify_one();
}

bool Sink::full() const {
  const std::lock_guard lock(shared_->mutex);
  shared_->awaits_room |= shared_->pending >= kHighWater;
  return shared_->pending >= kHighWater;
}

bool Sink::empty() const {
  const std::lock_guard lock(shared_->mutex);
  shared_->awaits_empty |= shared_->pending > 0;
  return shared_->pending == 0 && shared_->untold == 0;
}

std::uint64_t Sink::bytes_written() const {
  return shared_->written;
}

}  // namespace launch::output
