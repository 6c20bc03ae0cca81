#include "net/tls.hpp"

#include <sys/socket.h>

#include <cstdlib>

#include "base/error.hpp"
#include "os/files.hpp"

namespace launch::net {
namespace {

using Step = ClientStream::Step;

// OpenSSL's own default is a path on the machine that built it.
std::string system_authorities() {
  if (const char* file = std::getenv("SSL_CERT_FILE"); file != nullptr && *file != '\0')
    return file;
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (os::exists(file)) return file;
  }
  throw usage_error("this system lists no certificate authorities; give --rdzv-conf ca_cert=FILE");
}

Step after_plain(ssize_t result, Step::Kind wait) {
  if (result > 0) return {.count = static_cast<std::size_t>(result)};
  if (result < 0 && (errno == EAGAIN || errno == EINTR)) return {.kind = wait};
  return {.kind = Step::Kind::kEnded,
          .why = result == 0 ? "it closed the connection" : errno_text()};
}

}  // namespace

TlsContext::TlsContext(const TlsFiles& files)
    : state_(openssl().context_new(), openssl().context_free) {
  const auto& library = openssl();
  if (!state_) throw launcher_error("cannot set up TLS: {}", library.failure(nullptr));
  const std::string authority = files.authority.empty() ? system_authorities() : files.authority;
  if (!library.context_trust(state_.get(), authority.c_str())) {
    throw usage_error("cannot use {} as a certificate authority: {}", authority,
                      library.failure(nullptr));
  }
  if (files.certificate.empty()) return;
  const std::string& key = files.key.empty() ? files.certificate : files.key;
  if (!library.context_identify(state_.get(), files.certificate.c_str(), key.c_str())) {
    throw usage_error("cannot use the certificate {} with the key in {}: {}", files.certificate,
                      key, library.failure(nullptr));
  }
}

ClientStream::ClientStream(os::Fd socket, const TlsContext* tls, const std::string& host)
    : socket_(std::move(socket)) {
  if (tls == nullptr) return;
  session_ = {openssl().tls_new(tls->state_.get(), fd(), host.c_str()), openssl().tls_free};
  if (!session_) throw launcher_error("cannot start TLS: {}", openssl().failure(nullptr));
}

Step ClientStream::read(std::span<char> into) {
  if (!session_) {
    return after_plain(::recv(fd(), into.data(), into.size(), 0), Step::Kind::kWantsRead);
  }
  return after_tls(openssl().tls_read(session_.get(), into.data(), static_cast<int>(into.size())));
}

Step ClientStream::write(std::string_view bytes) {
  if (!session_) {
    return after_plain(::send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL),
                       Step::Kind::kWantsWrite);
  }
  return after_tls(
      openssl().tls_write(session_.get(), bytes.data(), static_cast<int>(bytes.size())));
}

Step ClientStream::after_tls(int result) {
  switch (result) {
    case OpenSsl::kWantsRead:
      return {.kind = Step::Kind::kWantsRead};
    case OpenSsl::kWantsWrite:
      return {.kind = Step::Kind::kWantsWrite};
    case OpenSsl::kEnded:
      return {.kind = Step::Kind::kEnded, .why = "it closed the connection"};
    case OpenSsl::kFailed:
      return {.kind = Step::Kind::kRejected,
              .why = sformat("TLS failed: {}", openssl().failure(session_.get()))};
    default:
      return {.count = static_cast<std::size_t>(result)};
  }
}

}  // namespace launch::net
