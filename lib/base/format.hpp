#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace launch {

std::string vsformat(fmt::string_view pattern, fmt::format_args args);

/// fmt::format, with its machinery compiled once instead of in every file.
template <typename... Args>
std::string sformat(fmt::format_string<Args...> pattern, Args&&... args) {
  return vsformat(pattern, fmt::make_format_args(args...));
}

/// The release, as in "0.1.0".
std::string_view version();

}  // namespace launch
