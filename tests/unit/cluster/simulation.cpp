#include "cluster/simulation.hpp"

#include "rpc/wire.hpp"

namespace launch::cluster {

using supervise::Alarm;
using Machine = Simulation::Machine;

struct Simulation::Wire {
  Machine& client;
  Machine& server;
  Link link;
  std::array<std::deque<std::function<void()>>, 2> under_way{};  ///< up and down, each in order
  TimePoint last_heard{};

  bool cut(TimePoint now) const {
    return &client != &server && std::max(client.isolated_until_, server.isolated_until_) > now;
  }
  bool open_at_client() const { return client.alive && client.uplink_.get() == this; }
  bool open_at_server() const { return server.alive && server.downlinks_.contains(link); }
};

Machine& Simulation::add(int ranks) {
  return machines_.emplace_back(*this, static_cast<int>(machines_.size()), ranks);
}

void Simulation::run(Duration length) {
  const TimePoint end = now_ + length;
  while (!agenda_.empty() && agenda_.begin()->first <= end) {
    const auto entry = agenda_.extract(agenda_.begin());
    now_ = entry.key();
    entry.mapped()();
  }
  now_ = end;
}

Duration Simulation::between(Duration least, Duration most) {
  return least + (most - least) / 1000 * pick(1001);
}

void Simulation::transmit(const std::shared_ptr<Wire>& wire, int direction,
                          std::function<void()> arrival) {
  if (arrival) wire->under_way[direction].push_back(std::move(arrival));
  const Duration delay = pick(20) == 0 ? between(0s, 200ms) : between(0s, 2ms);
  agenda_.emplace(now_ + delay, [this, wire, direction] {
    if (wire->cut(now_)) return transmit(wire, direction, nullptr);
    const auto due = std::move(wire->under_way[direction].front());
    wire->under_way[direction].pop_front();
    if (direction == 0 ? wire->open_at_server() : wire->open_at_client()) due();
  });
}

// Heartbeats. The coordinator's last one from a node may be a whole period older than the node's.
void Simulation::watch(const std::shared_ptr<Wire>& wire) {
  if (!wire->cut(now_)) wire->last_heard = now_;
  const Duration silence = now_ - wire->last_heard;
  if (wire->open_at_client() && silence >= settings_.fence_limit()) {
    wire->client.lose_uplink(Member::Loss::kCutOff, "no heartbeat");
  }
  if (wire->open_at_server() && silence >= settings_.heartbeat_limit - settings_.heartbeat()) {
    wire->server.downlinks_.erase(wire->link);
    wire->server.coordinator_->lose(wire->link, "no heartbeat", now_);
  }
  if (wire->open_at_client() || wire->open_at_server()) {
    agenda_.emplace(now_ + 100ms, [this, wire] { watch(wire); });
  }
}

void Simulation::check(const Machine& machine) {
  const World& world = *machine.world;
  const auto require = [&](bool kept, const char* rule) {
    if (!kept)
      violations.push_back(sformat("attempt {}, {}: {}", world.attempt, machine.name_, rule));
  };
  for (int rank = world.first_rank; rank < world.first_rank + machine.ranks_; ++rank) {
    require(rank < world.world_size, "a rank is beyond the world");
    require(rank_owners_.emplace(std::pair(world.attempt, rank), machine.name_).second,
            "two ranks have one number");
  }
  const World& sample = samples_.emplace(world.attempt, world).first->second;
  require(sample.world_size == world.world_size && sample.master_port == world.master_port &&
              sample.ledger.restarts == world.ledger.restarts,
          "nodes disagree on the world");
  require(world.launchers >= settings_.min_nodes && world.launchers <= settings_.max_nodes,
          "the count of nodes is out of range");
  require(samples_.rbegin()->first == world.attempt, "it is older than another");
  if (const auto next = samples_.find(world.attempt); next != samples_.begin()) {
    require(std::prev(next)->second.ledger.restarts <= world.ledger.restarts, "restarts fell");
  }
  for (const Machine& other : machines_) {
    require(!other.ranks_running || other.world->attempt == world.attempt, "two worlds at once");
    if (!other.world || other.world->attempt != world.attempt) continue;
    require((other.world->ticket < world.ticket) == (other.world->launcher < world.launcher) ||
                settings_.backend == job::Backend::kStatic,
            "survivors changed places");
  }
  worlds[world.attempt][world.launcher] = machine.name_;
}

Machine::Machine(Simulation& simulation, int index, int ranks)
    : simulation_(simulation),
      name_(sformat("n{}", index)),
      ranks_(ranks),
      member_(
          simulation.settings_,
          {.id = name_,
           .host = name_,
           .terms = terms_of(simulation.settings_),
           .node_rank = simulation.settings_.backend == job::Backend::kStatic ? std::optional(index)
                                                                              : std::nullopt,
           .rank_count = ranks},
          *this) {
  later({}, [this] {
    member_.join(simulation_.now_);
    seek();
    tick();
  });
}

void Machine::later(Duration delay, std::function<void()> action) {
  simulation_.agenda_.emplace(simulation_.now_ + delay, [this, action = std::move(action)] {
    if (alive) action();
  });
}

double Machine::wall_time() const {
  return to_seconds(simulation_.now_.time_since_epoch());
}

void Machine::tick() {
  const TimePoint now = simulation_.now_;
  if (now >= member_.next_tick()) member_.tick(now);
  if (coordinator_ && now >= coordinator_->next_tick()) coordinator_->tick(now);
  later(50ms, [this] { tick(); });
}

// Finding the coordinator.

bool Machine::reaches_etcd() const {
  return simulation_.now_ >= without_etcd_until_;
}

void Machine::seek() {
  later(simulation_.between(1ms, 100ms), [this, term = term_] {
    if (term != term_ || uplink_ || !member_.active()) return;
    const bool etcd = simulation_.settings_.uses_etcd();
    auto& holder = simulation_.holder_;
    const auto& record = simulation_.record_;
    if (etcd && !reaches_etcd()) return seek();
    if (record && record->ending && record->job == member_.job()) {
      return member_.ended(*record->ending);
    }
    if (holder == nullptr && (etcd || name_ == "n0")) {
      holder = this;
      const Record fresh{.job = sformat("job{}", ++simulation_.last_link_)};
      Coordinator::Effects& effects = *this;
      coordinator_ = std::make_unique<Coordinator>(simulation_.settings_, name_,
                                                   record && !record->ending ? *record : fresh,
                                                   effects, simulation_.now_);
    }
    const bool reachable = holder != nullptr && holder->alive && holder->coordinator_ &&
                           !Wire{*this, *holder}.cut(simulation_.now_);
    reachable ? connect(*holder) : seek();
  });
}

void Machine::connect(Machine& server) {
  uplink_ = std::make_shared<Wire>(Wire{*this, server, ++simulation_.last_link_});
  server.downlinks_[uplink_->link] = uplink_;
  simulation_.watch(uplink_);
  member_.connected(name_, server.name_);
}

void Machine::lose_uplink(Member::Loss loss, const std::string& why) {
  if (const auto wire = std::exchange(uplink_, nullptr)) {
    simulation_.transmit(wire, 0, [wire, &now = simulation_.now_] {
      wire->server.downlinks_.erase(wire->link);
      wire->server.coordinator_->lose(wire->link, "it closed the connection", now);
    });
  }
  if (!alive) return;
  member_.disconnected(loss, why, simulation_.now_);
  seek();
}

void Machine::step_down() {
  while (!downlinks_.empty()) hang_up(downlinks_.begin()->first);
  coordinator_.reset();
}

void Machine::lose_lease() {
  ++term_;
  step_down();
  lose_uplink(Member::Loss::kCutOff, "no answer from etcd");
}

// Faults.

void Machine::kill() {
  if (!std::exchange(alive, false)) return;
  ranks_running = false;
  lose_uplink({}, {});
  step_down();
  if (simulation_.holder_ != this || !simulation_.settings_.uses_etcd()) return;
  // Its lease is revoked, or runs out.
  const Duration delay = simulation_.pick(2) ? 10ms : simulation_.settings_.heartbeat_limit;
  simulation_.agenda_.emplace(simulation_.now_ + delay, [this] {
    if (simulation_.holder_ == this) simulation_.holder_ = nullptr;
  });
}

void Machine::cut(Duration length, bool from_nodes, bool from_etcd) {
  const TimePoint now = simulation_.now_;
  if (from_nodes) isolated_until_ = std::max(isolated_until_, now + length);
  if (!from_etcd || !simulation_.settings_.uses_etcd() || !reaches_etcd()) return;
  without_etcd_until_ = now + length;
  const Duration lease = simulation_.settings_.heartbeat_limit;
  if (length < lease * 7 / 8) return;
  later(lease * 7 / 8, [this, lease] {
    lose_lease();
    if (simulation_.holder_ != this) return;
    simulation_.agenda_.emplace(simulation_.now_ + lease / 8, [this] {
      if (simulation_.holder_ == this && !coordinator_) simulation_.holder_ = nullptr;
    });
  });
}

// Messages, which travel as bytes.

void Machine::send(const ToCoordinator& message) {
  if (!uplink_) return;
  simulation_.transmit(uplink_, 0, [wire = uplink_, bytes = rpc::pack(message), this] {
    wire->server.coordinator_->receive(wire->link, rpc::unpack<ToCoordinator>(bytes),
                                       simulation_.now_);
  });
}

void Machine::send(Link link, const ToMember& message) {
  if (!downlinks_.contains(link)) return;
  simulation_.transmit(downlinks_[link], 1, [wire = downlinks_[link], bytes = rpc::pack(message)] {
    wire->client.member_.receive(rpc::unpack<ToMember>(bytes));
  });
}

void Machine::hang_up(Link link) {
  const auto entry = downlinks_.extract(link);
  if (entry.empty()) return;
  simulation_.transmit(entry.mapped(), 1, [wire = entry.mapped()] {
    wire->client.lose_uplink(Member::Loss::kGone, "it closed the connection");
  });
}

void Machine::save(const Record& record, int serial) {
  // A write may land although its writer never hears so. Later ones replace it in the queue.
  last_save_ = serial;
  later(simulation_.between(1ms, 50ms), [this, record, serial, term = term_] {
    if (term != term_ || serial != last_save_) return;
    if (!reaches_etcd()) return save(record, serial);
    simulation_.record_ = record;
    later(simulation_.between(1ms, 50ms), [this, serial, term] {
      if (term == term_) coordinator_->saved(serial, simulation_.now_);
    });
  });
}

// The agent.

void Machine::prepare(const Prepare& request) {
  later(simulation_.between(0s, 20ms), [this, request, wire = uplink_] {
    if (wire == uplink_) member_.prepared({.serial = request.serial, .store_port = request.serial});
  });
}

void Machine::start(const World& next) {
  world = next;
  ranks_running = true;
  stopping = false;
  simulation_.check(*this);
}

void Machine::stop_ranks(Duration delay, std::optional<int> status) {
  later(delay, [this, status, attempt = world->attempt] {
    if (!ranks_running || world->attempt != attempt) return;
    ranks_running = false;
    supervise::NodeResult result{.attempt = attempt};
    for (int rank = world->first_rank; rank < world->first_rank + ranks_; ++rank) {
      result.ranks.push_back({.rank = rank,
                              .host = name_,
                              .status = status.value_or(143),
                              .told_to_stop = !status,
                              .killed_by_us = !status,
                              .started_at = wall_time(),  // so a failure is quick, and backs off
                              .ended_at = wall_time()});
    }
    if (signalled_) {
      result.interruptions.push_back(
          {.cause = supervise::Cause::kSignal, .exit_code = 143, .message = "received SIGTERM"});
    }
    awaits_verdict_ = true;
    member_.finish(result);
  });
}

void Machine::end_ranks(int status) {
  if (!ranks_running || stopping) return;
  member_.raise(world->attempt, status == 0 ? Alarm::kRankDone : Alarm::kFailure);
  stop_ranks({}, status);
}

void Machine::signal(bool tells) {
  if (!alive || exit_code) return;
  const Trouble trouble{143, "received SIGTERM", supervise::Cause::kSignal};
  if (!ranks_running) return interrupt_without_ranks(trouble);
  signalled_ = true;
  if (!tells) return stop_ranks({}, {});
  member_.raise(world->attempt, Alarm::kStop);
  alarm(world->attempt, Alarm::kStop);
}

void Machine::stop_job() {
  if (!alive || exit_code || ranks_running || !member_.welcomed()) return;
  interrupt_without_ranks({143, "stopped by launch ctl", supervise::Cause::kStopRequest});
}

void Machine::interrupt_without_ranks(const Trouble& trouble) {
  if (!awaits_verdict_) return exit(trouble);
  late_ = trouble;
  member_.tell(trouble);
}

void Machine::alarm(int /*attempt*/, Alarm alarm) {
  if (alarm == Alarm::kKill) stop_ranks({}, {});
  const bool ends = alarm == Alarm::kStop || alarm == Alarm::kFailure;
  if (!ends || std::exchange(stopping, true)) return;
  // Now and then ranks take longer to save than any heartbeat's limit.
  stop_ranks(simulation_.between(0s, simulation_.pick(4) == 0 ? 10s : 100ms), {});
}

void Machine::conclude(const supervise::Verdict& judged) {
  verdict = judged;
  awaits_verdict_ = false;
  if (late_) return later({}, [this] { exit(*late_); });
  if (!judged.restart) return later({}, [this] { exit({verdict->exit_code}); });
  later(judged.delay, [this] { member_.join(simulation_.now_); });
}

void Machine::fail(const Error& error) {
  say(error.what());
  later(100ms, [this, code = error.status()] { exit({code}); });
}

void Machine::exit(const Trouble& why) {
  if (exit_code) return;
  exit_code = why.exit_code;
  ranks_running = false;
  member_.leave({why});
  later(500ms, [this] { kill(); });
}

}  // namespace launch::cluster
