#include "rpc/frame.hpp"

#include "catch.hpp"
#include "rpc/handshake.hpp"
#include "rpc/wire.hpp"

using namespace launch;
using namespace launch::net;
using namespace launch::rpc;

namespace {

const std::string kKey(kDigestSize, 'k');

std::string frame(const Message& message, std::size_t offset = 0, Cipher* cipher = nullptr) {
  const std::string head = frame_head(message, offset);
  std::string piece = message.body.substr(offset, kMaxPiece);
  const std::string tag = cipher != nullptr ? cipher->seal(head, piece) : "";
  return head + piece + tag;
}

std::vector<Message> decode(Decoder& decoder, std::string_view stream, std::size_t step = 1 << 30) {
  std::vector<Message> messages;
  for (std::size_t at = 0; at < stream.size(); at += step) {
    auto bytes = stream.substr(at, step);
    while (auto message = decoder.next(bytes)) messages.push_back(std::move(*message));
  }
  return messages;
}

std::string hex(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += sformat("{:02x}", byte);
  return text;
}

/// Returns all that was sent.
std::string shake(Handshake& caller, Handshake& listener) {
  std::string heard;
  for (int round = 0; round < 3; ++round) {
    for (auto [from, to] : {std::pair(&caller, &listener), std::pair(&listener, &caller)}) {
      const std::string sent = from->take_output();
      heard += sent;
      std::string_view bytes = sent;
      to->feed(bytes);
    }
  }
  return heard;
}

Handshake side(Side which, const std::string& token, char nonce) {
  return {which, token, std::string(Handshake::kNonceSize, nonce)};
}

struct Sample {
  int number = 0;
  std::optional<std::string> text;
  std::vector<std::variant<bool, Duration>> list;
  void fields(auto& each) { each(number, text, list); }
};

}  // namespace

TEST_CASE("a short message passes between the pieces of a long one, however the stream is cut") {
  const bool sealed = GENERATE(false, true);
  const std::size_t step = GENERATE(7, 4096, 1 << 30);
  const Message big{Kind::kCall, 1, "big", std::string(kMaxPiece, 'a') + "tail"};
  const Message small{Kind::kReply, 9, "", "small"};
  Cipher cipher(kKey, Cipher::Use::kSeal);
  Cipher* sealer = sealed ? &cipher : nullptr;
  std::string stream = frame(big, 0, sealer);
  stream += frame(small, 0, sealer);
  stream += frame({}, 0, sealer);
  stream += frame(big, kMaxPiece, sealer);
  CHECK(contains(stream, "small") != sealed);

  Decoder decoder(1 << 20);
  if (sealed) decoder.set_cipher(Cipher(kKey, Cipher::Use::kOpen));
  const auto messages = decode(decoder, stream, step);
  REQUIRE(messages.size() == 3);
  CHECK((messages[0].id == 9 && messages[0].body == "small"));
  CHECK(messages[1].kind == Kind::kHeartbeat);
  CHECK((messages[2].method == "big" && messages[2].body == big.body));
}

TEST_CASE("an oversized message is refused from its header alone") {
  Decoder decoder(1024);
  const std::string head = frame_head({Kind::kCall, 1, "m", std::string(2048, 'x')}, 0);
  CHECK(
      error_of([&] { decode(decoder, head); }) ==
      sformat("it sent a message of {}; the limit is {}", format_bytes(2048), format_bytes(1024)));
}

TEST_CASE("frames out of place are refused") {
  const Message big{Kind::kCall, 1, "big", std::string(2 * kMaxPiece, 'a')};
  Message other = big;
  other.id = 2;
  for (const auto& stream :
       {frame(big, kMaxPiece), frame(big) + frame(big), frame(big) + frame(other, kMaxPiece),
        frame({Kind::kCall, 1, "", ""}), frame({Kind{}, 1, "", ""})}) {
    Decoder decoder(1 << 20);
    CHECK(error_of([&] { decode(decoder, stream); }) == "it sent a malformed frame");
  }
}

