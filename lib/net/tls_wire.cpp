#include "net/tls_wire.hpp"

#include <openssl/bio.h>

#include "net/openssl.hpp"

namespace launch::net {
namespace {

TlsWire& wire_of(BIO* bio) {
  return *static_cast<TlsWire*>(OPENSSL(BIO_get_data)(bio));
}

int read_input(BIO* bio, char* into, int room) {
  TlsWire& wire = wire_of(bio);
  OPENSSL(BIO_clear_flags)(bio, BIO_FLAGS_RWS | BIO_FLAGS_SHOULD_RETRY);
  if (const auto count = wire.held.copy(into, room)) {
    wire.held.erase(0, count);
    return static_cast<int>(count);
  }
  if (const auto count = wire.lent.copy(into, room)) {
    wire.lent.remove_prefix(count);
    return static_cast<int>(count);
  }
  OPENSSL(BIO_set_flags)(bio, BIO_FLAGS_READ | BIO_FLAGS_SHOULD_RETRY);
  return -1;
}

int write_output(BIO* bio, const char* bytes, int count) {
  wire_of(bio).output.append(bytes, count);
  return count;
}

long control(BIO* /*bio*/, int request, long /*number*/, void* /*pointer*/) {
  return request == BIO_CTRL_FLUSH ? 1 : 0;
}

BIO_METHOD* new_method() {
  BIO_METHOD* method = OPENSSL(BIO_meth_new)(BIO_TYPE_SOURCE_SINK, "launch");
  if (method == nullptr) return nullptr;
  OPENSSL(BIO_meth_set_read)(method, read_input);
  OPENSSL(BIO_meth_set_write)(method, write_output);
  OPENSSL(BIO_meth_set_ctrl)(method, control);
  return method;
}

}  // namespace

BIO* TlsWire::make_bio() {
  static BIO_METHOD* const method = new_method();
  BIO* bio = method != nullptr ? OPENSSL(BIO_new)(method) : nullptr;
  if (bio == nullptr) return nullptr;
  OPENSSL(BIO_set_data)(bio, this);
  OPENSSL(BIO_set_init)(bio, 1);
  return bio;
}

}  // namespace launch::net
