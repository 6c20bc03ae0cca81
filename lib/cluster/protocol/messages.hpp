#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/time.hpp"
#include "supervise/outcome.hpp"

/// What a member and the coordinator tell each other. Any change raises rpc::kProtocolVersion.
namespace launch::cluster {

/// An option on which all nodes must agree, as the user would write it.
struct Term {
  std::string name;
  std::string value;
  void fields(auto& each) { each(name, value); }
};

struct PayloadInfo {
  std::string name;
  std::uint64_t size = 0;
  void fields(auto& each) { each(name, size); }
};

// From a member.

struct Hello {
  std::string id;  ///< random, and this launcher's for as long as it runs
  std::string host;
  std::vector<Term> terms;
  std::optional<int> node_rank;
  int rank_count = 1;
  std::string role;
  std::string address;        ///< where others reach this node, if it knows
  std::string reached;        ///< the coordinator's address, as this node dialled it
  std::string arrived_at;     ///< and as the coordinator saw that; it fills this in itself
  std::optional<int> ticket;  ///< from its last world
  bool running = false;       ///< ranks of that world are still being stopped
  bool searching = false;     ///< it tries several ports, so meeting another job is no error
  void fields(auto& each) {
    each(id, host, terms, node_rank, rank_count, role, address, reached, ticket, running,
         searching);
  }
};

/// A node's result of an attempt whose verdict never came.
struct Unjudged {
  int attempt = 0;
  int launcher = 0;
  int launchers = 1;
  int restarts = 0;
  std::string result;  ///< an encoded supervise::NodeResult
  void fields(auto& each) { each(attempt, launcher, launchers, restarts, result); }
};

struct Ready {
  std::vector<PayloadInfo> payloads;
  std::optional<Unjudged> unjudged;
  void fields(auto& each) { each(payloads, unjudged); }
};

struct Prepared {
  int serial = 0;
  int store_port = 0;
  std::vector<PayloadInfo> payloads;
  std::string problem;  ///< empty if all went well
  void fields(auto& each) { each(serial, store_port, payloads, problem); }
};

/// In both directions.
struct Alert {
  int attempt = 0;
  supervise::Alarm alarm = supervise::Alarm::kStop;
  void fields(auto& each) { each(attempt, alarm); }
};

struct Finished {
  std::string result;  ///< an encoded supervise::NodeResult
  void fields(auto& each) { each(result); }
};

/// Its own join_timeout has passed.
struct Impatient {
  Duration waited{};
  void fields(auto& each) { each(waited); }
};

/// An interruption of a node that has handed in its result, and waits for the verdict.
struct Trouble {
  int exit_code = 0;
  std::string why;  ///< may be empty
  supervise::Cause cause = supervise::Cause::kLauncherError;
  void fields(auto& each) { each(exit_code, why, cause); }
};

/// The node exits, and waits for no answer.
struct Leave {
  Trouble trouble;
  void fields(auto& each) { each(trouble); }
};

using ToCoordinator =
    std::variant<Hello, Ready, Prepared, Alert, Finished, Impatient, Trouble, Leave>;

// From the coordinator.

struct Welcome {
  std::string job;
  void fields(auto& each) { each(job); }
};

/// A line for the user.
struct Notice {
  std::string text;
  void fields(auto& each) { each(text); }
};

/// Sent before a world to its first node, and to those that lack a payload which the first has.
struct Prepare {
  int serial = 0;
  bool serves_store = false;
  std::vector<PayloadInfo> fetch;
  void fields(auto& each) { each(serial, serves_store, fetch); }
};

struct World {
  int attempt = 0;
  supervise::Ledger ledger;
  int ticket = 0;
  int launcher = 0;
  int launchers = 1;
  int first_rank = 0;
  int world_size = 1;
  int role_first_rank = 0;
  int role_size = 1;
  std::string master_addr;
  int master_port = 0;
  void fields(auto& each) {
    each(attempt, ledger.restarts, ledger.quick_failures, ticket, launcher, launchers, first_rank,
         world_size, role_first_rank, role_size, master_addr, master_port);
  }
};

struct Judged {
  std::string verdict;  ///< an encoded supervise::Verdict
  void fields(auto& each) { each(verdict); }
};

/// The node is refused, or the job ends, with no attempt to judge.
struct Dismissal {
  int exit_code = 0;
  std::string why;
  bool other_job = false;
  void fields(auto& each) { each(exit_code, why, other_job); }
};

using ToMember = std::variant<Welcome, Notice, Prepare, World, Alert, Judged, Dismissal>;

/// The methods that carry all this.
namespace method {
constexpr const char* kTell = "tell";  ///< a notice: ToCoordinator or ToMember
constexpr const char* kAsk = "ask";    ///< Question, which the coordinator puts to the others
constexpr const char* kQuestion = "question";
constexpr const char* kWhoHosts = "who";
constexpr const char* kReadPayload = "payload.read";  ///< PayloadInfo, whose size is the offset
constexpr const char* kPayloadDigest = "payload.digest";
}  // namespace method

struct Question {
  std::string text;
  Duration limit{};
  void fields(auto& each) { each(text, limit); }
};

struct Response {
  int launcher = 0;
  std::string host;
  std::optional<std::string> body;
  void fields(auto& each) { each(launcher, host, body); }
};

/// Room for the results of a few hundred thousand ranks.
constexpr std::size_t kMaxMessage = 256 << 20;

}  // namespace launch::cluster
