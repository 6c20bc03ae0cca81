#pragma once

#include <cstddef>

struct evp_cipher_ctx_st;
struct evp_md_ctx_st;
struct ssl_ctx_st;
struct ssl_st;

namespace launch::net {

/// All that we use of OpenSSL. The module has no C++ run-time library, so these are plain functions
/// that report failure by their result. crypto.hpp and tls.hpp wrap them.
struct OpenSsl {
  using Byte = unsigned char;
  enum Progress { kFailed = -3, kWantsWrite = -2, kWantsRead = -1, kEnded = 0 };

  bool (*hmac)(const char* key, std::size_t key_size, const char* data, std::size_t size,
               char* digest);
  bool (*equal)(const char* a, const char* b, std::size_t size);

  evp_md_ctx_st* (*hash_new)();
  bool (*hash_add)(evp_md_ctx_st*, const char* data, std::size_t size);
  bool (*hash_finish)(evp_md_ctx_st*, char* digest);
  void (*hash_free)(evp_md_ctx_st*);

  evp_cipher_ctx_st* (*cipher_new)(const char* key, bool seals);
  /// In place. Sealing writes the tag, and opening checks it.
  bool (*cipher_apply)(evp_cipher_ctx_st*, bool seals, const Byte* nonce, const char* clear,
                       int clear_size, char* data, int size, char* tag);
  void (*cipher_free)(evp_cipher_ctx_st*);

  ssl_ctx_st* (*context_new)();
  bool (*context_trust)(ssl_ctx_st*, const char* authority_file);
  bool (*context_identify)(ssl_ctx_st*, const char* certificate_file, const char* key_file);
  void (*context_free)(ssl_ctx_st*);

  ssl_st* (*tls_new)(ssl_ctx_st*, int socket, const char* host);
  /// These two return a count of bytes, or a Progress.
  int (*tls_read)(ssl_st*, char* data, int size);
  int (*tls_write)(ssl_st*, const char* data, int size);
  void (*tls_free)(ssl_st*);

  /// Why this thread's last call failed. `session` may be null.
  const char* (*failure)(ssl_st* session);
};

/// Loads the module on first use. Throws Error.
const OpenSsl& openssl();

}  // namespace launch::net
