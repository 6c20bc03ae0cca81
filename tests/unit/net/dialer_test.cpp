#include "net/dialer.hpp"

#include "catch.hpp"

using namespace launch;
using namespace launch::net;

TEST_CASE("endpoints are read in all their forms") {
  CHECK(parse_endpoint("node1", 5) == Endpoint{"node1", 5});
  CHECK(parse_endpoint(" 10.0.0.1:80 ", 5) == Endpoint{"10.0.0.1", 80});
  CHECK(parse_endpoint("::1", 5) == Endpoint{"::1", 5});
  CHECK(parse_endpoint("[::1]", 5) == Endpoint{"::1", 5});
  CHECK(parse_endpoint("[fd00::2]:80", 5)->text() == "[fd00::2]:80");
  for (const char* bad : {"", ":80", "a:", "a:x", "a:65536", "a:-1", "[::1", "[::1]80", "a:1:2",
                          "a b", "tcp://a:1"}) {
    CHECK(!parse_endpoint(bad, 5));
  }
}

TEST_CASE("a name is resolved off the loop, and a look-up may be dropped", "[threads]") {
  os::Loop loop;
  Resolver(loop).resolve({"localhost", 1}, [](const auto&, const auto&) { FAIL("dropped"); });
  Resolver resolver(loop);
  bool loopback = false;
  resolver.resolve({"localhost", 1}, [&](const std::vector<Address>& addresses, const auto&) {
    loopback = !addresses.empty() && addresses.front().is_loopback();
    loop.stop();
  });
  loop.run();
  CHECK(loopback);
}
