#include "cluster/settings.hpp"

#include "catch.hpp"

using namespace launch;
using namespace launch::cluster;
using job::Backend;
using Conf = std::map<std::string, std::string>;

namespace {

Settings read(job::RendezvousSpec spec) {
  spec.min_nodes = spec.max_nodes = 2;
  return read_settings({.rendezvous = std::move(spec)});
}

std::string refusal(Backend backend, const Conf& conf) {
  return error_of([&] { read({.backend = backend, .conf = conf}); });
}

}  // namespace

TEST_CASE("each backend has torchrun's default port") {
  CHECK(read({}).endpoints.at(0).text() == "127.0.0.1:29500");
  CHECK(read({.master_addr = "::1", .master_port = 7}).endpoints.at(0).text() == "[::1]:7");
  CHECK(read({.backend = Backend::kC10d, .endpoint = "a"}).endpoints.at(0).text() == "a:29400");
  CHECK(read({.endpoint = "::1:29400"}).endpoints.at(0).text() == "[::1]:29400");
  const auto etcd = read({.backend = Backend::kEtcdV2, .endpoint = "https://a/, b:1"});
  CHECK(etcd.endpoints == std::vector<net::Endpoint>{{"a", 2379}, {"b", 1}});
  CHECK((etcd.uses_etcd() && etcd.tls));
}

TEST_CASE("a node gives up on its coordinator before that can give up on it") {
  for (const char* attempts : {"1", "3", "100"}) {
    const auto settings =
        read({.conf = {{"keep_alive_interval", "2"}, {"keep_alive_max_attempt", attempts}}});
    CHECK(settings.heartbeat_limit == std::stoi(attempts) * 2s);
    CHECK(settings.fence_limit() + settings.heartbeat() < settings.heartbeat_limit);
    CHECK(settings.fence_limit() >= 3 * settings.heartbeat());
  }
}

TEST_CASE("a value that torchrun refuses is refused") {
  CHECK(refusal(Backend::kC10d, {{"timeout", "soon"}})
            .starts_with("--rdzv-conf timeout=soon: expected a time"));
  CHECK(contains(refusal(Backend::kC10d, {{"is_host", "maybe"}}), "true or false"));
  CHECK(contains(refusal(Backend::kC10d, {{"store_type", "udp"}}), "tcp or file"));
  CHECK(contains(refusal(Backend::kC10d, {{"store_type", "file"}}), "a file that all nodes share"));
}

TEST_CASE("what torchrun puts up with gets one line") {
  const auto warning = [](Backend backend, const Conf& conf) {
    const auto warnings = read({.backend = backend, .run_id = "id", .conf = conf}).warnings;
    REQUIRE(warnings.size() == 1);
    return warnings[0];
  };
  CHECK(warning(Backend::kC10d, {{"join_timout", "1"}}) ==
        "--rdzv-conf join_timout has no effect: did you mean join_timeout?");
  CHECK(warning(Backend::kC10d, {{"timeout", "1"}, {"join_timeout", "2"}}) ==
        "--rdzv-conf timeout has no effect beside join_timeout");
  CHECK(warning(Backend::kStatic, {{"timeout", "1"}, {"join_timeout", "2"}}) ==
        "--rdzv-conf join_timeout has no effect beside timeout");
  CHECK(!contains(warning(Backend::kC10d, {{"password", "secret"}}), "secret"));
  CHECK(contains(warning(Backend::kC10d, {{"cas_backoff_max_seconds", "1"}}), "one node decides"));
  CHECK(contains(warning(Backend::kC10d, {{"keep_alive_interval", "0"}}), "the least is 10ms"));
  CHECK(contains(warning(Backend::kC10d, {{"keep_alive_max_attempt", "0"}}), "from 1 to"));
  CHECK(contains(warning(Backend::kC10d, {{"protocol", "https"}}), "--rdzv-backend etcd"));
  CHECK(contains(warning(Backend::kStatic, {{"is_host", "0"}}), "node rank 0"));
  CHECK(contains(warning(Backend::kStatic, {{"store_type", "file"}}), "c10d"));
  CHECK(contains(warning(Backend::kEtcd, {{"is_host", "1"}}), "c10d"));
  CHECK(contains(warning(Backend::kEtcd, {{"cacert", "ca.pem"}}), "add protocol=https"));
  CHECK(contains(warning(Backend::kEtcd, {{"protocol", "https"}, {"key", "k"}}), "ssl_cert"));
}

TEST_CASE("an option without effect gets a warning") {
  job::RendezvousSpec spec{
      .backend = Backend::kC10d, .endpoint = "a:1", .master_addr = "b", .master_port = 2};
  CHECK(read(spec).warnings.size() == 2);
  spec.master_addr = "a";
  spec.store = job::StoreHost::kRank0;
  CHECK((read(spec).warnings.empty() && read(spec).store_port == 2));
}

TEST_CASE("a job under etcd that has no id gets a warning") {
  CHECK(contains(read({.backend = Backend::kEtcd}).warnings.at(0), "without --rdzv-id"));
  CHECK(read({.backend = Backend::kEtcd, .run_id = "mine"}).warnings.empty());
}

TEST_CASE("addresses and node ranks are checked") {
  CHECK(contains(error_of([] { read({.endpoint = "a:b"}); }), "--rdzv-endpoint 'a:b'"));
  CHECK(contains(error_of([] { read({.endpoint = "a:0"}); }), "cannot find port 0"));
  CHECK(contains(error_of([] { read({.master_addr = "a:1"}); }), "without a port"));
  CHECK(contains(error_of([] { read({.node_rank = 2}); }), "needs --nnodes 3"));
  CHECK(contains(
      error_of([] { read({.backend = Backend::kEtcd, .endpoint = "http://a,https://b"}); }),
      "does not use http"));
}

TEST_CASE("a token is trimmed, and an empty one is refused") {
  CHECK(read_token({}, {}).empty());
  CHECK(read_token({}, {{"LAUNCH_TOKEN", "abc\n"}}) == "abc");
  CHECK(contains(error_of([] { read_token({}, {{"LAUNCH_TOKEN", ""}}); }), "is empty"));
  CHECK(contains(error_of([] { read_token({.token_file = "/dev/null"}, {}); }), "is empty"));
  CHECK(contains(error_of([] { read_token({.token_file = "/dev/zero"}, {}); }), "longer"));
}
