#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "net/crypto.hpp"

namespace launch::rpc {

/// Rises whenever a message between launchers changes, in any library.
constexpr int kProtocolVersion = 2;

enum class Side { kCaller, kListener };

/// How a connection opens. Each side sends "LAUNCH", its version, whether it has a token, and 32
/// random bytes; the first eight bytes keep their meaning in every version. With a token the caller
/// then proves that it has it, and only then the listener, so a stranger learns nothing by calling.
class Handshake {
 public:
  enum class State { kGoing, kDone, kForeign, kMismatch };
  static constexpr std::size_t kNonceSize = 32;

  /// An empty token means none.
  Handshake(Side side, std::string token, std::string_view nonce);

  /// Consumes as much of `bytes` as belongs to the handshake.
  void feed(std::string_view& bytes);

  /// What is to be sent now, also after a failure: it tells the other side what differs.
  std::string take_output() { return std::exchange(output_, {}); }

  State state() const { return state_; }
  const std::string& problem() const { return problem_; }

  /// Once done: this connection's own key for one direction, if there is a token.
  std::optional<net::Cipher> cipher(net::Cipher::Use use) const;

 private:
  void check_opening();
  void check_proof();
  void fail(State state, std::string problem);
  std::string derive(std::string_view purpose, Side side) const;
  Side other_side() const { return side_ == Side::kCaller ? Side::kListener : Side::kCaller; }

  Side side_;
  std::string token_;
  std::string ours_;
  std::string theirs_;
  std::string output_;
  State state_ = State::kGoing;
  std::string problem_;
};

}  // namespace launch::rpc
