// Seeded runs of the simulation, which itself checks that there are never two worlds, and that a
// finished job never runs again. LAUNCH_TEST_SEEDS asks for more runs than the usual.

#include <cstdlib>

#include "catch.hpp"
#include "cluster/simulation.hpp"

using namespace launch;
using namespace launch::cluster;
using job::Backend;
using Machine = Simulation::Machine;

namespace {

int seed_count() {
  const char* wanted = std::getenv("LAUNCH_TEST_SEEDS");
  return wanted != nullptr ? std::stoi(wanted) : 100;
}

/// Four to six nodes, of which any beyond five are spares.
struct Job : Simulation {
  Job(int seed, int min_nodes)
      : Simulation(settings(seed % 4 != 0 ? Backend::kEtcd : Backend::kC10d, min_nodes, 5, 1000),
                   seed),
        etcd(seed % 4 != 0) {
    slow_steps = seed % 2 == 0;
    for (int i = 4 + pick(3); i > 0; --i) add(1 + pick(3));
  }

  /// Without etcd the first node is spared, since its loss ends the job.
  Machine& any_node() {
    const int spared = etcd ? 0 : 1;
    return (*this)[spared + pick(static_cast<int>(machines().size()) - spared)];
  }

  void wait_a_little() { run(between(0s, pick(3) == 0 ? 100ms : 4s)); }

  /// Something that brings on another phase, and that no node dies of.
  void stir() {
    wait_a_little();
    Machine& node = any_node();
    const int kind = pick(6);
    if (kind <= 2) node.end_ranks(1);
    if (kind == 3) node.suspend(between(0s, 3s));
    if (kind == 4) add(1 + pick(3));
    if (kind == 5) lose_etcd(between(0s, 8s));
  }

  void lose_etcd(Duration length) {
    for (auto& node : machines()) node.cut(length, false, true);
  }

  void harm() {
    wait_a_little();
    Machine& node = any_node();
    const int kind = pick(7);
    if (kind == 0) node.kill();
    if (kind == 1) node.signal();
    if (kind == 2) node.freeze(between(0s, 8s));
    if (kind >= 3 && kind <= 5) node.cut(between(0s, 8s), kind != 3, kind != 4);
    if (kind == 6) add(1 + pick(3));
  }

  /// Lets the job come to rest, and then has all its ranks succeed.
  void finish() {
    run(100s);
    for (auto& node : machines()) node.end_ranks(0);
    run(10s);
  }

  std::string story() {
    std::string text = join(violations, "\n");
    for (std::size_t i = 0; i < machines().size(); ++i) {
      const Machine& node = (*this)[i];
      text += sformat("\nn{}, {}, status {}: {}", i, name_of(node.phase()),
                      node.exit_code.value_or(-1), node.said);
    }
    return text;
  }

  const bool etcd;
};

}  // namespace

TEST_CASE("whatever befalls the nodes, there is one world at a time, and the job can end") {
  std::size_t worlds = 0;
  for (int seed = 0; seed < seed_count(); ++seed) {
    Job job(seed, 1 + seed % 3);
    for (int step = 0; step < 25; ++step) job.pick(3) == 0 ? job.stir() : job.harm();
    for (int i = 0; i < 3; ++i) job.add();
    job.finish();
    INFO("seed " << seed << "\n" << job.story());
    CHECK(job.violations.empty());
    CHECK(std::ranges::none_of(job.machines(), &Machine::alive));
    CHECK(job.machines().back().exit_code == 0);
    worlds += job.worlds.size();
  }
  CHECK(worlds > 3UL * seed_count());
}

TEST_CASE("a stop of the job reaches every node, in every phase") {
  std::set<supervise::Phase> phases;
  for (int seed = 0; seed < 3 * seed_count(); ++seed) {
    Job job(seed, 1 + seed % 3);
    job.run(6s);
    for (int step = job.pick(12); step > 0; --step) job.stir();
    if (job.pick(4) == 0) job.any_node().end_ranks(0);
    job.wait_a_little();
    Machine& asked = job.any_node();
    if (!asked.in_job() || !asked.may_stop_job()) continue;
    phases.insert(asked.phase());
    std::vector<const Machine*> members;
    for (const auto& node : job.machines()) {
      if (node.in_job()) members.push_back(&node);
    }
    const int leases_lost = job.leases_lost;
    asked.stop_job();
    job.run(500ms);
    // No message outruns a connection that is breaking as it is sent.
    if (job.leases_lost != leases_lost) continue;
    if (job.pick(3) == 0) job.any_node().cut(10s, false, true);
    job.run(60s);
    INFO("seed " << seed << "\n" << job.story());
    CHECK(job.violations.empty());
    CHECK(!contains(asked.said, "not confirmed"));
    for (const Machine* node : members) CHECK(node->exit_code.value_or(0) != 0);
  }
  CHECK(phases.size() >= 5);
}

TEST_CASE("no node's leaving ends an elastic job") {
  for (int seed = 0; seed < seed_count(); ++seed) {
    Job job(seed, 1);
    job.run(6s);
    std::set<const Machine*> gone;
    for (int step = 0; step < 12; ++step) {
      job.stir();
      if (job.pick(3) != 0 || gone.size() == 3) continue;
      job.run(job.between(0s, 1s));
      Machine& node = job.any_node();
      job.pick(3) == 0 ? node.kill() : node.signal();
      gone.insert(&node);
    }
    job.finish();
    INFO("seed " << seed << "\n" << job.story());
    CHECK(job.violations.empty());
    for (const auto& node : job.machines()) CHECK((gone.contains(&node) || node.exit_code == 0));
  }
}
