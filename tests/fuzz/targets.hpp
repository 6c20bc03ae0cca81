#pragma once

#include <map>
#include <string>
#include <string_view>

namespace launch::fuzz {

/// Feeds any bytes to a parser. It may refuse them, but must not crash or break its promises.
using Target = void (*)(std::string_view input);

/// By the name of their folder in tests/fuzz/corpus.
const std::map<std::string, Target>& targets();

/// Runs a target, for which an Error is a proper answer.
void feed(Target target, std::string_view input);

}  // namespace launch::fuzz
