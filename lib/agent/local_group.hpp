#pragma once

#include <functional>
#include <string>
#include <utility>

#include "agent/group.hpp"
#include "agent/process_runner.hpp"
#include "os/self.hpp"
#include "store/server.hpp"

namespace launch::agent {

class LoopTimekeeper final : public Timekeeper {
 public:
  explicit LoopTimekeeper(os::Loop& loop) : timer_(loop) {}

  TimePoint now() const override { return Clock::now(); }
  double wall_time() const override { return launch::wall_time(); }
  void wake_at(std::optional<TimePoint> time, std::function<void()> wake) override {
    time ? timer_.start_at(*time, std::move(wake)) : timer_.cancel();
  }

 private:
  os::Timer timer_;
};

/// A `Group`, with the real things that are its own: a store, processes, and a way to other nodes.
struct LocalGroup {
  using OnQuestion = std::function<void(std::string, cluster::Cluster::Reply)>;

  LocalGroup(const ProcessRunner::Surroundings& shared, const Setup& setup,
             const supervise::EventStream& events, const OnQuestion& on_question)
      : store(shared.loop, [this] { group.on_ranks_met(); }),
        runner(shared, setup),
        time(shared.loop),
        group({setup.spec, setup.rank_count(), os::host_name(), runner, time, events,
               [this, shared, &setup, on_question](cluster::Cluster::Events from_cluster) {
                 from_cluster.on_question = on_question;
                 return cluster::open_cluster({shared.loop, setup.spec, setup.env,
                                               setup.rank_count(), store, *shared.payloads},
                                              std::move(from_cluster));
               }}) {}

  store::Server store;
  ProcessRunner runner;
  LoopTimekeeper time;
  Group group;
};

}  // namespace launch::agent
