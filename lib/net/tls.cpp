#include "net/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <cstdlib>
#include <cstring>
#include <utility>

#include "net/openssl.hpp"
#include "net/sha256.hpp"
#include "os/files.hpp"

namespace launch::net {
namespace {

using Context = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

constexpr int kSharedKeySlot = 0;  // of a session's "ex data"; OpenSSL leaves this one to us

void check(bool succeeded) {
  if (!succeeded) throw launcher_error("cannot set up TLS: {}", openssl_problem());
}

Context new_context(int oldest_version) {
  Context context(OPENSSL(SSL_CTX_new)(OPENSSL(TLS_method)()), OPENSSL(SSL_CTX_free));
  check(context != nullptr);
  check(OPENSSL(SSL_CTX_ctrl)(context.get(), SSL_CTRL_SET_MIN_PROTO_VERSION, oldest_version,
                              nullptr) == 1);
  // A coordinator has thousands of sessions, nearly all of them idle.
  OPENSSL(SSL_CTX_ctrl)(context.get(), SSL_CTRL_MODE, SSL_MODE_RELEASE_BUFFERS, nullptr);
  return context;
}

// A copy of OpenSSL would look where the machine that built it had them.
std::string system_authorities() {
  if (const char* file = std::getenv("SSL_CERT_FILE"); file != nullptr && *file != '\0')
    return file;
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (os::exists(file)) return file;
  }
  throw usage_error("this system lists no certificate authorities; give --rdzv-conf ca_cert=FILE");
}

unsigned give_listener_key(SSL* session, const char* /*name*/, unsigned char* into, unsigned room) {
  const auto* key = static_cast<std::string*>(OPENSSL(SSL_get_ex_data)(session, kSharedKeySlot));
  return key->copy(reinterpret_cast<char*>(into), room);
}

unsigned give_caller_key(SSL* session, const char* /*hint*/, char* name, unsigned name_room,
                         unsigned char* into, unsigned room) {
  std::strncpy(name, "launch", name_room);
  return give_listener_key(session, name, into, room);
}

Context new_shared_key_context() {
  Context context = new_context(TLS1_3_VERSION);
  // A key from these callbacks is bound to SHA-256, and so must the cipher suite be.
  OPENSSL(SSL_CTX_set_psk_client_callback)(context.get(), give_caller_key);
  OPENSSL(SSL_CTX_set_psk_server_callback)(context.get(), give_listener_key);
  check(OPENSSL(SSL_CTX_set_ciphersuites)(context.get(), "TLS_AES_128_GCM_SHA256") == 1);
  check(OPENSSL(SSL_CTX_set_num_tickets)(context.get(), 0) == 1);
  return context;
}

// Made once, since that takes longer than a handshake.
SSL_CTX* shared_key_context() {
  static SSL_CTX* const context = new_shared_key_context().release();
  return context;
}

// The listener finds that the caller's proof is wrong, and the caller hears its alert, which is not
// the same in all releases of OpenSSL.
bool means_wrong_secret(int reason) {
  return reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR ||
         reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER;
}

}  // namespace

