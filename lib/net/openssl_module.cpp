#include "net/openssl_module.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstring>

namespace launch::net {
namespace {

using Byte = OpenSsl::Byte;
constexpr int kTagSize = 16;

const Byte* bytes(const char* text) {
  return reinterpret_cast<const Byte*>(text);
}

Byte* bytes(char* text) {
  return reinterpret_cast<Byte*>(text);
}

bool hmac(const char* key, std::size_t key_size, const char* data, std::size_t size, char* digest) {
  return HMAC(EVP_sha256(), key, static_cast<int>(key_size), bytes(data), size, bytes(digest),
              nullptr) != nullptr;
}

EVP_MD_CTX* hash_new() {
  EVP_MD_CTX* hash = EVP_MD_CTX_new();
  if (hash != nullptr && EVP_DigestInit_ex(hash, EVP_sha256(), nullptr) == 1) return hash;
  EVP_MD_CTX_free(hash);
  return nullptr;
}

EVP_CIPHER_CTX* cipher_new(const char* key, bool seals) {
  EVP_CIPHER_CTX* cipher = EVP_CIPHER_CTX_new();
  if (cipher != nullptr &&
      EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), nullptr, bytes(key), nullptr, seals) == 1) {
    return cipher;
  }
  EVP_CIPHER_CTX_free(cipher);
  return nullptr;
}

bool cipher_apply(EVP_CIPHER_CTX* cipher, bool seals, const Byte* nonce, const char* clear,
                  int clear_size, char* data, int size, char* tag) {
  int written = 0;
  Byte unused[kTagSize];
  return EVP_CipherInit_ex(cipher, nullptr, nullptr, nullptr, nonce, seals) == 1 &&
         EVP_CipherUpdate(cipher, nullptr, &written, bytes(clear), clear_size) == 1 &&
         (size == 0 || EVP_CipherUpdate(cipher, bytes(data), &written, bytes(data), size) == 1) &&
         (seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, kTagSize, tag) == 1) &&
         EVP_CipherFinal_ex(cipher, unused, &written) == 1 &&
         (!seals || EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, kTagSize, tag) == 1);
}

SSL_CTX* context_new() {
  SSL_CTX* context = SSL_CTX_new(TLS_client_method());
  if (context == nullptr) return nullptr;
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  // An encrypted key must fail, rather than prompt on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  return context;
}

bool context_identify(SSL_CTX* context, const char* certificate_file, const char* key_file) {
  return SSL_CTX_use_certificate_chain_file(context, certificate_file) == 1 &&
         SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) == 1 &&
         SSL_CTX_check_private_key(context) == 1;
}

SSL* tls_new(SSL_CTX* context, int socket, const char* host) {
  SSL* session = SSL_new(context);
  if (session == nullptr) return nullptr;
  const bool pinned =
      X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) == 1 ||
      (SSL_set1_host(session, host) == 1 && SSL_set_tlsext_host_name(session, host) == 1);
  if (!pinned || SSL_set_fd(session, socket) != 1) {
    SSL_free(session);
    return nullptr;
  }
  SSL_set_connect_state(session);
  return session;
}

int progress(SSL* session, int result) {
  switch (SSL_get_error(session, result)) {
    case SSL_ERROR_NONE:
      return result;
    case SSL_ERROR_WANT_READ:
      return OpenSsl::kWantsRead;
    case SSL_ERROR_WANT_WRITE:
      return OpenSsl::kWantsWrite;
    case SSL_ERROR_ZERO_RETURN:
    case SSL_ERROR_SYSCALL:
      return OpenSsl::kEnded;
    default:
      return OpenSsl::kFailed;
  }
}

int tls_read(SSL* session, char* data, int size) {
  ERR_clear_error();
  return progress(session, SSL_read(session, data, size));
}

int tls_write(SSL* session, const char* data, int size) {
  ERR_clear_error();
  return progress(session, SSL_write(session, data, size));
}

const char* failure(SSL* session) {
  const auto code = ERR_peek_error();
  ERR_clear_error();
  if (session != nullptr && SSL_get_verify_result(session) != X509_V_OK) {
    return X509_verify_cert_error_string(SSL_get_verify_result(session));
  }
  if (ERR_GET_LIB(code) == ERR_LIB_SYS) return std::strerror(ERR_GET_REASON(code));
  const char* reason = ERR_reason_error_string(code);
  return reason != nullptr ? reason : "OpenSSL gave no reason";
}

constexpr OpenSsl kFunctions{
    .hmac = hmac,
    .equal = [](const char* a, const char* b,
                std::size_t size) { return CRYPTO_memcmp(a, b, size) == 0; },
    .hash_new = hash_new,
    .hash_add = [](EVP_MD_CTX* hash, const char* data,
                   std::size_t size) { return EVP_DigestUpdate(hash, data, size) == 1; },
    .hash_finish =
        [](EVP_MD_CTX* hash, char* digest) {
          return EVP_DigestFinal_ex(hash, bytes(digest), nullptr) == 1;
        },
    .hash_free = EVP_MD_CTX_free,
    .cipher_new = cipher_new,
    .cipher_apply = cipher_apply,
    .cipher_free = EVP_CIPHER_CTX_free,
    .context_new = context_new,
    .context_trust =
        [](SSL_CTX* context, const char* file) {
          return SSL_CTX_load_verify_locations(context, file, nullptr) == 1;
        },
    .context_identify = context_identify,
    .context_free = SSL_CTX_free,
    .tls_new = tls_new,
    .tls_read = tls_read,
    .tls_write = tls_write,
    .tls_free = SSL_free,
    .failure = failure,
};

}  // namespace

extern "C" const OpenSsl* launch_openssl() {
  // The host's openssl.cnf is written for the host's OpenSSL, and may name modules of that one.
  const auto options = OPENSSL_INIT_NO_LOAD_CONFIG | OPENSSL_INIT_NO_ATEXIT;
  return OPENSSL_init_ssl(options, nullptr) == 1 ? &kFunctions : nullptr;
}

}  // namespace launch::net
