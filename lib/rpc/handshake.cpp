#include "rpc/handshake.hpp"

#include "base/format.hpp"

namespace launch::rpc {
namespace {

constexpr std::string_view kMagic = "LAUNCH";
constexpr std::size_t kOpeningSize = kMagic.size() + 2;
constexpr std::size_t kGreetingSize = kOpeningSize + Handshake::kNonceSize;

}  // namespace

Handshake::Handshake(Side side, std::string token, std::string_view nonce)
    : side_(side), token_(std::move(token)), ours_(kMagic) {
  ours_ += static_cast<char>(kProtocolVersion);
  ours_ += static_cast<char>(!token_.empty());
  ours_ += nonce;
  output_ = ours_;
}

void Handshake::feed(std::string_view& bytes) {
  while (state_ == State::kGoing && !bytes.empty()) {
    theirs_ += bytes.front();
    bytes.remove_prefix(1);
    if (theirs_.size() <= kMagic.size() && !kMagic.starts_with(theirs_)) {
      fail(State::kForeign, "it is not a launcher");
    } else if (theirs_.size() == kOpeningSize) {
      check_opening();
    } else if (theirs_.size() == kGreetingSize && token_.empty()) {
      state_ = State::kDone;
    } else if (theirs_.size() == kGreetingSize && side_ == Side::kCaller) {
      output_ += derive("proof", side_);
    } else if (theirs_.size() == kGreetingSize + net::kDigestSize) {
      check_proof();
    }
  }
}

void Handshake::check_opening() {
  const int their_version = static_cast<unsigned char>(theirs_[kMagic.size()]);
  const bool has_token = theirs_.back() != 0;
  if (their_version != kProtocolVersion) {
    fail(State::kMismatch,
         sformat("it speaks protocol version {} and this launcher ({}) version {}; run the same "
                 "release on every node",
                 their_version, version(), kProtocolVersion));
  } else if (has_token == token_.empty()) {
    fail(State::kMismatch, sformat("{}; give every node the same --token-file or LAUNCH_TOKEN",
                                   has_token ? "it has a token and this node has none"
                                             : "this node has a token and it has none"));
  }
}

void Handshake::check_proof() {
  const bool right = net::same_secret(theirs_.substr(kGreetingSize), derive("proof", other_side()));
  if (side_ == Side::kListener) {
    output_ += right ? derive("proof", side_) : std::string(net::kDigestSize, '\0');
  }
  if (!right) {
    return fail(State::kMismatch,
                "its token differs from this node's; give every node the same --token-file or "
                "LAUNCH_TOKEN");
  }
  state_ = State::kDone;
}

void Handshake::fail(State state, std::string problem) {
  state_ = state;
  problem_ = std::move(problem);
}

std::string Handshake::derive(std::string_view purpose, Side side) const {
  const std::string theirs = theirs_.substr(0, kGreetingSize);
  const std::string greetings = side_ == Side::kCaller ? ours_ + theirs : theirs + ours_;
  return net::hmac_sha256(
      token_, sformat("{} of the {}:{}", purpose, side == Side::kCaller ? "caller" : "listener",
                      greetings));
}

std::optional<net::Cipher> Handshake::cipher(net::Cipher::Use use) const {
  if (token_.empty()) return std::nullopt;
  return net::Cipher(derive("key", use == net::Cipher::Use::kSeal ? side_ : other_side()), use);
}

}  // namespace launch::rpc
