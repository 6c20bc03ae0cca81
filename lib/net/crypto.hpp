#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "net/openssl_module.hpp"

/// The first use of anything here loads OpenSSL. All of it throws Error if OpenSSL fails.
namespace launch::net {

constexpr std::size_t kDigestSize = 32;
constexpr std::size_t kTagSize = 16;

std::string hmac_sha256(std::string_view key, std::string_view data);

/// Takes the same time wherever the two differ.
bool same_secret(const std::string& a, const std::string& b);

class Sha256 {
 public:
  Sha256();
  void add(std::string_view data);
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> state_;
};

/// AES-256-GCM for one direction of one connection. The nonce counts frames, so one that is
/// replayed, dropped or moved fails to open.
class Cipher {
 public:
  enum class Use { kSeal, kOpen };
  Cipher(const std::string& key, Use use);

  /// Encrypts `data` in place, and returns the tag that vouches for it and for `clear`.
  std::string seal(std::string_view clear, std::span<char> data);
  bool open(std::string_view clear, std::span<char> data, std::string tag);

 private:
  bool apply(bool seals, std::string_view clear, std::span<char> data, char* tag);

  std::unique_ptr<evp_cipher_ctx_st, void (*)(evp_cipher_ctx_st*)> state_;
  std::uint64_t count_ = 0;
};

}  // namespace launch::net
