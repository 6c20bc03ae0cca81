#include "rendezvous/solo.hpp"

#include <optional>

#include "base/text.hpp"
#include "os/net.hpp"
#include "os/self.hpp"
#include "supervise/judge.hpp"

namespace launch::rendezvous {
namespace {

struct Endpoint {
  std::string host;
  int port = 0;
};

Endpoint split_endpoint(const std::string& text, int default_port) {
  const auto colon = text.rfind(':');
  const bool has_port = colon != std::string::npos &&
                        (text.starts_with('[') ? !text.ends_with(']') : text.find(':') == colon);
  if (!has_port) return {text, default_port};
  const auto port = parse_integer(text.substr(colon + 1));
  if (!port || *port < 0 || *port > 65535) {
    throw usage_error("--rdzv-endpoint: expected HOST:PORT with a port up to 65535, not '{}'",
                      text);
  }
  return {text.substr(0, colon), static_cast<int>(*port)};
}

// Where the user would have the store. Under the other backends torchrun also takes a free port.
Endpoint wanted_endpoint(const job::RendezvousSpec& spec) {
  constexpr int kStaticPort = 29500;
  if (spec.standalone || spec.backend == job::Backend::kEtcd ||
      spec.backend == job::Backend::kEtcdV2) {
    return {spec.local_addr.value_or("")};
  }
  Endpoint endpoint = spec.endpoint
                          ? split_endpoint(*spec.endpoint, kStaticPort)
                          : Endpoint{spec.master_addr.value_or(""), spec.master_port.value_or(0)};
  if (spec.backend != job::Backend::kStatic) endpoint.port = 0;
  if (endpoint.host.empty()) endpoint.host = spec.local_addr.value_or("");
  return endpoint;
}

// Any name or address of this machine leads to the same place as loopback does.
std::string loopback_for(const std::string& host) {
  if (contains(host, ":")) return "::1";
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  return numeric && host.starts_with("127.") ? host : "127.0.0.1";
}

class Solo final : public Cluster {
 public:
  Solo(const Context& context, Events events)
      : context_(context),
        events_(std::move(events)),
        membership_(foresee_solo(context.spec, context.rank_count)),
        wanted_port_(membership_.master_port) {
    os::Fd listener = listen();
    if (context.spec.rendezvous.store == job::StoreHost::kRank0) return;
    acceptor_.emplace(context.loop, std::move(listener),
                      [this](os::Fd connection) { context_.store.adopt(std::move(connection)); });
  }

  void join() override {
    context_.loop.post([this] {
      if (left_) return;
      context_.store.reset();
      // What the last attempt's ranks sent before they died must not reach the new store.
      if (acceptor_) acceptor_->drop_waiting();
      events_.on_world(membership_);
    });
  }

  void raise(int /*attempt*/, supervise::Alarm /*alarm*/) override {}

  void finish(supervise::NodeResult result) override {
    auto verdict =
        supervise::judge({std::move(result)}, context_.spec.supervision.restarts, ledger_);
    ledger_ = verdict.ledger;
    membership_.attempt = verdict.attempt + 1;
    membership_.restarts = ledger_.restarts;
    context_.loop.post([this, verdict = std::move(verdict)] { events_.on_verdict(verdict); });
  }

  void ask_others(const std::string& /*question*/, Duration /*limit*/,
                  std::function<void(std::vector<Answer>)> done) override {
    context_.loop.post([done = std::move(done)] { done({}); });
  }

  void leave(std::function<void()> done) override {
    left_ = true;
    context_.loop.post(std::move(done));
  }

 private:
  os::Fd listen() {
    std::string& address = membership_.master_addr;
    os::Fd listener = os::listen_tcp(address, wanted_port_);
    if (!listener && (errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT)) {
      address = address == "::1" ? "127.0.0.1" : "::1";
      listener = os::listen_tcp(address, wanted_port_);
    }
    if (!listener && errno == EADDRINUSE) {
      throw launcher_error("port {} is in use; give another --master-port, or none for a free one",
                           wanted_port_);
    }
    if (!listener) throw system_failure(sformat("listen on loopback port {}", wanted_port_));
    membership_.master_port = os::local_port(listener.get());
    return listener;
  }

  Context context_;
  Events events_;
  job::Membership membership_;
  int wanted_port_;
  supervise::Ledger ledger_;
  std::optional<os::Acceptor> acceptor_;
  bool left_ = false;
};

}  // namespace

job::Membership foresee_solo(const job::JobSpec& spec, int rank_count) {
  const auto& rendezvous = spec.rendezvous;
  const bool is_static = rendezvous.backend == job::Backend::kStatic;
  if (is_static && !rendezvous.standalone && rendezvous.node_rank.value_or(0) != 0) {
    throw usage_error("--node-rank {} needs more than one node; give --nnodes too",
                      *rendezvous.node_rank);
  }
  const Endpoint endpoint = wanted_endpoint(rendezvous);
  // As in torchrun, a job that names no place to meet gets a fresh id, whatever --rdzv-id says.
  const bool fresh_id =
      rendezvous.standalone || (is_static && !rendezvous.endpoint && !rendezvous.master_port);
  return {.world_size = rank_count,
          .role_size = rank_count,
          .run_id = fresh_id ? os::random_uuid() : rendezvous.run_id.value_or("none"),
          .master_addr = loopback_for(endpoint.host),
          .master_port = endpoint.port};
}

std::unique_ptr<Cluster> open_solo(const Context& context, Cluster::Events events) {
  return std::make_unique<Solo>(context, std::move(events));
}

}  // namespace launch::rendezvous
