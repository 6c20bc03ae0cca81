#include "cluster/protocol/key.hpp"

#include "base/encoding.hpp"
#include "net/sha256.hpp"
#include "os/self.hpp"

namespace launch::cluster {
namespace {

constexpr std::string_view kKeyMark = "launch-job-key:";

}  // namespace

std::string make_job_key() {
  return std::string(kKeyMark) + os::random_uuid() + os::random_uuid();
}

bool is_job_key(std::string_view secret) {
  return secret.starts_with(kKeyMark);
}

std::string fingerprint(std::string_view secret) {
  net::Sha256 hash;
  hash.add(secret);
  return format_uuid(hash.finish().substr(0, 16));
}

}  // namespace launch::cluster