TEST_CASE("a sealed frame that is changed anywhere, or replayed, is never delivered") {
  Cipher cipher(kKey, Cipher::Use::kSeal);
  const std::string sealed = frame({Kind::kCall, 1, "m", "body"}, 0, &cipher);
  const auto delivered = [](const std::string& stream) {
    Decoder decoder(1 << 20);
    decoder.set_cipher(Cipher(kKey, Cipher::Use::kOpen));
    int count = 0;
    std::string_view bytes = stream;
    error_of([&] {
      while (decoder.next(bytes)) ++count;
    });
    return count;
  };
  CHECK(delivered(sealed + sealed) == 1);
  for (std::size_t at = 0; at < sealed.size(); ++at) {
    std::string changed = sealed;
    changed[at] ^= 1;
    CHECK(delivered(changed) == 0);
  }
}

TEST_CASE("the digests agree with RFC 4231 and FIPS 180") {
  CHECK(hex(hmac_sha256("Jefe", "what do ya want for nothing?")) ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  Sha256 hash;
  hash.add("a");
  hash.add("bc");
  CHECK(hex(hash.finish()) == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_CASE("a handshake tells both sides how their tokens differ, and never sends one") {
  const auto problems = [](const std::string& ours, const std::string& theirs) {
    auto caller = side(Side::kCaller, ours, 'c');
    auto listener = side(Side::kListener, theirs, 'l');
    CHECK(!contains(shake(caller, listener), "secret"));
    CHECK(caller.state() == listener.state());
    CHECK(caller.state() ==
          (ours == theirs ? Handshake::State::kDone : Handshake::State::kMismatch));
    return std::pair(caller.problem(), listener.problem());
  };
  CHECK(problems("", "").first.empty());
  CHECK(problems("secret", "secret").first.empty());
  CHECK(problems("secret", "secret2").first.starts_with("its token differs"));
  CHECK(problems("", "secret").first.starts_with("it has a token and this node has none"));
  CHECK(problems("", "secret").second.starts_with("this node has a token and it has none"));
}

TEST_CASE("a recorded handshake does not open a second connection") {
  auto caller = side(Side::kCaller, "secret", 'c');
  auto listener = side(Side::kListener, "secret", 'l');
  const std::string greeting = listener.take_output();
  std::string_view bytes = greeting;
  caller.feed(bytes);
  const std::string recorded = caller.take_output();
  auto later = side(Side::kListener, "secret", 'm');
  later.feed(bytes = recorded);
  CHECK(later.state() == Handshake::State::kMismatch);
  listener.feed(bytes = recorded);
  CHECK(listener.state() == Handshake::State::kDone);
}

TEST_CASE("another version, and another protocol, are named as such") {
  auto newer = side(Side::kCaller, "", 'c');
  std::string_view bytes("LAUNCH\x09\x00", 8);
  newer.feed(bytes);
  CHECK(newer.problem().starts_with("it speaks protocol version 9"));
  auto web = side(Side::kCaller, "", 'c');
  web.feed(bytes = "HTTP/1.1 400");
  CHECK(web.state() == Handshake::State::kForeign);
}

TEST_CASE("packed values come back, and damaged ones are refused") {
  const std::string bytes = pack(Sample{-5, "text", {true, Duration(3s)}});
  const auto back = unpack<Sample>(bytes);
  CHECK((back.number == -5 && back.text == "text" && std::get<Duration>(back.list.at(1)) == 3s));
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK(!error_of([&] { unpack<Sample>(bytes.substr(0, size)); }).empty());
  }
  CHECK(!error_of([&] { unpack<Sample>(bytes + "x"); }).empty());
  CHECK(!error_of([] { unpack<int>(pack(1LL << 40)); }).empty());
  CHECK(!error_of([] { unpack<std::vector<int>>(pack(1LL << 40)); }).empty());
}
