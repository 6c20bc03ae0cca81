#include "os/spawner.hpp"

#include <sys/wait.h>

#include <future>

#include "base/format.hpp"
#include "catch.hpp"

using namespace launch;
using namespace launch::os;

namespace {

struct Batch {
  Batch(int count, const Spawner::OrderOf& order_of)
      : spawner(loop, count, order_of, [this](const auto& started, const auto& failure) {
          pids = started;
          error = failure;
          loop.stop();
        }) {}

  /// By index; -1 for one that was not started.
  std::vector<int> run() {
    loop.run();
    std::vector<int> statuses;
    for (const pid_t pid : pids) {
      int status = 0;
      const bool ran = pid != 0 && ::waitpid(pid, &status, 0) == pid;
      statuses.push_back(ran ? WEXITSTATUS(status) : -1);
    }
    return statuses;
  }

  Loop loop;
  Spawner spawner;
  std::vector<pid_t> pids;
  std::optional<Error> error;
};

Spawner::Order exit_with(int status) {
  return {{.path = "/bin/sh",
           .argv = {"sh", "-c", sformat("exit {}", status)},
           .stdin_fd = 0,
           .stdout_fd = 1,
           .stderr_fd = 2}};
}

}  // namespace

TEST_CASE("a batch reports its processes in their order", "[threads]") {
  Batch batch(100, exit_with);
  const auto statuses = batch.run();
  REQUIRE(statuses.size() == 100);
  for (int index = 0; index < 100; ++index) CHECK(statuses[index] == index);
  CHECK(!batch.error);
}

// Not under ThreadSanitizer, which turns vfork into fork, so that the child's error is lost.
TEST_CASE("the first start that fails cancels the rest") {
  Batch batch(200, [](int index) {
    Spawner::Order order = exit_with(0);
    if (index >= 3) order.launch.path = "/no/such/program";
    return order;
  });
  CHECK(batch.run().back() == -1);
  REQUIRE(batch.error);
  CHECK(batch.error->status() == exit_status::kNotFound);
}

TEST_CASE("a batch that is cancelled still reports what it started", "[threads]") {
  Batch batch(200, exit_with);
  batch.spawner.cancel();
  CHECK(std::ranges::count(batch.run(), -1) >= 200 - Spawner::kMostOrders);
  CHECK(!batch.error);
}

TEST_CASE("the loop turns while a worker is blocked, and jobs keep their order", "[threads]") {
  Loop loop;
  Worker worker(loop);
  std::promise<void> release;
  std::string order;
  worker.run([wait = release.get_future().share()] { return wait.wait(), 'a'; },
             [&](char done) { order += done; });
  worker.run([] { return 'b'; },
             [&](char done) {
               order += done;
               loop.stop();
             });
  loop.post([&] {
    order += 'l';
    release.set_value();
  });
  loop.run();
  CHECK(order == "lab");
}
