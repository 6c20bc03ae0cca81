#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/time.hpp"

// Teaches nlohmann/json two types that our structs are full of. It takes seconds to compile, so it
// belongs in source files alone.
namespace nlohmann {

/// None is null.
template <typename T>
struct adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) {
    out = value ? json(*value) : json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value.reset();
    if (!in.is_null()) value = in.get<T>();
  }
};

/// In nanoseconds, which lose nothing. What is read is kept in a range that cannot overflow a time.
template <>
struct adl_serializer<launch::Duration> {
  static void to_json(json& out, launch::Duration value) { out = value.count(); }
  static void from_json(const json& in, launch::Duration& value) {
    const launch::Duration read(in.get<launch::Duration::rep>());
    value = std::clamp(read, launch::Duration(), launch::kLongestDuration);
  }
};

}  // namespace nlohmann
