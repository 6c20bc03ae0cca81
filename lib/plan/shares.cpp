#include "plan/shares.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>
#include <tuple>

namespace launch::plan {
namespace {

using topology::Core;
using Indices = std::vector<int>;

Indices up_to(std::size_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

// The first of the candidates with the least key.
template <typename Key>
int least(const Indices& candidates, const Key& key) {
  return *std::min_element(candidates.begin(), candidates.end(),
                           [&](int a, int b) { return key(a) < key(b); });
}

// The groups that each rank is near; none where that is all of them, which says nothing.
std::vector<Indices> near_groups(const std::vector<Cores>& groups, const Wishes& wishes) {
  std::vector<Indices> near;
  for (const auto& wish : wishes) {
    Indices found = up_to(groups.size());
    std::erase_if(found, [&](int group) { return !touches(groups[group], wish); });
    near.push_back(found.size() < groups.size() ? found : Indices());
  }
  return near;
}

Indices count_demand(std::size_t groups, const std::vector<Indices>& near) {
  Indices demand(groups);
  for (const auto& candidates : near) {
    if (!candidates.empty()) ++demand[least(candidates, [&](int group) { return demand[group]; })];
  }
  return demand;
}

// How many ranks each group takes so that the smallest share is as large as it can be. Of equal
// groups, those that GPUs ask for come first, and then evenly spaced ones.
Indices balance(const std::vector<Cores>& groups, const Indices& demand, std::size_t ranks) {
  Indices seats(groups.size());
  std::vector<bool> spaced(groups.size());
  for (std::size_t i = 0; i < ranks; ++i) spaced[i * groups.size() / ranks] = true;
  const Indices all = up_to(groups.size());
  for (std::size_t i = 0; i < ranks; ++i) {
    ++seats[least(all, [&](int group) {
      const double share = static_cast<double>(groups[group].size()) / (seats[group] + 1);
      return std::tuple(-share, demand[group] <= seats[group], !spaced[group]);
    })];
  }
  return seats;
}

// Every rank may stay by its GPU if that leaves no group idle and no rank under half an even share.
bool may_stay_near(const std::vector<Cores>& groups, const Indices& demand, std::size_t ranks) {
  std::size_t cores = 0;
  for (const auto& group : groups) cores += group.size();
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (demand[i] == 0 || 2 * (groups[i].size() / demand[i]) < cores / ranks) return false;
  }
  return std::accumulate(demand.begin(), demand.end(), std::size_t{0}) == ranks;
}

// The ranks of each group. Those that fit near their GPU sit first; the rest take the closest seat.
std::vector<Indices> seat(const std::vector<Indices>& near, const Indices& seats) {
  std::vector<Indices> members(seats.size());
  const auto with_room = [&](Indices groups) {
    std::erase_if(groups, [&](int group) { return std::ssize(members[group]) == seats[group]; });
    return groups;
  };
  Indices standing;
  for (const int rank : up_to(near.size())) {
    const auto open = with_room(near[rank]);
    (open.empty() ? standing : members[open.front()]).push_back(rank);
  }
  for (const int rank : standing) {
    const int home = near[rank].empty() ? 0 : near[rank].front();
    const auto distance = [&](int group) { return std::abs(group - home); };
    members[least(with_room(up_to(seats.size())), distance)].push_back(rank);
  }
  for (auto& ranks : members) std::sort(ranks.begin(), ranks.end());
  return members;
}

// Groups without a rank go whole to the ranks that have least, each taking the next one along.
void give_away(const std::vector<Cores>& groups, const std::vector<Indices>& members,
               std::vector<Cores>& shares) {
  Indices idle;
  Indices home(shares.size());
  for (const int group : up_to(groups.size())) {
    if (members[group].empty()) idle.push_back(group);
    for (const int rank : members[group]) home[rank] = group;
  }
  const int count = static_cast<int>(groups.size());
  while (!idle.empty()) {
    const int rank = least(up_to(shares.size()), [&](int r) { return shares[r].size(); });
    const int next = least(idle, [&](int group) { return (group - home[rank] + count) % count; });
    shares[rank].insert(shares[rank].end(), groups[next].begin(), groups[next].end());
    std::erase(idle, next);
  }
}

// Sockets are dealt out first, and then the NUMA nodes of each.
std::vector<Cores> top_groups(const Cores& cores) {
  auto sockets = group_by(cores, &Core::socket);
  return sockets.size() > 1 ? sockets : group_by(cores, &Core::numa);
}

}  // namespace

std::vector<Cores> group_by(const Cores& cores, Level level) {
  std::vector<Cores> groups;
  std::map<int, std::size_t> positions;
  for (const auto& core : cores) {
    const auto [found, added] = positions.try_emplace(core.*level, groups.size());
    if (added) groups.emplace_back();
    groups[found->second].push_back(core);
  }
  return groups;
}

bool touches(const Cores& cores, const std::vector<int>& cpus) {
  return !cpus.empty() && std::any_of(cores.begin(), cores.end(), [&](const Core& core) {
    return std::binary_search(cpus.begin(), cpus.end(), core.cpus.front());
  });
}

std::vector<int> cpus_of(const Cores& cores) {
  std::vector<int> cpus;
  for (const auto& core : cores) cpus.insert(cpus.end(), core.cpus.begin(), core.cpus.end());
  std::sort(cpus.begin(), cpus.end());
  return cpus;
}

std::vector<Cores> slice(const Cores& cores, std::size_t ranks) {
  std::vector<Cores> shares;
  auto next = cores.begin();
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    const auto size = cores.size() / ranks + (rank < cores.size() % ranks ? 1 : 0);
    shares.emplace_back(next, next + size);
    next += size;
  }
  return shares;
}

