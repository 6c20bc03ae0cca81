#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "cluster/protocol/record.hpp"
#include "cluster/settings.hpp"
#include "net/http_client.hpp"

namespace launch::cluster {

/// A job's two keys in etcd, through the JSON gateway of its v3 API:
///
///     <prefix>/<run id>/coordinator   its address, under its lease
///     <prefix>/<run id>/record        the Record
///
/// Every operation is safe to repeat, since one that got no answer may still have taken effect.
class Etcd {
 public:
  using Lease = std::int64_t;

  /// What an operation learned. Each fills in its own part.
  struct Reply {
    std::string problem;     ///< empty on success
    bool permanent = false;  ///< the problem lies in the settings, or in what the keys hold

    Lease lease = 0;
    Duration lifetime{};  ///< zero for a lease that has expired

    Lease holder = 0;  ///< the coordinator's lease; 0 if there is no coordinator
    net::Endpoint coordinator;
    std::optional<Record> record;
    std::int64_t revision = 0;  ///< of the record
    bool written = false;
  };
  using Done = std::function<void(const Reply&)>;

  Etcd(os::Loop& loop, const Settings& settings);

  void grant(Duration lifetime, Done done);
  void renew(Lease lease, Done done);
  void revoke(Lease lease, Done done);

  /// These three report both keys as they then stand.
  void read(Done done);
  /// Becomes the coordinator if there is none.
  void campaign(Lease lease, const net::Endpoint& own, Done done);
  /// Writes only while `lease` holds the coordinator's key and the record is at `revision`. Unless
  /// `expiry` is 0, the record goes when that lease ends.
  void write(Lease lease, std::int64_t revision, const Record& record, Lease expiry, Done done);

  const std::string& own_address() const { return client_.own_address(); }

 private:
  void call(const char* path, const std::string& body, Done done);
  Reply interpret(const net::HttpClient::Response& response) const;

  net::HttpClient client_;
  std::string coordinator_key_;
  std::string record_key_;
  Duration limit_;
  bool plain_;
};

}  // namespace launch::cluster
