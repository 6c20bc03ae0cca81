#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <random>

#include "cluster/coordinator/coordinator.hpp"
#include "cluster/member.hpp"

namespace launch::cluster {

/// Real Members and Coordinators on a fake clock, with models of the agent, of TCP and of etcd.
/// Messages are late by chance; a cut delays them, or loses them with their connection.
class Simulation {
 public:
  struct Wire;

  class Machine : Member::Effects, Coordinator::Effects {
   public:
    Machine(Simulation& simulation, int index, int ranks);

    void kill();
    /// Cuts it off from the other nodes, from etcd, or both.
    void cut(Duration length, bool from_nodes, bool from_etcd);
    /// Its ranks end, with this status.
    void end_ranks(int status);
    /// Unless it `tells` the others, its ranks end at once and its result is the first they hear.
    void signal(bool tells = true);
    /// `launch ctl stop`, on a node whose ranks do not run.
    void stop_job();

    bool alive = true;
    bool ranks_running = false;
    bool stopping = false;
    std::optional<World> world;
    std::optional<int> exit_code;
    std::optional<supervise::Verdict> verdict;
    std::string said;
    bool coordinates() const { return coordinator_ != nullptr; }

   private:
    friend class Simulation;
    void send(const ToCoordinator& message) override;
    void prepare(const Prepare& request) override;
    std::vector<PayloadInfo> payloads() const override { return {}; }
    void start(const World& next) override;
    void alarm(int attempt, supervise::Alarm alarm) override;
    void conclude(const supervise::Verdict& judged) override;
    void fail(const Error& error) override;
    void say(const std::string& text) override { said += text + "\n"; }
    double wall_time() const override;
    void send(Link link, const ToMember& message) override;
    void hang_up(Link link) override;
    void save(const Record& record, int serial) override;

    void later(Duration delay, std::function<void()> action);
    void tick();
    void seek();
    void connect(Machine& server);
    void lose_uplink(Member::Loss loss, const std::string& why);
    void lose_lease();
    void step_down();
    void stop_ranks(Duration delay, std::optional<int> status);
    void interrupt_without_ranks(const Trouble& trouble);
    void exit(const Trouble& why);
    bool reaches_etcd() const;

    Simulation& simulation_;
    std::string name_;
    int ranks_;
    Member member_;
    std::unique_ptr<Coordinator> coordinator_;
    std::shared_ptr<Wire> uplink_;
    std::map<Link, std::shared_ptr<Wire>> downlinks_;
    int term_ = 0;  ///< rises when its lease ends
    int last_save_ = 0;
    TimePoint isolated_until_;
    TimePoint without_etcd_until_;
    bool signalled_ = false;
    bool awaits_verdict_ = false;
    std::optional<Trouble> late_;
  };

  Simulation(Settings settings, unsigned seed) : settings_(std::move(settings)), random_(seed) {}

  Machine& add(int ranks = 1);
  Machine& operator[](std::size_t index) { return machines_.at(index); }
  std::deque<Machine>& machines() { return machines_; }

  void run(Duration length);
  Duration between(Duration least, Duration most);
  int pick(int count) { return static_cast<int>(random_() % count); }

  /// Each rule that was broken.
  std::vector<std::string> violations;
  /// By attempt: the host at each launcher index.
  std::map<int, std::map<int, std::string>> worlds;

 private:
  void check(const Machine& machine);
  void transmit(const std::shared_ptr<Wire>& wire, int direction, std::function<void()> arrival);
  void watch(const std::shared_ptr<Wire>& wire);

  Settings settings_;
  std::mt19937 random_;
  TimePoint now_ = TimePoint() + 1h;
  std::multimap<TimePoint, std::function<void()>> agenda_;
  std::deque<Machine> machines_;
  Link last_link_ = 0;
  std::map<std::pair<int, int>, std::string> rank_owners_;
  std::map<int, World> samples_;

  Machine* holder_ = nullptr;  ///< of the coordinator's key, or of the endpoint
  std::optional<Record> record_;
};

}  // namespace launch::cluster
