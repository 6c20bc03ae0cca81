#include <dlfcn.h>
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <string_view>

#include "base/error.hpp"
#include "net/openssl_module.hpp"
#include "os/fd.hpp"

// The module's bytes, whose pages cost nothing until they are read.
asm(".pushsection .openssl_module, \"a\"\n"
    "launch_openssl_begin:\n"
    ".incbin \"" LAUNCH_OPENSSL_MODULE
    "\"\n"
    "launch_openssl_end:\n"
    ".popsection\n");

extern "C" __attribute__((visibility("hidden"))) const char launch_openssl_begin[];
extern "C" __attribute__((visibility("hidden"))) const char launch_openssl_end[];

namespace launch::net {
namespace {

const OpenSsl& load() {
  const os::Fd file(static_cast<int>(::syscall(SYS_memfd_create, "launch-openssl", MFD_CLOEXEC)));
  if (!file) throw system_failure("make a memory file for OpenSSL");
  if (const int code = os::write_all(file.get(), {launch_openssl_begin, launch_openssl_end})) {
    throw system_failure("unpack OpenSSL", code);
  }
  void* module = ::dlopen(sformat("/proc/self/fd/{}", file.get()).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? ::dlsym(module, "launch_openssl") : nullptr;
  if (entry == nullptr) {
    throw launcher_error("cannot load OpenSSL, which a token or TLS needs: {}", ::dlerror());
  }
  const OpenSsl* functions = reinterpret_cast<const OpenSsl* (*)()>(entry)();
  if (functions == nullptr) throw launcher_error("OpenSSL failed to start");
  return *functions;
}

}  // namespace

const OpenSsl& openssl() {
  static const OpenSsl& functions = load();
  return functions;
}

}  // namespace launch::net
