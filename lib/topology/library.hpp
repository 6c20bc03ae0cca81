#pragma once

#include <dlfcn.h>

#include <string>

#include "base/error.hpp"

namespace launch::topology {

/// A shared library that is loaded only when needed. It stays loaded: drivers cannot be trusted
/// to unload.
class Library {
 public:
  explicit Library(const char* name) : name_(name), handle_(::dlopen(name, RTLD_LAZY)) {}

  explicit operator bool() const { return handle_ != nullptr; }
  bool has(const char* symbol) const { return ::dlsym(handle_, symbol) != nullptr; }

  /// Throws Error if the library lacks it.
  template <typename Function>
  Function* function(const char* symbol) const {
    void* address = ::dlsym(handle_, symbol);
    if (address == nullptr) throw launcher_error("{} is too old: it lacks {}", name_, symbol);
    return reinterpret_cast<Function*>(address);
  }

  /// Calls a C function that takes exactly these types and returns a status.
  template <typename... Args>
  int call(const char* symbol, Args... args) const {
    return function<int(Args...)>(symbol)(args...);
  }

 private:
  std::string name_;
  void* handle_;
};

}  // namespace launch::topology
