#include "cluster/coordinator/roster.hpp"

#include <algorithm>
#include <climits>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"

namespace launch::cluster {
namespace {

using job::Backend;

bool reaches_only_itself(const std::string& address) {
  return address.empty() || address.starts_with("127.") || address == "::1";
}

Dismissal refusal(std::string why) {
  return {.exit_code = exit_status::kLauncher, .why = std::move(why)};
}

}  // namespace

std::vector<Term> terms_of(const Settings& settings) {
  const auto& codes = settings.restarts.no_restart_on;
  const char* backend = settings.backend == Backend::kStatic ? "static" : "c10d";
  return {
      {"--rdzv-id", settings.run_id},
      {"--rdzv-backend", settings.uses_etcd() ? "etcd" : backend},
      {"--nnodes", settings.elastic() ? sformat("{}:{}", settings.min_nodes, settings.max_nodes)
                                      : std::to_string(settings.max_nodes)},
      {"--max-restarts", std::to_string(settings.restarts.max_restarts)},
      {"--no-restart-on", codes.empty() ? "unset" : format_ranges({codes.begin(), codes.end()})},
      {"--store", settings.store == job::StoreHost::kRank0 ? "rank0" : "launcher"},
      {"--keep-dir", settings.has_keep_dir ? "given" : "unset"},
      {"keep_alive_interval", sformat("{}s", to_seconds(settings.keep_alive_interval))},
      {"keep_alive_max_attempt",
       std::to_string(settings.heartbeat_limit / settings.keep_alive_interval)},
  };
}

Roster::Roster(const Settings& settings, std::string own_id)
    : settings_(settings), own_id_(std::move(own_id)), terms_(terms_of(settings)) {}

std::optional<Dismissal> Roster::objection(const Hello& hello) const {
  if (hello.terms.size() != terms_.size() || hello.rank_count < 1 ||
      hello.rank_count > job::kMaxRanksPerNode) {
    return refusal("its greeting is malformed");
  }
  std::vector<std::string> differences;
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    if (hello.terms[i].value == terms_[i].value) continue;
    differences.push_back(sformat("{} is {} on {} but {} in the job", terms_[i].name,
                                  hello.terms[i].value, hello.host, terms_[i].value));
  }
  if (!differences.empty()) {
    Dismissal dismissal = refusal(join(differences, "; "));
    dismissal.other_job = hello.terms[0].value != terms_[0].value;
    if (dismissal.other_job) dismissal.why += "; two jobs need two ports";
    return dismissal;
  }
  if (hello.outsider) {
    return refusal(sformat(
        "{} is not found among the hosts that the scheduler gave to the job; to let it in, give "
        "every node the same LAUNCH_TOKEN",
        hello.host));
  }
  if (const auto sign = sign_of_another_job(hello))
    return refusal(sformat("{}; give each job its own --rdzv-id", *sign));
  if (settings_.backend != Backend::kStatic) return std::nullopt;
  const int rank = hello.node_rank.value_or(-1);
  if (rank < 0 || rank >= settings_.max_nodes) return refusal("its node rank is out of range");
  const auto holder = by_node_rank_.find(rank);
  if (holder == by_node_rank_.end() && (rank != 0 || hello.id == own_id_)) return std::nullopt;
  return refusal(sformat(
      "node rank {} is taken by {}; give each node its own --node-rank", rank,
      holder != by_node_rank_.end() ? nodes_.at(holder->second).hello.host : "the hosting node"));
}

std::optional<std::string> Roster::sign_of_another_job(const Hello& hello) const {
  const Signature& ours = settings_.signature;
  const Signature& its = hello.signature;
  if (ours.command.empty() || hello.ticket || hello.id == own_id_) return std::nullopt;
  const bool full = size() >= settings_.max_nodes;
  const auto runs_the_same = [&](const auto& entry) {
    return entry.second.hello.signature.command == its.command;
  };
  std::string differs =
      sformat("{} has another command or folder than the job that meets here", hello.host);
  // An endpoint is one job's own, and its nodes may run different programs. But a spare exits with
  // the job's status, which would tell a second job that it had run.
  if (settings_.backend == Backend::kC10d && full && std::ranges::none_of(nodes_, runs_the_same))
    return differs;
  if (!settings_.uses_etcd()) return std::nullopt;
  if (its.command != ours.command) return differs;
  if (!its.batch_job.empty() && !ours.batch_job.empty() && its.batch_job != ours.batch_job)
    return sformat("{} is of the scheduler's job {}, and job {} meets here", hello.host,
                   its.batch_job, ours.batch_job);
  if (full) return sformat("the job that meets here has its {}", count_of(size(), "node"));
  return std::nullopt;
}

Node& Roster::add(Link link, Hello hello) {
  by_id_[hello.id] = link;
  if (settings_.backend == Backend::kStatic) by_node_rank_[*hello.node_rank] = link;
  return nodes_[link] = {.hello = std::move(hello)};
}

void Roster::remove(Link link) {
  const Hello& hello = nodes_.at(link).hello;
  by_id_.erase(hello.id);
  if (hello.node_rank) by_node_rank_.erase(*hello.node_rank);
  ready_.erase(link);
  nodes_.erase(link);
}

Node* Roster::find(Link link) {
  const auto found = nodes_.find(link);
  return found != nodes_.end() ? &found->second : nullptr;
}

std::optional<Link> Roster::link_of(const std::string& id) const {
  const auto found = by_id_.find(id);
  return found != by_id_.end() ? std::optional(found->second) : std::nullopt;
}

void Roster::set_ready(Link link, bool ready) {
  if (ready) {
    ready_.insert(link);
  } else {
    ready_.erase(link);
  }
}

