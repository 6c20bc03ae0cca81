#include "net/sha256.hpp"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "base/error.hpp"
#include "net/openssl.hpp"

namespace launch::net {
namespace {

void check_digest(bool succeeded) {
  if (!succeeded) throw launcher_error("OpenSSL failed: {}", openssl_problem());
}

}  // namespace

Sha256::Sha256() : state_(OPENSSL(EVP_MD_CTX_new)(), OPENSSL(EVP_MD_CTX_free)) {
  check_digest(state_ &&
               OPENSSL(EVP_DigestInit_ex)(state_.get(), OPENSSL(EVP_sha256)(), nullptr) == 1);
}

void Sha256::add(std::string_view data) {
  check_digest(OPENSSL(EVP_DigestUpdate)(state_.get(), data.data(), data.size()) == 1);
}

std::string Sha256::finish() {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  auto* bytes = reinterpret_cast<unsigned char*>(digest.data());
  check_digest(OPENSSL(EVP_DigestFinal_ex)(state_.get(), bytes, nullptr) == 1);
  return digest;
}

}  // namespace launch::net
