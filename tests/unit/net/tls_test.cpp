#include "net/tls.hpp"

#include <array>

#include "catch.hpp"
#include "net/sha256.hpp"

using namespace launch;
using namespace launch::net;
using namespace std::string_literals;

namespace {

/// Two ends that have shaken hands.
struct Ends {
  Ends() {
    CHECK(!caller.shake_hands());
    listener.add_input(caller.take_output());
    CHECK(!listener.shake_hands());
    server_hello = listener.take_output();
    caller.add_input(server_hello);
    REQUIRE(caller.shake_hands());
    listener.add_input(caller.take_output());
    REQUIRE(listener.shake_hands());
  }

  std::string encrypt(std::string_view text) {
    caller.write(text);
    return caller.take_output();
  }

  /// What the listener reads before it runs dry or fails.
  std::string decrypt(std::string_view bytes) {
    std::string text;
    listener.add_input(bytes);
    error_of([&] {
      std::array<char, 3> buffer{};
      while (const auto count = listener.read(buffer)) text.append(buffer.data(), count);
    });
    return text;
  }

  TlsSession caller{Side::kCaller, "secret"};
  TlsSession listener{Side::kListener, "secret"};
  std::string server_hello;
};

}  // namespace

TEST_CASE("a shared secret gives TLS 1.3 with a fresh key exchange") {
  Ends ends;
  // The extensions of RFC 8446, each as its type and its length.
  const std::string hello = ends.server_hello.substr(0, ends.server_hello.find("\x17\x03\x03"));
  CHECK(contains(hello, "\x00\x2b\x00\x02\x03\x04"s));  // supported_versions: 1.3
  CHECK(contains(hello, "\x00\x29\x00\x02\x00\x00"s));  // pre_shared_key
  CHECK(contains(hello, "\x00\x33"s));                  // key_share
  const std::string bytes = ends.encrypt("some words");
  CHECK(!contains(bytes, "words"));
  CHECK(ends.decrypt(bytes) == "some words");
}

TEST_CASE("a record that is changed anywhere, or replayed, is never delivered") {
  Ends first;
  const std::string record = first.encrypt("body");
  CHECK(first.decrypt(record + record) == "body");
  for (std::size_t at = 0; at < record.size(); ++at) {
    Ends ends;
    std::string changed = ends.encrypt("body");
    changed[at] ^= 1;
    CHECK(ends.decrypt(changed).empty());
  }
}

TEST_CASE("the digest agrees with FIPS 180") {
  Sha256 hash;
  hash.add("a");
  hash.add("bc");
  std::string hex;
  for (const unsigned char byte : hash.finish()) hex += sformat("{:02x}", byte);
  CHECK(hex == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}