std::vector<Link> Roster::line_up(const std::optional<keep::Version>& kept) const {
  // The host is first, since the store shares its port. Survivors are ahead of all newcomers.
  const auto standing = [this](Link link) {
    const Node& node = nodes_.at(link);
    const bool hosts = !settings_.uses_etcd() && node.hello.id == own_id_;
    const bool is_static = settings_.backend == Backend::kStatic;
    const int last = node.has_key ? INT_MAX - 1 : INT_MAX;
    return std::pair(!hosts, is_static ? *node.hello.node_rank : node.ticket.value_or(last));
  };
  std::vector<Link> line(ready_.begin(), ready_.end());
  std::sort(line.begin(), line.end(),
            [&](Link a, Link b) { return std::pair(standing(a), a) < std::pair(standing(b), b); });
  if (kept && !kept->fits(ranks_of(line))) line = pick(line, kept->world_size).value_or(line);
  if (std::ssize(line) > settings_.max_nodes) line.resize(settings_.max_nodes);

  // Newcomers get in by their arrival, but then stand in an order that the same nodes would repeat.
  // Only the first node's payloads are shared, so under etcd one that has some goes ahead.
  const auto order = [&](Link link) {
    const Node& node = nodes_.at(link);
    return std::tuple(standing(link), settings_.uses_etcd() && node.payloads.empty(),
                      node.hello.node_rank.value_or(INT_MAX), node.hello.host.size(),
                      std::string_view(node.hello.host), link);
  };
  std::sort(line.begin(), line.end(), [&](Link a, Link b) { return order(a) < order(b); });
  return line;
}

// The earliest candidates, the first among them, that have this many ranks together.
std::optional<std::vector<Link>> Roster::pick(const std::vector<Link>& candidates,
                                              int ranks) const {
  if (candidates.empty()) return std::nullopt;
  const auto size_of = [this](Link link) { return nodes_.at(link).hello.rank_count; };
  std::map<int, Link> completed_by{{size_of(candidates.front()), candidates.front()}};  // by sum
  for (auto link = candidates.begin() + 1; link != candidates.end(); ++link) {
    if (completed_by.contains(ranks)) break;
    std::vector<int> sums;
    for (const auto& [sum, last] : completed_by) sums.push_back(sum + size_of(*link));
    for (const int sum : sums) completed_by.try_emplace(sum, *link);
  }
  if (!completed_by.contains(ranks)) return std::nullopt;
  std::vector<Link> chosen;
  for (int left = ranks; left > 0; left -= size_of(chosen.back()))
    chosen.push_back(completed_by.at(left));
  const auto count = std::ssize(chosen);
  if (count < settings_.min_nodes || count > settings_.max_nodes) return std::nullopt;
  return chosen;
}

int Roster::ranks_of(const std::vector<Link>& line) const {
  int ranks = 0;
  for (const Link link : line) ranks += nodes_.at(link).hello.rank_count;
  return ranks;
}

std::vector<World> Roster::number(const std::vector<Link>& line) const {
  std::vector<World> worlds;
  int ranks = 0;
  std::map<std::string, int> role_ranks;
  std::string outward;  // an address of the host that other machines have reached
  for (const Link link : line) {
    const Hello& hello = nodes_.at(link).hello;
    worlds.push_back({.launcher = static_cast<int>(worlds.size()),
                      .launchers = static_cast<int>(line.size()),
                      .first_rank = ranks,
                      .role_first_rank = role_ranks[hello.role]});
    ranks += hello.rank_count;
    role_ranks[hello.role] += hello.rank_count;
    if (outward.empty() && !reaches_only_itself(hello.arrived_at)) outward = hello.arrived_at;
  }
  const std::string& announced = nodes_.at(line.front()).hello.address;
  for (World& world : worlds) {
    const Hello& hello = nodes_.at(line[world.launcher]).hello;
    world.world_size = ranks;
    world.role_size = role_ranks[hello.role];
    // Ranks may pass MASTER_ADDR to each other, so it is loopback only if all are on one machine.
    const bool inward = reaches_only_itself(hello.reached) && !outward.empty();
    world.master_addr = !announced.empty() ? announced : inward ? outward : hello.reached;
  }
  return worlds;
}

std::string Roster::name(Link link) const {
  const Hello& hello = nodes_.at(link).hello;
  if (!hello.node_rank) return sformat("node {}", hello.host);
  return sformat("node rank {} ({})", *hello.node_rank, hello.host);
}

std::string Roster::shortfall() const {
  // One that is only not ready yet is worth naming once nobody else is missing.
  const auto counts = [this](Link link) { return size() < settings_.min_nodes || is_ready(link); };
  std::vector<std::string> hosts;
  for (const auto& [link, node] : nodes_) {
    if (counts(link)) hosts.push_back(node.hello.host);
  }
  const std::string count = sformat("{} of {}{} nodes", hosts.size(),
                                    settings_.elastic() ? "at least " : "", settings_.min_nodes);
  if (settings_.backend == Backend::kStatic) {
    std::vector<int> missing;
    for (int rank = 0; rank < settings_.max_nodes; ++rank) {
      const auto holder = by_node_rank_.find(rank);
      if (holder == by_node_rank_.end() || !counts(holder->second)) missing.push_back(rank);
    }
    return sformat("{}; waiting for node {}", count, shorten(format_ranks(missing), 200));
  }
  std::sort(hosts.begin(), hosts.end());
  return sformat("{}{}; waiting for {} more", count,
                 hosts.empty() ? "" : sformat(" ({})", shorten(join(hosts, ", "), 200)),
                 settings_.min_nodes - std::ssize(hosts));
}

}  // namespace launch::cluster
