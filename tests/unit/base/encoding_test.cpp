#include "base/encoding.hpp"

#include "catch.hpp"

using namespace launch;

TEST_CASE("a UUID is written in five groups") {
  CHECK(format_uuid({"\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff", 16}) ==
        "00112233-4455-6677-8899-aabbccddeeff");
}
