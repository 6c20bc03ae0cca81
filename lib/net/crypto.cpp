#include "net/crypto.hpp"

#include <array>

#include "base/error.hpp"

namespace launch::net {
namespace {

void check(bool succeeded) {
  if (!succeeded) throw launcher_error("OpenSSL failed: {}", openssl().failure(nullptr));
}

}  // namespace

std::string hmac_sha256(std::string_view key, std::string_view data) {
  std::string digest(kDigestSize, '\0');
  check(openssl().hmac(key.data(), key.size(), data.data(), data.size(), digest.data()));
  return digest;
}

bool same_secret(const std::string& a, const std::string& b) {
  return a.size() == b.size() && openssl().equal(a.data(), b.data(), a.size());
}

Sha256::Sha256() : state_(openssl().hash_new(), openssl().hash_free) {
  check(state_ != nullptr);
}

void Sha256::add(std::string_view data) {
  check(openssl().hash_add(state_.get(), data.data(), data.size()));
}

std::string Sha256::finish() {
  std::string digest(kDigestSize, '\0');
  check(openssl().hash_finish(state_.get(), digest.data()));
  return digest;
}

Cipher::Cipher(const std::string& key, Use use)
    : state_(
          key.size() == kDigestSize ? openssl().cipher_new(key.data(), use == Use::kSeal) : nullptr,
          openssl().cipher_free) {
  check(state_ != nullptr);
}

bool Cipher::apply(bool seals, std::string_view clear, std::span<char> data, char* tag) {
  std::array<OpenSsl::Byte, 12> nonce{};
  for (std::size_t i = 0; i < sizeof count_; ++i) nonce[i] = count_ >> (8 * i);
  ++count_;
  return openssl().cipher_apply(state_.get(), seals, nonce.data(), clear.data(),
                                static_cast<int>(clear.size()), data.data(),
                                static_cast<int>(data.size()), tag);
}

std::string Cipher::seal(std::string_view clear, std::span<char> data) {
  std::string tag(kTagSize, '\0');
  check(apply(true, clear, data, tag.data()));
  return tag;
}

bool Cipher::open(std::string_view clear, std::span<char> data, std::string tag) {
  return tag.size() == kTagSize && apply(false, clear, data, tag.data());
}

}  // namespace launch::net
