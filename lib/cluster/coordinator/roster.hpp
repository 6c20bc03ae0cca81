#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/protocol/messages.hpp"
#include "cluster/settings.hpp"

namespace launch::cluster {

/// Names a member's connection. Later connections have higher numbers.
using Link = std::uint64_t;

/// The options on which all nodes must agree. The run id is first.
std::vector<Term> terms_of(const Settings& settings);

struct Node {
  Hello hello;
  std::optional<int> ticket;  ///< it was in the last world
  bool has_key = false;       ///< it was in some world of a job without a token
  std::vector<PayloadInfo> payloads;
  bool told = false;  ///< it has heard why it waits
  bool was_spare = false;
};

/// The nodes that are connected to the coordinator: who may come in, and in what order they stand.
class Roster {
 public:
  Roster(const Settings& settings, std::string own_id);

  /// Why this node cannot join, if it cannot.
  std::optional<Dismissal> objection(const Hello& hello) const;
  Node& add(Link link, Hello hello);
  void remove(Link link);

  Node* find(Link link);
  std::optional<Link> link_of(const std::string& id) const;
  std::optional<Link> own() const { return link_of(own_id_); }
  std::map<Link, Node>& nodes() { return nodes_; }
  const std::map<Link, Node>& nodes() const { return nodes_; }
  int size() const { return static_cast<int>(nodes_.size()); }

  void set_ready(Link link, bool ready);
  bool is_ready(Link link) const { return ready_.contains(link); }
  int ready_count() const { return static_cast<int>(ready_.size()); }

  /// The next world, in order: survivors as they stood, then newcomers while there is room.
  /// If some of the nodes make a world that the `kept` state fits, the others stay out.
  std::vector<Link> line_up(const std::optional<keep::Version>& kept) const;
  int ranks_of(const std::vector<Link>& line) const;

  /// Each node's ranks and MASTER_ADDR in that world.
  std::vector<World> number(const std::vector<Link>& line) const;

  /// "node rank 2 (gpu7)", or "node gpu7".
  std::string name(Link link) const;

  /// "3 of 4 nodes; waiting for node rank 2".
  std::string shortfall() const;

 private:
  std::optional<std::vector<Link>> pick(const std::vector<Link>& candidates, int ranks) const;

  /// Why this node seems to be of another job, though neither has an id.
  std::optional<std::string> sign_of_another_job(const Hello& hello) const;

  const Settings& settings_;
  std::string own_id_;
  std::vector<Term> terms_;
  std::map<Link, Node> nodes_;
  std::map<std::string, Link> by_id_;
  std::map<int, Link> by_node_rank_;  ///< under the static backend alone
  std::set<Link> ready_;
};

}  // namespace launch::cluster
