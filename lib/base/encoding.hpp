#pragma once

#include <string>
#include <string_view>

/// Bytes as text.
namespace launch {

/// Sixteen bytes as "01234567-89ab-cdef-0123-456789abcdef".
std::string format_uuid(std::string_view bytes);

}  // namespace launch
