#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cluster/protocol/messages.hpp"
#include "cluster/settings.hpp"
#include "payload/payloads.hpp"
#include "rpc/connection.hpp"

namespace launch::cluster {

/// Copies payloads between nodes. Reading, hashing and writing them is the pool's work.
class Courier {
 public:
  /// An empty problem means that all have arrived.
  using Done = std::function<void(const std::string& problem)>;

  Courier(os::Loop& loop, rpc::Pool& pool, const Settings& settings, payload::Payloads& payloads)
      : loop_(loop), pool_(pool), settings_(settings), payloads_(payloads) {}
  ~Courier() { *cancelled_ = true; }

  /// Lets others fetch this node's payloads.
  void serve(rpc::Service& service);

  /// Fetches those that this node lacks. A new fetch replaces the last one.
  void fetch(const rpc::Peer& source, std::vector<PayloadInfo> wanted, Done done);
  void cancel() { transfer_.reset(); }

 private:
  struct Transfer;
  struct Digest {
    std::string value;
    std::vector<rpc::Request> waiting;
  };

  const payload::Payload* find(const std::string& name) const;
  const payload::Payload& requested(const std::string& name) const;
  void serve_digest(const rpc::Request& request);

  void request(const char* name, std::string body, Duration limit, std::string Transfer::* into);
  void advance();
  void end(const std::string& problem);

  /// Runs `work` on the pool, and `then` on the loop with the message of an Error, if it threw one.
  void offload(std::function<void()> work, Done then);

  os::Loop& loop_;
  rpc::Pool& pool_;
  const Settings& settings_;
  payload::Payloads& payloads_;
  std::shared_ptr<std::atomic<bool>> cancelled_ = std::make_shared<std::atomic<bool>>(false);
  std::map<std::string, Digest> digests_;
  std::shared_ptr<Transfer> transfer_;
};

}  // namespace launch::cluster
