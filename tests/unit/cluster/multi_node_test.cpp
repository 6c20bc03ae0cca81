#include "cluster/multi_node.hpp"

#include <deque>

#include "catch.hpp"
#include "os/files.hpp"
#include "os/net.hpp"

using namespace launch;
using namespace launch::cluster;

namespace {

void hold(payload::Payloads& payloads, const std::string& name, const std::string& bytes) {
  auto draft = payloads.begin(name, bytes.size());
  payload::Payloads::append(draft, bytes);
  payloads.seal(std::move(draft));
}

/// Real launchers without ranks, on one loop and over loopback.
struct Job {
  struct Node {
    explicit Node(os::Loop& loop) : store(loop) {}
    job::JobSpec spec;
    store::Server store;
    payload::Payloads payloads{"", false};
    std::unique_ptr<Cluster> cluster;
  };

  explicit Job(int count) {
    const int port = os::local_port(os::listen_tcp("127.0.0.1", 0).get());
    for (int rank = 0; rank < count; ++rank) {
      Node& node = nodes.emplace_back(loop);
      node.spec.rendezvous.min_nodes = node.spec.rendezvous.max_nodes = count;
      node.spec.rendezvous.node_rank = rank;
      node.spec.rendezvous.master_port = port;
      node.cluster =
          open_cluster({loop, node.spec, env, 1, node.store, node.payloads},
                       {.on_world = [this](const auto&) { arrive(); },
                        .on_alarm = [](int, supervise::Alarm) {},
                        .on_verdict = [this](const auto&) { arrive(); },
                        .on_question =
                            [this, rank](const std::string& question, const Cluster::Reply& reply) {
                              rank == silent ? unanswered.push_back(reply)
                                             : reply(question + std::to_string(rank));
                            },
                        .on_fatal = [](const Error& error) { throw error; }});
    }
  }

  /// Does it on every node, and waits until each has arrived.
  void together(const std::function<void(Cluster&)>& step) {
    awaited = nodes.size();
    for (Node& node : nodes) step(*node.cluster);
    loop.run();
  }

  void arrive() {
    if (--awaited == 0) loop.stop();
  }

  os::Loop loop;
  Environment env{{"LAUNCH_TOKEN", "secret"}};
  std::deque<Node> nodes;
  std::size_t awaited = 0;
  int silent = -1;
  std::vector<Cluster::Reply> unanswered;
};

}  // namespace

TEST_CASE("payloads reach every node before its world does", "[threads]") {
  Job job(4);
  std::string bytes(3 << 20, '\0');
  for (std::size_t i = 0; i < bytes.size(); i += 997) bytes[i] = static_cast<char>(i);
  hold(job.nodes[0].payloads, "WHOLE", bytes);
  hold(job.nodes[0].payloads, "RAGGED", bytes.substr(5));
  job.together([](Cluster& cluster) { cluster.join(); });
  for (const auto& node : job.nodes) {
    REQUIRE(node.payloads.all().size() == 2);
    for (const auto& payload : node.payloads.all()) {
      CHECK((os::read_file(payload.path) == bytes.substr(payload.name == "WHOLE" ? 0 : 5)));
    }
  }
  job.together([](Cluster& cluster) { cluster.finish({.ranks = {{.status = 0}}}); });
  job.together([&](Cluster& cluster) { cluster.leave([&] { job.arrive(); }); });
}

TEST_CASE("launchers may go away in the middle of a transfer", "[threads]") {
  for (const Duration delay : {1ms, 5ms, 20ms, 50ms}) {
    Job job(3);
    hold(job.nodes[0].payloads, "BIG", std::string(32 << 20, 'x'));
    os::Timer enough(job.loop);
    enough.start(delay, [&] { job.loop.stop(); });
    job.together([](Cluster& cluster) { cluster.join(); });
    for (auto& node : job.nodes) {
      node.cluster.reset();
      for (const auto& payload : node.payloads.all()) CHECK(payload.size == 32 << 20);
    }
  }
}

TEST_CASE("a question goes to all the others, and one that does not answer is marked") {
  Job job(3);
  job.together([](Cluster& cluster) { cluster.join(); });
  const auto ask = [&](Duration limit) {
    std::map<int, std::string> heard;
    job.nodes[1].cluster->ask_others("q", limit, [&](const auto& answers) {
      for (const auto& answer : answers) heard[answer.launcher] = answer.body.value_or("none");
      job.loop.stop();
    });
    job.loop.run();
    return heard;
  };
  CHECK(ask(120s) == std::map<int, std::string>{{0, "q0"}, {2, "q2"}});
  job.silent = 2;
  CHECK(ask(10ms).at(2) == "none");
}
