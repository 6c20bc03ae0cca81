#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace launch {

/// Environment variables as a value, so that decisions which read them stay pure.
using Environment = std::map<std::string, std::string, std::less<>>;

inline std::optional<std::string> lookup(const Environment& env, std::string_view name) {
  const auto found = env.find(name);
  if (found == env.end()) return std::nullopt;
  return found->second;
}

/// As `lookup`, for variables where an empty value means the same as none.
inline std::optional<std::string> lookup_filled(const Environment& env, std::string_view name) {
  auto value = lookup(env, name);
  return value && !value->empty() ? value : std::nullopt;
}

}  // namespace launch