std::vector<Cores> divide(const Cores& cores, const Wishes& wishes) {
  const auto groups = top_groups(cores);
  if (groups.size() == 1 || wishes.size() == 1) return slice(cores, wishes.size());
  const auto near = near_groups(groups, wishes);
  const auto demand = count_demand(groups.size(), near);
  const auto members = seat(near, may_stay_near(groups, demand, wishes.size())
                                      ? demand
                                      : balance(groups, demand, wishes.size()));
  std::vector<Cores> shares(wishes.size());
  for (std::size_t group = 0; group < groups.size(); ++group) {
    if (members[group].empty()) continue;
    Wishes theirs;
    for (const int rank : members[group]) theirs.push_back(wishes[rank]);
    auto parts = divide(groups[group], theirs);
    for (std::size_t i = 0; i < parts.size(); ++i) shares[members[group][i]] = std::move(parts[i]);
  }
  give_away(groups, members, shares);
  return shares;
}

std::vector<Cores> divide_exactly(const Cores& cores, const Wishes& wishes, int size) {
  auto nodes = group_by(cores, &Core::numa);
  const auto near = near_groups(nodes, wishes);
  const Indices all = up_to(nodes.size());
  std::vector<Cores> shares(wishes.size());
  const auto take = [&](int rank, int node) {
    const auto count = std::min(size - std::ssize(shares[rank]), std::ssize(nodes[node]));
    shares[rank].insert(shares[rank].end(), nodes[node].begin(), nodes[node].begin() + count);
    nodes[node].erase(nodes[node].begin(), nodes[node].begin() + count);
  };
  const auto fullest = [&](const Indices& among) {
    return least(among, [&](int node) { return -std::ssize(nodes[node]); });
  };
  // First those that fit in a node near their GPU, then the rest wherever most is left,
  // on one socket for as long as it lasts.
  for (const int rank : up_to(wishes.size())) {
    if (near[rank].empty()) continue;
    const int node = fullest(near[rank]);
    if (std::ssize(nodes[node]) >= size || size > std::ssize(cores) / std::ssize(nodes)) {
      take(rank, node);
    }
  }
  for (const int rank : up_to(wishes.size())) {
    const Cores& share = shares[rank];
    while (std::ssize(share) < size) {
      Indices local = all;
      std::erase_if(local, [&](int node) {
        return share.empty() || nodes[node].empty() || nodes[node][0].socket != share[0].socket;
      });
      take(rank, fullest(local.empty() ? all : local));
    }
  }
  return shares;
}

std::vector<Cores> spread(const std::vector<Cores>& groups, const Wishes& wishes) {
  const auto near = near_groups(groups, wishes);
  const Indices all = up_to(groups.size());
  Indices chosen;
  Indices load(groups.size());
  for (const auto& candidates : near) {
    chosen.push_back(least(candidates.empty() ? all : candidates, [&](int group) {
      return (load[group] + 1.0) / static_cast<double>(groups[group].size());
    }));
    ++load[chosen.back()];
  }
  // With no GPU to follow, neighbouring ranks become neighbours.
  if (std::all_of(near.begin(), near.end(), [](const Indices& some) { return some.empty(); })) {
    std::sort(chosen.begin(), chosen.end());
  }
  std::vector<Cores> shares;
  for (const int group : chosen) shares.push_back(groups[group]);
  return shares;
}

}  // namespace launch::plan
