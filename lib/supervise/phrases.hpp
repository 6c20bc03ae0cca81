#pragma once

#include <span>
#include <string_view>

#include "base/time.hpp"

namespace launch::supervise {

/// Words that others' programs print when they fail. They support a verdict, and never carry it
/// alone: without any, ranks that end alike are still found to be victims.
struct Phrase {
  enum class Sense {
    kPeer,             ///< a peer went away, or never came
    kPeerIfInLibrary,  ///< the same, where the line names a collective library
    kLibrary,          ///< names a collective library
    kOwn,              ///< the rank's own fault, wherever it surfaces
  };

  Sense sense;
  std::string_view words;  ///< in lower case
};

using Phrases = std::span<const Phrase>;

Phrases known_phrases();

bool says(std::string_view line, Phrase::Sense sense, Phrases phrases);
bool is_about_peer(std::string_view line, Phrases phrases);

/// The limit that ran out, if the line reports a collective's time-out; else zero.
Duration time_waited(std::string_view line);

}  // namespace launch::supervise
