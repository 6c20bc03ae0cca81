#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace launch::net {

/// Loads OpenSSL. Everything here throws Error if that fails.
class Sha256 {
 public:
  Sha256();
  void add(std::string_view data);
  /// The digest's 32 bytes.
  std::string finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> state_;
};

}  // namespace launch::net
