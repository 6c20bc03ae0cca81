#pragma once

#include <string>
#include <string_view>

namespace launch {

/// What follows the last slash.
std::string file_name(std::string_view path);

}  // namespace launch