TlsCredentials::TlsCredentials(const TlsFiles& files) : context_(new_context(TLS1_2_VERSION)) {
  SSL_CTX* context = context_.get();
  // An encrypted key must fail, rather than prompt on the terminal.
  OPENSSL(SSL_CTX_set_default_passwd_cb)(context, [](char*, int, int, void*) { return -1; });
  const std::string authority = files.authority.empty() ? system_authorities() : files.authority;
  if (OPENSSL(SSL_CTX_load_verify_locations)(context, authority.c_str(), nullptr) != 1) {
    throw usage_error("cannot use {} as a certificate authority: {}", authority, openssl_problem());
  }
  if (files.certificate.empty()) return;
  const std::string& key = files.key.empty() ? files.certificate : files.key;
  if (OPENSSL(SSL_CTX_use_certificate_chain_file)(context, files.certificate.c_str()) != 1 ||
      OPENSSL(SSL_CTX_use_PrivateKey_file)(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      OPENSSL(SSL_CTX_check_private_key)(context) != 1) {
    throw usage_error("cannot use the certificate {} with the key in {}: {}", files.certificate,
                      key, openssl_problem());
  }
}

TlsSession::TlsSession(SSL_CTX* context, Side side)
    : state_(OPENSSL(SSL_new)(context), OPENSSL(SSL_free)) {
  check(state_ != nullptr);
  BIO* bio = wire_.make_bio();
  check(bio != nullptr);
  OPENSSL(SSL_set_bio)(state_.get(), bio, bio);
  if (side == Side::kListener) {
    OPENSSL(SSL_set_accept_state)(state_.get());
    return;
  }
  OPENSSL(SSL_set_connect_state)(state_.get());
  // With a shared key too: a server may pass that over and show a certificate. No authority is
  // trusted then, so it fails.
  OPENSSL(SSL_set_verify)(state_.get(), SSL_VERIFY_PEER, nullptr);
}

TlsSession::TlsSession(const TlsCredentials& credentials, const std::string& host)
    : TlsSession(credentials.context_.get(), Side::kCaller) {
  X509_VERIFY_PARAM* wanted = OPENSSL(SSL_get0_param)(state_.get());
  const bool numeric = OPENSSL(X509_VERIFY_PARAM_set1_ip_asc)(wanted, host.c_str()) == 1;
  if (numeric) return;
  check(OPENSSL(SSL_set1_host)(state_.get(), host.c_str()) == 1);
  check(OPENSSL(SSL_ctrl)(state_.get(), SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name,
                          const_cast<char*>(host.c_str())) == 1);
}

TlsSession::TlsSession(Side side, std::string_view secret)
    : TlsSession(shared_key_context(), side) {
  Sha256 hash;  // a secret may have any length, and a key may not
  hash.add(secret);
  shared_key_ = hash.finish();
  check(OPENSSL(SSL_set_ex_data)(state_.get(), kSharedKeySlot, &shared_key_) == 1);
}

void TlsSession::add_input(std::string_view bytes) {
  const std::lock_guard lock(mutex_);
  wire_.held += bytes;
}

std::string TlsSession::take_output() {
  const std::lock_guard lock(mutex_);
  return std::exchange(wire_.output, {});
}

bool TlsSession::shake_hands() {
  const std::lock_guard lock(mutex_);
  OPENSSL(ERR_clear_error)();
  const int result = OPENSSL(SSL_do_handshake)(state_.get());
  if (result == 1) return true;
  const int reason = ERR_GET_REASON(OPENSSL(ERR_peek_error)());
  if (!shared_key_.empty() && means_wrong_secret(reason)) throw WrongSecret();
  throw_unless_waiting(result);
  return false;
}

std::size_t TlsSession::read(std::span<char> into) {
  std::string_view nothing;
  return read(into, nothing);
}

std::size_t TlsSession::read(std::span<char> into, std::string_view& more) {
  const std::lock_guard lock(mutex_);
  OPENSSL(ERR_clear_error)();
  std::size_t count = 0;
  wire_.lent = more;
  const int result = OPENSSL(SSL_read_ex)(state_.get(), into.data(), into.size(), &count);
  more = std::exchange(wire_.lent, {});
  if (result != 1) throw_unless_waiting(result);
  return count;
}

void TlsSession::write(std::string_view bytes) {
  if (bytes.empty()) return;
  const std::lock_guard lock(mutex_);
  OPENSSL(ERR_clear_error)();
  // Each record of 16 KiB grows by some 30 bytes.
  wire_.output.reserve(wire_.output.size() + bytes.size() + bytes.size() / 256 + 64);
  std::size_t count = 0;  // all of them, since memory is never full as a socket is
  if (OPENSSL(SSL_write_ex)(state_.get(), bytes.data(), bytes.size(), &count) != 1) {
    throw launcher_error("TLS failed: {}", openssl_problem());
  }
}

bool TlsSession::ended() const {
  const std::lock_guard lock(mutex_);
  return (OPENSSL(SSL_get_shutdown)(state_.get()) & SSL_RECEIVED_SHUTDOWN) != 0;
}

void TlsSession::throw_unless_waiting(int result) {
  const int error = OPENSSL(SSL_get_error)(state_.get(), result);
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_ZERO_RETURN) return;
  const long verdict = OPENSSL(SSL_get_verify_result)(state_.get());
  throw launcher_error("TLS failed: {}", verdict != X509_V_OK
                                             ? OPENSSL(X509_verify_cert_error_string)(verdict)
                                             : openssl_problem());
}

}  // namespace launch::net
